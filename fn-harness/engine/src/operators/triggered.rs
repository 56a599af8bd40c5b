//! Grouping under any strategy: drives a [`Grouper`], and asks the SDK to merge windows and compact accumulators.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sponge_coders::{DecodeError, Reader, WindowCodec, iterable, time};
use sponge_plan::{Function, Group};
use sponge_store::{Changes, Records};
use sponge_windows::{Clocks, Grouper, Merge, Strategy, Values};

use super::emit::{Emitter, Heading};
use crate::JobError;
use crate::effect::Questions;
use crate::memory::{Charge, DiskError, Space};
use crate::outbox::Outbox;
use crate::saved::{Groups, LoadError, Tag, UNEXPECTED};
use crate::step::{Item, Operator, Outlook, Step, bytes_of, compute};

/// The number of accumulators in a window at which they are folded into one.
const COMPACT_AT: usize = 32;
/// About what a key takes in memory, besides its values.
const KEY_BYTES: usize = 600;
/// Fewer values than this take no more memory than a shelf.
const SHELF_BYTES: usize = 128;

pub(super) struct Triggered {
    group: Arc<Group>,
    grouper: Grouper,
    space: Arc<Space>,
    charge: Charge,
    /// The bytes of values that the last spill has left, or fewer if there have been since.
    unshelved: usize,
}

impl Triggered {
    pub fn new(group: Arc<Group>, bounded: bool, space: Arc<Space>) -> Self {
        let Strategy { merging, output_time, .. } = group.strategy;
        let strategy =
            if bounded { Strategy { merging, output_time, ..Strategy::default() } } else { group.strategy.clone() };
        let grouper = Grouper::new(strategy, group.compact.as_ref().map(|_| COMPACT_AT));
        Self { grouper, group, charge: space.charge(0), space, unshelved: 0 }
    }

    /// Accumulators stay in memory, since they are folded before they grow.
    fn keep_budget(&mut self) -> Result<(), DiskError> {
        let (bytes, keys) = self.grouper.held();
        self.charge.set(bytes + keys * KEY_BYTES);
        self.unshelved = self.unshelved.min(bytes);
        if self.group.compact.is_none() && bytes > 2 * self.unshelved && self.space.wants_back(bytes) {
            let shelve = |values: &[u8]| self.space.write(values).map(|blob| Arc::new(blob) as _);
            compute(bytes, || self.grouper.shelve(SHELF_BYTES, shelve))?;
            self.unshelved = self.grouper.held().0;
            self.charge.set(self.unshelved + keys * KEY_BYTES);
        }
        Ok(())
    }

    async fn add(&mut self, step: &mut Step, input: &[Item]) -> Result<(), JobError> {
        compute(bytes_of(input), || self.file(step, input));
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
                        step.counts.dropped += step.task.elements.rows_in(row.value) + dropped - 1;
                    }
                };
                match self.group.assign {
                    Some(window_fn) => window_fn.assign(row.timestamp, add),
                    None => step.task.input.window.for_each(row.windows, add),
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
        let codec = step.task.input.window;
        let answers = questions.ask(step, function, |reader| read_merges(codec, reader)).await?;
        for ((key, _), merges) in keys.iter().zip(answers) {
            merges.into_iter().for_each(|merge| self.grouper.merge(key, merge, step.clocks.watermark));
        }
        step.counts.dropped += self.grouper.take_dropped();
        Ok(())
    }

    fn fire(&mut self, step: &mut Step, clocks: Clocks) -> Result<(), JobError> {
        let mut emitter = Emitter::new(&step.task, &mut step.outbox, &self.group);
        let (mut pane, mut result) = (Vec::new(), Ok(()));
        self.grouper.fire(&clocks, |fired| {
            pane.clear();
            fired.firing.pane.write(&mut pane);
            let (timestamp, values) = (fired.firing.timestamp, fired.values);
            let heading = Heading { key: fired.key, window: fired.window, pane: &pane, timestamp, count: values.count };
            result = emit(&mut emitter, heading, values, &self.space);
            result.is_ok() && emitter.outbox.bytes() < Outbox::ENOUGH_BYTES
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
        let task = step.task.clone();
        let folded = questions.ask(step, function, |reader| task.input.value.take(reader).map(<[u8]>::to_vec));
        for ((key, window), accumulator) in cells.iter().zip(folded.await?) {
            self.grouper.compact(key, window, &accumulator);
        }
        Ok(())
    }
}

fn emit(emitter: &mut Emitter<'_>, heading: Heading<'_>, values: &Values, space: &Space) -> Result<(), JobError> {
    if values.shelves.is_empty() && Emitter::is_small(values.bytes.len()) {
        return emitter.emit(heading, values.bytes.len(), |out| out.extend_from_slice(&values.bytes));
    }
    compute(values.shelves.len() * SHELF_BYTES + values.count + values.bytes.len(), || {
        for shelf in &values.shelves {
            let mut shelved = Vec::new();
            shelf.read(&mut shelved).map_err(|error| space.error(error))?;
            emitter.gather(&shelved)?;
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

pub(super) fn save_cells(grouper: &mut Grouper, changes: &mut Changes, space: &Space) -> Result<(), DiskError> {
    let saved = grouper.save(|name, value| {
        let name = Tag::Cell.then(|out| out.extend_from_slice(name));
        match value {
            Some(value) => changes.put(name, |out| out.extend_from_slice(value)),
            None => changes.remove(name),
        }
    });
    saved.map_err(|error| space.error(error))
}

impl Operator for Triggered {
    fn step<'a>(&'a mut self, step: &'a mut Step) -> BoxFuture<'a, Result<(), JobError>> {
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

    fn outlook(&self) -> Outlook {
        Outlook {
            hold: self.grouper.output_watermark(time::END),
            wake_at: self.grouper.wake_at(),
            waits_for_sides: None,
        }
    }

    fn save(&mut self, changes: &mut Changes) -> Result<(), DiskError> {
        save_cells(&mut self.grouper, changes, &self.space)
    }

    fn unsave(&mut self) {
        self.grouper.unsave();
    }

    fn load(&mut self, records: &Records, groups: &Groups) -> Result<(), LoadError> {
        records.iter().try_for_each(|(name, value)| match Tag::of(name)? {
            (Tag::Cell, name) => self.grouper.load(name.rest(), value, |key| groups.has(key)),
            _ => Err(UNEXPECTED),
        })?;
        Ok(self.keep_budget()?)
    }
}
