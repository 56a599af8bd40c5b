//! What is inside the checksummed envelope of a checkpoint: a manifest, and the records of every kind of operator.

use std::sync::{Arc, LazyLock};

use prost::Message;
use sponge_coders::{BatchBuilder, Pane, Reader, Row, Window, put_prefixed};
use sponge_coordinator::Metrics;
use sponge_operators::{JobContext, Migration, Settings, TaskContext, new_operator};
use sponge_plan::Plan;
use sponge_state::{Files, KeyGroups, Space, StateError, Transaction, Tree};
use sponge_store::{Manifest, SegmentReader, Store};

use crate::RUNTIME;

static PLANS: LazyLock<[Plan; 2]> = LazyLock::new(|| {
    [true, false]
        .map(|bounded| sponge_dag::plan(&crate::pipeline::sample(bounded), false).expect("the sample is valid"))
});

static FILES: LazyLock<Arc<Files>> =
    LazyLock::new(|| Files::new(Space::temporary(1 << 30).expect("there is a temporary folder")));

/// Offers what `load` makes to a new operator of each task of `plan`, and saves that again. Returns how many took it.
fn operators_that_take(plan: &Plan, load: impl Fn(&Arc<TaskContext>) -> Result<Tree, StateError>) -> usize {
    let job = Arc::new(JobContext::new(plan, Settings::for_slots(1), FILES.clone()));
    let take = |task: &Arc<TaskContext>| {
        let (mut operator, mut state) = (new_operator(task), Transaction::over(load(task)?));
        operator.open(&mut state)?;
        std::hint::black_box(operator.pending());
        operator.write_back(&mut state)
    };
    TaskContext::all_of(plan, &job).iter().filter(|task| take(task).is_ok()).count()
}

/// `records` are those of version 1, each with a byte between its key and its value.
fn migrate(task: &Arc<TaskContext>, records: &[u8]) -> Result<Tree, StateError> {
    let (records, mut migration) = (&mut Reader::new(records), Migration::new(task, KeyGroups::ALL)?);
    while !records.is_empty() {
        let (key, _, value) = (records.prefixed()?, records.byte()?, records.prefixed()?);
        migration.add(key, value)?;
    }
    migration.finish()
}

/// The first byte says which of the two follows.
pub fn parse(bytes: &[u8]) -> bool {
    match bytes {
        [0, manifest @ ..] => Manifest::decode(manifest).is_ok_and(|manifest| RUNTIME.block_on(is_whole(manifest))),
        [plan, records @ ..] => operators_that_take(&PLANS[usize::from(plan % 2)], |task| migrate(task, records)) > 0,
        [] => false,
    }
}

async fn is_whole(manifest: Manifest) -> bool {
    let (store, mut is_whole) = (Store::in_memory(), true);
    for partition in manifest.tasks.iter().flat_map(|task| &task.partitions) {
        let mut records = SegmentReader::new(&store, &partition.state_segments);
        while records.next().await.inspect_err(|_| is_whole = false).is_ok_and(|record| record.is_some()) {}
        if let Some(saved) = &partition.state {
            is_whole &= operators_that_take(&PLANS[1], |_| Tree::load(saved, KeyGroups::ALL, &FILES, None)) > 0;
        }
    }
    std::hint::black_box(manifest.bytes());
    Metrics::decode(manifest.metrics).map(|metrics| metrics.report()).is_ok() && is_whole
}

/// A record under each tag, and a manifest with two segments of them and a record of today's.
pub fn seeds() -> Vec<Vec<u8>> {
    let (mut builder, mut batch) = (BatchBuilder::default(), Vec::new());
    builder.push(Row { key: b"\x01k", value: b"\x01v", timestamp: 5, windows: Window::GLOBAL_LIST, pane: Pane::ONLY });
    builder.finish().inspect(|built| built.save(&mut batch));
    let record = |tag: u8| {
        let mut record = Vec::new();
        put_prefixed(&mut record, &[tag, 0, 0, 0, 0, 0, 0, 0, 0]);
        record.push(1);
        put_prefixed(&mut record, &batch);
        record
    };
    let field = |number: u8, content: &[u8]| {
        let mut field = vec![number << 3 | 2];
        put_prefixed(&mut field, content);
        field
    };
    let segments = [7, 8].map(|tag| field(1, &field(2, &record(tag)))).concat();
    let open_window = [2, 35, 0, 0x7f, 0xff, 0];
    let partition = [segments, field(4, &field(2, &open_window))].concat();
    let manifest = [vec![0], field(2, &field(4, &partition))].concat();
    (1..=10).flat_map(|tag| [1, 2].map(|plan| [vec![plan], record(tag)].concat())).chain([manifest]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_refuses_a_batch_whose_windows_it_cannot_read() {
        let taking = |windows: &[u8]| {
            let (mut builder, mut value, mut record) = (BatchBuilder::default(), vec![0; 8], Vec::new());
            builder.push(Row { key: b"\x01k", value: b"\x01v", timestamp: 5, windows, pane: Pane::ONLY });
            builder.finish().inspect(|batch| batch.save(&mut value));
            put_prefixed(&mut record, &[7]);
            record.push(1);
            put_prefixed(&mut record, &value);
            operators_that_take(&PLANS[0], |task| migrate(task, &record))
        };
        assert!(taking(&[0xfe; 4]) < taking(Window::GLOBAL_LIST));
    }
}
