//! Gives the engine the operators of native transforms.

use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use prost::Message;
use sponge_coders::time::Millis;
use sponge_coders::{Batch, Pack, Packed, Reader, Window};
use sponge_operator::{JobError, NativeMigration, NativeSpec, NativeTask, Operator, Pending, Released, Step};
use sponge_rows::{Frame, Place, pack};
use sponge_state::{StateError, Transaction, blocking};
use sponge_windows::Grouper;

use crate::catalog::Catalog;
use crate::expand::rebuild;
use crate::graph::Part;
use crate::operator::{Adopted, Arrival, NativeOperator, Origin, Partition};
use crate::recipe::Recipe;
use crate::threads::with_deep_stack;

/// Has every worker of this process build its native operators from `catalog`.
pub fn provide_operators(catalog: fn() -> &'static Catalog) {
    sponge_operator::provide_native(Box::new(move |spec| {
        let operator = with_deep_stack(|| build(catalog(), &spec.recipe)).map_err(|error| blame(&spec, error))?;
        Ok(Arc::new(Task { operator, spec: spec.into() }))
    }));
}

fn build(catalog: &Catalog, recipe: &[u8]) -> Result<Arc<dyn NativeOperator>> {
    let recipe = Recipe::decode(recipe)?;
    // A pipeline of the first release has the recipe of the step behind a group.
    let name = if ["Merge", "Query"].contains(&recipe.step.as_str()) { "Group" } else { &recipe.step };
    match rebuild(catalog, &recipe)?.remove(name) {
        Some(Part::Operator(operator)) => Ok(operator),
        _ => bail!("it has no operator {name:?}"),
    }
}

/// Names the transform, unless the fault is that of the disk or the store.
fn blame(spec: &NativeSpec, error: anyhow::Error) -> StateError {
    error.downcast().unwrap_or_else(|error| StateError::Rows(format!("{:?} failed: {error:#}", spec.name)))
}

#[derive(Clone)]
struct Task {
    operator: Arc<dyn NativeOperator>,
    spec: Arc<NativeSpec>,
}

impl Task {
    fn partition(&self) -> Box<TaskPartition> {
        Box::new(TaskPartition { partition: self.operator.clone().partition(&self.spec), task: self.clone() })
    }

    fn windows(&self, list: &[u8]) -> Result<Vec<Window>> {
        let mut windows = Vec::new();
        self.spec.windows.read_list(&mut Reader::new(list), |window| windows.push(window))?;
        Ok(windows)
    }

    fn read(&self, batch: &Batch, arrivals: &mut Vec<Arrival>) -> Result<()> {
        for run in batch.runs() {
            let place = Place { windows: Bytes::copy_from_slice(run.windows), ..Place::GLOBAL };
            for row in run.rows {
                let pack = match batch.packed() {
                    Some(packed) => packed.packs().first().cloned(),
                    None => match Reader::new(batch.value(row)).prefixed()? {
                        [] => None,
                        bytes => Some(Pack::decode(bytes)?),
                    },
                };
                let rows = pack.map(|pack| pack::unpack(pack, &place)).transpose()?;
                arrivals.push(Arrival { windows: self.windows(run.windows)?, rows });
            }
        }
        Ok(())
    }

    /// Migrates packs that each have their length before them.
    fn migrate(&self, items: &[u8], windows: &[Window]) -> Result<Vec<Pack>> {
        let (mut reader, mut packs) = (Reader::new(items), Vec::new());
        while !reader.is_empty() {
            let (input, rows) = pack::read(reader.prefixed()?, &Place::GLOBAL)?;
            let pack = self.operator.migrate(input, rows, windows);
            packs.push(pack.context("the rows that were stored earlier are others")?);
        }
        Ok(packs)
    }

    fn migrate_batch(&self, batch: &Batch) -> Result<Vec<Batch>> {
        let mut batches = Vec::new();
        for row in (0..batch.len()).map(|row| batch.row(row)) {
            for pack in self.migrate(row.value, &self.windows(row.windows)?)? {
                batches.push(Batch::columnar(Packed::One(pack), row.timestamp, row.windows, row.pane));
            }
        }
        Ok(batches)
    }
}

impl NativeTask for Task {
    fn operator(&self) -> Box<dyn Operator> {
        self.partition()
    }

    fn migration(&self) -> Box<dyn NativeMigration> {
        self.partition()
    }

    fn migrate_input(&self, batch: &Batch) -> Result<Vec<Batch>, StateError> {
        self.migrate_batch(batch).map_err(|error| blame(&self.spec, error))
    }
}

struct TaskPartition {
    task: Task,
    partition: Box<dyn Partition>,
}

impl TaskPartition {
    fn run(&mut self, step: &mut Step) -> Result<()> {
        let mut arrivals = Vec::new();
        for item in std::mem::take(&mut step.input) {
            self.task.read(&item.batch, &mut arrivals)?;
        }
        self.partition.process(arrivals, step)
    }

    fn adopt(&mut self, window: Window, items: &[u8], origin: Origin<'_>, state: &mut Transaction) -> Result<()> {
        let place = Place::GLOBAL.within(&window);
        let packs = self.task.migrate(items, std::slice::from_ref(&window))?.into_iter();
        let packs: Result<Vec<(usize, Frame)>> = packs.map(|it| pack::unpack(it, &place)).collect();
        self.partition.adopt(Adopted { window, packs: packs?, origin }, state)
    }

    fn adopt_batch(&mut self, batch: &Batch, closed: Millis, state: &mut Transaction) -> Result<()> {
        for row in (0..batch.len()).map(|row| batch.row(row)) {
            for window in self.task.windows(row.windows)?.into_iter().filter(|it| it.max_timestamp() >= closed) {
                self.adopt(window, row.value, Origin::Waiting, state)?;
            }
        }
        Ok(())
    }

    fn adopt_record(&mut self, record: Released<'_>, state: &mut Transaction) -> Result<()> {
        match record {
            Released::Bag { name: "waiting", window, items } => self.adopt(window, items, Origin::Waiting, state),
            Released::Bag { name: "kept", window, items } => self.adopt(window, items, Origin::Kept, state),
            // The time of its timer.
            Released::Bag { .. } => Ok(()),
            Released::Cell { window, saved } => {
                let (heading, values) = Grouper::split_saved(saved)?;
                self.adopt(window, &values.bytes, Origin::Cell(heading), state)
            }
            Released::Batch { batch, closed } => self.adopt_batch(&batch, closed, state),
        }
    }
}

impl Operator for TaskPartition {
    fn process<'a>(&'a mut self, step: &'a mut Step) -> BoxFuture<'a, Result<(), JobError>> {
        Box::pin(async { blocking(|| self.run(step)).map_err(|error| blame(&self.task.spec, error).into()) })
    }

    fn pending(&self) -> Pending {
        self.partition.pending()
    }

    fn open(&mut self, state: &mut Transaction) -> Result<(), StateError> {
        self.partition.open(state).map_err(|error| blame(&self.task.spec, error))
    }

    fn write_back(&mut self, state: &mut Transaction) -> Result<(), StateError> {
        self.partition.write_back(state).map_err(|error| blame(&self.task.spec, error))
    }
}

impl NativeMigration for TaskPartition {
    fn add(&mut self, record: Released<'_>, state: &mut Transaction) -> Result<(), StateError> {
        self.adopt_record(record, state).map_err(|error| blame(&self.task.spec, error))
    }

    fn finish(&mut self, state: &mut Transaction) -> Result<(), StateError> {
        self.write_back(state)
    }
}
