//! Grouping for windows that fire exactly once.
//!
//! Arriving elements stay in their batches, and each window only lists its rows. Keys are hashed once, when the
//! window fires, and a counting sort brings their rows together.

mod buffer;
mod runs;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sponge_coders::time::Millis;
use sponge_coders::{Batch, Reader, Window, WindowCodec, put_timestamp, time};
use sponge_operator::{Collector, Item, JobError, Operator, Pending, Scope, Step};
use sponge_plan::Group;
use sponge_state::{Charge, DiskError, KeyGroups, LoadError, Space, StoredBatch, Tag, UNEXPECTED, compute, put_index};
use sponge_store::{Changes, Records};
use sponge_windows::{Clocks, Merging};

use self::buffer::WindowBuffer;
use self::runs::{Entry, Run};
use super::emit::Emitter;
use crate::context::TaskContext;

/// What a row takes in a buffer, with the room to sort it.
const ROW_BYTES: usize = 48;

/// With all of its input at hand, a bounded group needs one pane whatever its trigger.
pub(super) fn applies(group: &Group, bounded: bool) -> bool {
    let strategy = &group.strategy;
    if bounded {
        return strategy.merging != Merging::Custom;
    }
    strategy.fires_once() && group.compact.is_none()
}

pub(crate) struct SinglePaneGroup {
    task: Arc<TaskContext>,
    group: Arc<Group>,
    buffers: BTreeMap<Window, WindowBuffer>,
    serial: usize,
    /// Every batch in a buffer, by the last instant of its last window and its serial number. With each is the time
    /// before which windows had closed when it came. A checkpoint holds these, and not the buffers.
    batches: BTreeMap<(Millis, usize), (StoredBatch, Millis)>,
    /// Every window whose last instant is before this has fired.
    closed: Millis,
    /// The same for the partition whose records are being taken in.
    closed_in_checkpoint: Millis,
    /// The last serial number in a checkpoint, and those up to it that have gone since.
    saved: usize,
    gone: Vec<usize>,
    space: Arc<Space>,
    /// The bytes of the batches that are in memory, and the rows that buffers list.
    held: (usize, usize),
    /// For those rows. The batches have their own.
    charge: Charge,
}

/// Visits the windows of the rows of `batch`, those of one row one after another.
fn windows_of(group: &Group, codec: WindowCodec, batch: &Batch, mut visit: impl FnMut(Window, Range<usize>)) {
    match group.assign {
        Some(window_fn) => {
            (0..batch.len())
                .for_each(|row| window_fn.assign(batch.timestamp(row), |window| visit(window, row..row + 1)));
        }
        None => batch.runs().for_each(|run| codec.for_each(run.windows, |window| visit(window, run.rows.clone()))),
    }
}

impl SinglePaneGroup {
    pub fn new(task: Arc<TaskContext>, group: Arc<Group>) -> Self {
        let space = task.space().clone();
        let (buffers, serial, batches, saved, gone, held) = Default::default();
        let (closed, closed_in_checkpoint, charge) = (time::MIN, time::MIN, space.charge(0));
        Self { task, group, buffers, serial, batches, closed, closed_in_checkpoint, saved, gone, space, held, charge }
    }

    fn has_sessions(&self) -> bool {
        self.group.strategy.merging == Merging::Sessions
    }

    /// Leaves out the windows that have `closed`, and returns the number of rows in those.
    fn add(&mut self, batch: &Batch, closed: Millis) -> u64 {
        self.serial += 1;
        let (sessions, mut dropped) = (self.has_sessions(), 0);
        let (row_bytes, mut last) = (batch.bytes() / batch.len(), None);
        windows_of(&self.group, self.task.input.window, batch, |window, rows| {
            if closed > last_instant(&window) {
                dropped += self.task.elements.rows(batch, rows);
                return;
            }
            let label = if sessions { Window::Global } else { window.clone() };
            last = last.max(Some(last_instant(&label)));
            let buffer = self.buffers.entry(label).or_default();
            if std::mem::replace(&mut buffer.latest, self.serial) != self.serial {
                buffer.batches.push(batch.clone());
            }
            if sessions && let Window::Interval { start, end } = window {
                buffer.spans.extend(rows.clone().map(|_| (start, end)));
            }
            buffer.bytes += row_bytes * rows.len();
            self.held.1 += rows.len();
            let index = buffer.batches.len() as u32 - 1;
            buffer.rows.extend(rows.map(|row| (index, row as u32)));
        });
        if let Some(last) = last {
            self.held.0 += batch.bytes();
            self.batches.insert((last, self.serial), (StoredBatch::in_memory(batch.clone(), &self.space), closed));
        }
        dropped
    }

    fn keep_budget(&mut self) -> Result<(), DiskError> {
        self.charge.set(self.held.1 * ROW_BYTES);
        let bytes = self.held.0 + self.held.1 * ROW_BYTES;
        if self.space.wants_back(bytes) { compute(bytes, || self.spill()) } else { Ok(()) }
    }

    /// Moves every row to disk. The rows that have the same open windows make one run, which those windows share.
    fn spill(&mut self) -> Result<(), DiskError> {
        let mut held: Vec<_> = self.batches.extract_if(.., |_, (kept, _)| kept.at_hand().is_some()).collect();
        held.sort_unstable_by_key(|((_, serial), _)| *serial);
        self.gone.extend(held.iter().map(|((_, serial), _)| *serial).filter(|serial| *serial <= self.saved));
        self.buffers.values_mut().for_each(|buffer| {
            *buffer = WindowBuffer { runs: std::mem::take(&mut buffer.runs), ..WindowBuffer::default() }
        });
        self.held = (0, 0);
        self.charge.set(0);

        let batches: Vec<_> = held.iter().filter_map(|(_, (kept, _))| kept.at_hand().cloned()).collect();
        let mut classes = BTreeMap::<Vec<Window>, Vec<Entry>>::new();
        for (index, (batch, (_, (_, closed)))) in batches.iter().zip(&held).enumerate() {
            let mut file = |labels: &[Window], rows: Range<usize>, span| {
                let entries = rows.map(|row| Entry::new(&batches, (index as u32, row as u32), span));
                match classes.get_mut(labels) {
                    Some(class) => class.extend(entries),
                    None if labels.is_empty() => {}
                    None => drop(classes.insert(labels.to_vec(), entries.collect())),
                }
            };
            let (mut labels, mut current) = (Vec::new(), 0..0);
            windows_of(&self.group, self.task.input.window, batch, |window, rows| match window {
                _ if last_instant(&window) < self.closed.max(*closed) => {}
                Window::Interval { start, end } if self.has_sessions() => {
                    file(&[Window::Global], rows, Some((start, end)))
                }
                _ if rows == current => labels.push(window),
                _ => {
                    file(&labels, std::mem::replace(&mut current, rows), None);
                    labels.splice(.., [window]);
                }
            });
            file(&labels, current, None);
        }
        for (labels, entries) in classes {
            let run = Arc::new(Run::write(&batches, entries, &self.space)?);
            let instants = || labels.iter().map(last_instant);
            let closed = if self.has_sessions() { time::MIN } else { instants().fold(time::END, Millis::min) };
            for block in &run.blocks {
                self.serial += 1;
                self.batches.insert((instants().fold(time::MIN, Millis::max), self.serial), (block.clone(), closed));
            }
            labels.into_iter().for_each(|label| self.buffers.entry(label).or_default().runs.push(run.clone()));
        }
        Ok(())
    }

    fn fire(&self, window: &Window, mut buffer: WindowBuffer, emitter: &mut Emitter<'_>) -> Result<(), JobError> {
        let output_time = self.group.strategy.output_time;
        if buffer.runs.is_empty() {
            return compute(buffer.bytes, || buffer.fire(window, output_time, emitter));
        }
        compute(usize::MAX, || {
            let entry = |(index, at): (usize, &_)| Entry::new(&buffer.batches, *at, buffer.spans.get(index).copied());
            let entries = buffer.rows.iter().enumerate().map(entry).collect();
            buffer.runs.push(Arc::new(Run::write(&buffer.batches, entries, &self.space)?));
            runs::fire(&buffer.runs, Some(window).filter(|_| !self.has_sessions()), output_time, emitter)
        })
    }

    fn add_and_fire(&mut self, step: &mut Step) -> Result<(), JobError> {
        let input = std::mem::take(&mut step.input);
        let closed = if self.task.plan.bounded { time::MIN } else { step.clocks.watermark };
        step.counts.dropped +=
            compute(Item::bytes_of(&input), || input.iter().map(|item| self.add(&item.batch, closed)).sum::<u64>());
        drop(input);

        let task = self.task.clone();
        let mut emitter = Emitter::new(&task, &mut step.output, &self.group);
        // Windows that end together fire together, so that one time says which have.
        while let Some(first) = self.buffers.first_entry()
            && let instant = last_instant(first.key())
            && step.watermark_after > instant
            && (instant < self.closed || emitter.output.bytes() < Collector::ENOUGH_BYTES)
        {
            let (window, buffer) = first.remove_entry();
            (self.closed, self.held.1) = (instant + 1, self.held.1 - buffer.rows.len());
            self.fire(&window, buffer, &mut emitter)?;
        }
        while let Some(first) = self.batches.first_entry().filter(|first| first.key().0 < self.closed) {
            let ((_, serial), (kept, _)) = first.remove_entry();
            self.held.0 -= kept.at_hand().map_or(0, Batch::bytes);
            self.gone.extend((serial <= self.saved).then_some(serial));
        }
        Ok(self.keep_budget()?)
    }
}

fn last_instant(window: &Window) -> Millis {
    window.max_timestamp().clamp(time::MIN, time::END - 2)
}

impl Operator for SinglePaneGroup {
    fn process<'a>(&'a mut self, step: &'a mut Step) -> BoxFuture<'a, Result<(), JobError>> {
        async { self.add_and_fire(step) }.boxed()
    }

    fn pending(&self) -> Pending {
        let Some((window, _)) = self.buffers.first_key_value() else { return Pending::NOTHING };
        let hold = last_instant(window);
        Pending { hold, wake_at: Clocks { watermark: hold + 1, ..Clocks::NEVER }, side_revision: None }
    }

    fn snapshot(&mut self, scope: Scope, changes: &mut Changes) -> Result<(), DiskError> {
        if scope == Scope::Everything {
            (self.saved, self.gone) = (0, Vec::new());
        }
        let name = |serial| Tag::Batch.then(move |out| put_index(out, serial));
        changes.put(Tag::Closed.then(|_| {}), |out| put_timestamp(out, self.closed));
        self.gone.drain(..).for_each(|serial| changes.remove(name(serial)));
        let saved = std::mem::replace(&mut self.saved, self.serial);
        for (&(_, serial), (kept, closed)) in self.batches.iter().filter(|((_, serial), _)| *serial > saved) {
            let batch = kept.read()?;
            changes.put(name(serial), |out| {
                put_timestamp(out, *closed);
                batch.save(out);
            });
        }
        Ok(())
    }

    fn restore(&mut self, records: &Records, groups: &KeyGroups) -> Result<(), LoadError> {
        for (name, value) in records.iter() {
            let value = &mut Reader::new(value);
            match Tag::of(name)?.0 {
                Tag::Closed => self.closed_in_checkpoint = value.timestamp()?,
                Tag::Batch => {
                    let closed = value.timestamp()?.max(self.closed_in_checkpoint);
                    let Some(batch) = Batch::load(value, |key| groups.has(key))? else { continue };
                    if self.group.assign.is_none() {
                        batch
                            .runs()
                            .try_for_each(|run| self.task.input.window.skip_list(&mut Reader::new(run.windows)))?;
                    }
                    self.add(&batch, closed);
                }
                _ => return Err(UNEXPECTED.into()),
            }
        }
        Ok(self.keep_budget()?)
    }
}
