//! Grouping under any strategy: drives its [`Cells`], and asks the SDK to merge windows and compact accumulators.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sponge_coders::{DecodeError, Reader, Window, WindowCodec, iterable, key_group};
use sponge_operator::{Collector, Item, JobError, Operator, Pending, Step};
use sponge_plan::{Function, Group};
use sponge_state::{Cells, StateError, Transaction, blocking, compute};
use sponge_windows::{Clocks, Merge, Strategy, Values};

use super::emit::{Emitter, Heading};
use crate::context::TaskContext;
use crate::inquiry::Inquiry;

/// The number of accumulators in a window at which they are folded into one.
const COMPACT_AT: usize = 32;
/// The times in a step that evicted keys are brought back to fire.
const FETCHES_IN_A_STEP: usize = 8;

/// A key that has gained a window, with all that it has.
type Unmerged = (Arc<[u8]>, Vec<Window>);

/// A cell with many accumulators.
struct Crowded {
    key: Vec<u8>,
    window: Window,
    values: Values,
}

pub(crate) struct TriggeredGroup {
    task: Arc<TaskContext>,
    group: Arc<Group>,
    cells: Cells,
    merging: Inquiry<Unmerged, Vec<Merge>>,
    compacting: Inquiry<Crowded, Vec<u8>>,
}

impl TriggeredGroup {
    pub fn new(task: Arc<TaskContext>, group: Arc<Group>) -> Self {
        let bounded = task.plan.bounded;
        let Strategy { merging, output_time, .. } = group.strategy;
        let strategy =
            if bounded { Strategy { merging, output_time, ..Strategy::default() } } else { group.strategy.clone() };
        let cells = Cells::new(strategy, group.compact.as_ref().map(|_| COMPACT_AT), task.space());
        Self { merging: Inquiry::new(&task), compacting: Inquiry::new(&task), task, group, cells }
    }

    /// Goes through the keys in the order of their records, so that neighbours share the blocks that are read.
    fn fetch_keys(&mut self, state: &mut Transaction, input: &[Item]) -> Result<(), StateError> {
        let keys = input.iter().flat_map(|item| (0..item.batch.len()).map(|row| item.batch.key(row)));
        let mut missing = Vec::from_iter(
            keys.filter(|key| !self.cells.cache.has_key(key)).map(|key| (key_group(key), key.len(), key)),
        );
        missing.sort_unstable();
        missing.dedup();
        missing.into_iter().try_for_each(|(.., key)| self.cells.fetch(state, key))
    }

    fn add(&mut self, step: &mut Step, input: &[Item]) -> Result<(), StateError> {
        if self.cells.has_evicted() {
            blocking(|| self.fetch_keys(&mut step.state, input))?;
        }
        compute(Item::bytes_of(input), || self.file(step, input))
    }

    fn file(&mut self, step: &mut Step, input: &[Item]) -> Result<(), StateError> {
        let mut result = Ok(());
        for item in input {
            item.batch.for_each(|row| {
                let add = |window| {
                    if let Err(error) = self.cells.add(&mut step.state, row, window, &step.clocks) {
                        result = Err(error);
                    }
                    // Any others were in a session that has merged with a closed one.
                    if let dropped @ 1.. = self.cells.cache.take_dropped() {
                        step.counts.dropped += self.task.elements.rows_in(row.value) + dropped - 1;
                    }
                };
                match self.group.assign {
                    Some(window_fn) => window_fn.assign(row.timestamp, add),
                    None => self.task.input.window.for_each(row.windows, add),
                }
            });
        }
        result
    }

    /// Has the SDK merge the windows of the keys that have gained one. Returns false if the step has to end before that.
    async fn merge(&mut self, step: &mut Step) -> Result<bool, JobError> {
        let Some(function) = &self.group.merge_windows else { return Ok(true) };
        while let Some(answers) = self.merging.answers(step).await? {
            for ((key, _), merges) in answers {
                merges.into_iter().for_each(|merge| self.cells.cache.merge(&key, merge, step.clocks.watermark));
            }
            step.counts.dropped += self.cells.cache.take_dropped();
            let (keys, codec) = (self.cells.cache.unmerged(), self.task.input.window);
            if keys.is_empty() {
                return Ok(true);
            }
            let write = |(_, windows): &Unmerged, out: &mut Vec<u8>| {
                iterable::put_count(out, windows.len());
                windows.iter().for_each(|window| window.write(out));
            };
            self.merging.ask(step, function, keys, write, move |reader| read_merges(codec, reader));
        }
        Ok(false)
    }

    async fn fire(&mut self, step: &mut Step, clocks: Clocks) -> Result<(), JobError> {
        for _ in 0..FETCHES_IN_A_STEP {
            let has_fetched = self.cells.fetch_due(&mut step.state, &clocks)?;
            if !self.merge(step).await? {
                self.cells.cache.postpone(clocks.watermark);
                break;
            }
            self.fire_cached(step, clocks)?;
            if !has_fetched || step.output.bytes() >= Collector::ENOUGH_BYTES {
                break;
            }
        }
        Ok(())
    }

    fn fire_cached(&mut self, step: &mut Step, clocks: Clocks) -> Result<(), JobError> {
        let mut emitter = Emitter::new(&self.task, &mut step.output, &self.group);
        let (mut pane, mut result) = (Vec::new(), Ok(()));
        self.cells.cache.fire(&clocks, |fired| {
            pane.clear();
            fired.firing.pane.write(&mut pane);
            let (timestamp, values) = (fired.firing.timestamp, fired.values);
            let heading = Heading { key: fired.key, window: fired.window, pane: &pane, timestamp, count: values.count };
            result = emit(&mut emitter, heading, values, &step.state);
            result.is_ok() && emitter.output.bytes() < Collector::ENOUGH_BYTES
        });
        result
    }

    async fn compact(&mut self, step: &mut Step, function: &Arc<Function>) -> Result<(), JobError> {
        while let Some(answers) = self.compacting.answers(step).await? {
            for (Crowded { key, window, values }, accumulator) in answers {
                self.cells.cache.compact(&key, &window, &values, &accumulator);
            }
            let mut crowded = Vec::new();
            self.cells.cache.crowded(|key, window, values| {
                crowded.push(Crowded { key: key.to_vec(), window: window.clone(), values: values.clone() });
            });
            if crowded.is_empty() {
                break;
            }
            let write = |cell: &Crowded, out: &mut Vec<u8>| {
                iterable::put_count(out, cell.values.count);
                out.extend_from_slice(&cell.values.bytes);
            };
            let task = self.task.clone();
            let read = move |reader: &mut Reader<'_>| task.input.value.take(reader).map(<[u8]>::to_vec);
            self.compacting.ask(step, function, crowded, write, read);
        }
        Ok(())
    }
}

fn emit(emitter: &mut Emitter<'_>, heading: Heading<'_>, values: &Values, state: &Transaction) -> Result<(), JobError> {
    if values.pages.is_empty() && Emitter::is_small(values.bytes.len()) {
        return emitter.emit(heading, values.bytes.len(), |out| out.extend_from_slice(&values.bytes));
    }
    blocking(|| {
        for &page in &values.pages {
            emitter.gather(&Cells::read_page(state, heading.key, page)?)?;
        }
        emitter.gather(&values.bytes)?;
        emitter.emit_gathered(heading)
    })
}

fn read_merges(codec: WindowCodec, reader: &mut Reader<'_>) -> Result<Vec<Merge>, DecodeError> {
    codec.skip_list(reader)?;
    let mut merges = Vec::new();
    iterable::read_each(reader, |reader| {
        let mut merge = Merge { merged: codec.read(reader)?, parts: Vec::new() };
        codec.read_list(reader, |part| merge.parts.push(part))?;
        merges.push(merge);
        Ok(())
    })?;
    Ok(merges)
}

impl Operator for TriggeredGroup {
    fn process<'a>(&'a mut self, step: &'a mut Step) -> BoxFuture<'a, Result<(), JobError>> {
        async {
            let group = self.group.clone();
            let input = std::mem::take(&mut step.input);
            if group.exact_trigger {
                for Item { batch, stamp } in input {
                    for row in 0..batch.len() {
                        self.add(step, &[Item { batch: batch.slice(row..row + 1), stamp }])?;
                        self.fire(step, step.clocks).await?;
                    }
                }
            } else {
                self.add(step, &input)?;
            }
            self.fire(step, step.clocks_after()).await?;
            if let Some(function) = &group.compact {
                self.compact(step, function).await?;
            }
            Ok(self.cells.keep_budget(&mut step.state)?)
        }
        .boxed()
    }

    fn pending(&self) -> Pending {
        Pending { hold: self.cells.hold(), wake_at: self.cells.wake_at(), side_revision: None }
    }

    fn open(&mut self, state: &mut Transaction) -> Result<(), StateError> {
        self.cells.open(state)
    }

    fn write_back(&mut self, state: &mut Transaction) -> Result<(), StateError> {
        self.cells.write_back(state)
    }
}
