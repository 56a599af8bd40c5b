//! Grouping under any strategy: drives a [`Grouper`], and asks the SDK to merge windows and compact accumulators.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sponge_coders::{DecodeError, Reader, WindowCodec, iterable, time};
use sponge_operator::{Collector, Item, JobError, Operator, Pending, Scope, Step};
use sponge_plan::{Function, Group};
use sponge_state::{Charge, DiskError, KeyGroups, LoadError, Space, Tag, UNEXPECTED, compute};
use sponge_store::{Changes, Records};
use sponge_windows::{Clocks, Grouper, Merge, Strategy, Values};

use super::emit::{Emitter, Heading};
use crate::context::TaskContext;
use crate::effect::Questions;

/// The number of accumulators in a window at which they are folded into one.
const COMPACT_AT: usize = 32;
/// About what a key takes in memory, besides its values.
const KEY_BYTES: usize = 600;
/// Fewer values than this take no more memory than a spill file.
const LEAST_SPILLED_BYTES: usize = 128;

pub(crate) struct TriggeredGroup {
    task: Arc<TaskContext>,
    group: Arc<Group>,
    grouper: Grouper,
    space: Arc<Space>,
    charge: Charge,
    /// The bytes of values that the last spill has left, or fewer if there have been since.
    unspilled: usize,
}

impl TriggeredGroup {
    pub fn new(task: Arc<TaskContext>, group: Arc<Group>) -> Self {
        let (bounded, space) = (task.plan.bounded, task.space().clone());
        let Strategy { merging, output_time, .. } = group.strategy;
        let strategy =
            if bounded { Strategy { merging, output_time, ..Strategy::default() } } else { group.strategy.clone() };
        let grouper = Grouper::new(strategy, group.compact.as_ref().map(|_| COMPACT_AT));
        Self { task, grouper, group, charge: space.charge(0), space, unspilled: 0 }
    }

    /// Accumulators stay in memory, since they are folded before they grow.
    fn keep_budget(&mut self) -> Result<(), DiskError> {
        let (bytes, keys) = self.grouper.held();
        self.charge.set(bytes + keys * KEY_BYTES);
        self.unspilled = self.unspilled.min(bytes);
        if self.group.compact.is_none() && bytes > 2 * self.unspilled && self.space.wants_back(bytes) {
            let spill = |values: &[u8]| self.space.write(values).map(|blob| Arc::new(blob) as _);
            compute(bytes, || self.grouper.spill(LEAST_SPILLED_BYTES, spill))?;
            self.unspilled = self.grouper.held().0;
            self.charge.set(self.unspilled + keys * KEY_BYTES);
        }
        Ok(())
    }

    async fn add(&mut self, step: &mut Step, input: &[Item]) -> Result<(), JobError> {
        compute(Item::bytes_of(input), || self.file(step, input));
        match self.group.merge_windows.clone() {
            Some(function) => self.merge(step, &function).await,
            None => Ok(()),
        }
    }

    fn file(&mut self, step: &mut Step, input: &[Item]) {
        for item in input {
            item.batch.for_each(|row| {
                let add = |window| {
                    self.grouper.add(row.key, window, row.value, row.timestamp, &step.clocks);
                    // Any others were in a session that has merged with a closed one.
                    if let dropped @ 1.. = self.grouper.take_dropped() {
                        step.counts.dropped += self.task.elements.rows_in(row.value) + dropped - 1;
                    }
                };
                match self.group.assign {
                    Some(window_fn) => window_fn.assign(row.timestamp, add),
                    None => self.task.input.window.for_each(row.windows, add),
                }
            });
        }
    }

    async fn merge(&mut self, step: &mut Step, function: &Arc<Function>) -> Result<(), JobError> {
        let (keys, mut questions) = (self.grouper.unmerged(), Questions::default());
        for (_, windows) in &keys {
            questions.add(|out| {
                iterable::put_count(out, windows.len());
                windows.iter().for_each(|window| window.write(out));
            });
        }
        let codec = self.task.input.window;
        let answers = questions.ask(&self.task, step, function, |reader| read_merges(codec, reader)).await?;
        for ((key, _), merges) in keys.iter().zip(answers) {
            merges.into_iter().for_each(|merge| self.grouper.merge(key, merge, step.clocks.watermark));
        }
        step.counts.dropped += self.grouper.take_dropped();
        Ok(())
    }

    fn fire(&mut self, step: &mut Step, clocks: Clocks) -> Result<(), JobError> {
        let mut emitter = Emitter::new(&self.task, &mut step.output, &self.group);
        let (mut pane, mut result) = (Vec::new(), Ok(()));
        self.grouper.fire(&clocks, |fired| {
            pane.clear();
            fired.firing.pane.write(&mut pane);
            let (timestamp, values) = (fired.firing.timestamp, fired.values);
            let heading = Heading { key: fired.key, window: fired.window, pane: &pane, timestamp, count: values.count };
            result = emit(&mut emitter, heading, values, &self.space);
            result.is_ok() && emitter.output.bytes() < Collector::ENOUGH_BYTES
        });
        result
    }

    async fn compact(&mut self, step: &mut Step, function: &Arc<Function>) -> Result<(), JobError> {
        let (mut cells, mut questions) = (Vec::new(), Questions::default());
        self.grouper.crowded(|key, window, values| {
            cells.push((key.to_vec(), window.clone()));
            questions.add(|out| {
                iterable::put_count(out, values.count);
                out.extend_from_slice(&values.bytes);
            });
        });
        let task = &self.task;
        let folded =
            questions.ask(&self.task, step, function, |reader| task.input.value.take(reader).map(<[u8]>::to_vec));
        for ((key, window), accumulator) in cells.iter().zip(folded.await?) {
            self.grouper.compact(key, window, &accumulator);
        }
        Ok(())
    }
}

fn emit(emitter: &mut Emitter<'_>, heading: Heading<'_>, values: &Values, space: &Space) -> Result<(), JobError> {
    if values.spilled.is_empty() && Emitter::is_small(values.bytes.len()) {
        return emitter.emit(heading, values.bytes.len(), |out| out.extend_from_slice(&values.bytes));
    }
    compute(values.spilled.len() * LEAST_SPILLED_BYTES + values.count + values.bytes.len(), || {
        for file in &values.spilled {
            let mut spilled = Vec::new();
            file.read(&mut spilled).map_err(|error| space.error(error))?;
            emitter.gather(&spilled)?;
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

pub(crate) fn save_cells(grouper: &mut Grouper, changes: &mut Changes, space: &Space) -> Result<(), DiskError> {
    let saved = grouper.save(|name, value| {
        let name = Tag::Cell.then(|out| out.extend_from_slice(name));
        match value {
            Some(value) => changes.put(name, |out| out.extend_from_slice(value)),
            None => changes.remove(name),
        }
    });
    saved.map_err(|error| space.error(error))
}

impl Operator for TriggeredGroup {
    fn process<'a>(&'a mut self, step: &'a mut Step) -> BoxFuture<'a, Result<(), JobError>> {
        async {
            let group = self.group.clone();
            let input = std::mem::take(&mut step.input);
            if group.exact_trigger {
                for Item { batch, stamp } in input {
                    for row in 0..batch.len() {
                        self.add(step, &[Item { batch: batch.slice(row..row + 1), stamp }]).await?;
                        self.fire(step, step.clocks)?;
                    }
                }
            } else {
                self.add(step, &input).await?;
            }
            self.fire(step, step.clocks_after())?;
            if let Some(function) = &group.compact {
                self.compact(step, function).await?;
            }
            Ok(self.keep_budget()?)
        }
        .boxed()
    }

    fn pending(&self) -> Pending {
        Pending { hold: self.grouper.output_watermark(time::END), wake_at: self.grouper.wake_at(), side_revision: None }
    }

    fn snapshot(&mut self, scope: Scope, changes: &mut Changes) -> Result<(), DiskError> {
        if scope == Scope::Everything {
            self.grouper.unsave();
        }
        save_cells(&mut self.grouper, changes, &self.space)
    }

    fn restore(&mut self, records: &Records, groups: &KeyGroups) -> Result<(), LoadError> {
        records.iter().try_for_each(|(name, value)| match Tag::of(name)? {
            (Tag::Cell, name) => self.grouper.load(name.rest(), value, |key| groups.has(key)),
            _ => Err(UNEXPECTED),
        })?;
        Ok(self.keep_budget()?)
    }
}
