//! Grouping for windows that fire exactly once.
//!
//! Arriving elements stay in their batches, and each window only lists its rows. Keys are hashed once, when the
//! window fires, and a counting sort brings their rows together.

mod buffer;
mod buffered;
mod spilled;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sponge_coders::time::Millis;
use sponge_coders::{Batch, Reader, Window, WindowCodec, time};
use sponge_operator::{Collector, Item, JobError, Operator, Pending, Step};
use sponge_plan::Group;
use sponge_state::{Charge, Key, Space, StateError, StoredBatch, Tag, Transaction, blocking, compute};
use sponge_windows::{Clocks, Merging};

use self::buffer::WindowBuffer;
use super::emit::Emitter;
use crate::context::TaskContext;

pub(crate) use self::buffered::BufferedBatches;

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
    /// before which windows had closed when it came. These are written back, and not the buffers.
    batches: BTreeMap<(Millis, usize), (StoredBatch, Millis)>,
    /// Every window whose last instant is before this has fired.
    closed: Millis,
    buffered: BufferedBatches,
    /// The last serial number that has a record, and the last whose record is inherited.
    written: usize,
    inherited: usize,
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
        let (buffers, serial, batches, written, inherited, held) = Default::default();
        let (closed, buffered, charge) = (time::MIN, BufferedBatches::new(), space.charge(0));
        Self { task, group, buffers, serial, batches, closed, buffered, written, inherited, space, held, charge }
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

    fn keep_budget(&mut self, state: &mut Transaction) -> Result<(), StateError> {
        self.charge.set(self.held.1 * ROW_BYTES);
        if self.space.wants_back(self.held.0 + self.held.1 * ROW_BYTES) { self.spill(state) } else { Ok(()) }
    }

    /// Moves every row to disk.
    fn spill(&mut self, state: &mut Transaction) -> Result<(), StateError> {
        let mut buffers = Vec::from_iter(&self.buffers);
        buffers.sort_by_cached_key(|(label, _)| spilled::records_of(label));
        self.write_out(state, &buffers)?;
        for buffer in self.buffers.values_mut() {
            *buffer = WindowBuffer { has_spilled: true, ..WindowBuffer::default() };
        }
        self.buffered.clear(state);
        self.batches.clear();
        self.held = (0, 0);
        self.charge.set(0);
        Ok(())
    }

    fn write_out(&self, state: &mut Transaction, buffers: &[(&Window, &WindowBuffer)]) -> Result<(), StateError> {
        let (serial, output_time) = (state.next_serial(), self.group.strategy.output_time);
        state.merge_rarely();
        state.put_sorted(|writer| {
            buffers.iter().try_for_each(|(label, buffer)| spilled::write(label, buffer, output_time, serial, writer))
        })
    }

    fn fire(
        &self,
        state: &mut Transaction,
        label: &Window,
        buffer: WindowBuffer,
        emitter: &mut Emitter<'_>,
    ) -> Result<(), JobError> {
        let output_time = self.group.strategy.output_time;
        if !buffer.has_spilled {
            return compute(buffer.bytes, || buffer.fire(label, output_time, emitter));
        }
        self.write_out(state, &[(label, &buffer)])?;
        drop(buffer);
        blocking(|| spilled::fire(state, label, self.has_sessions(), output_time, emitter))?;
        let mut fired = spilled::records_of(label).range();
        // A file with several windows goes only if one range covers them all.
        if self.buffers.first_key_value().is_none_or(|(next, _)| last_instant(next) > last_instant(label)) {
            fired.start = Key::new(Tag::Grouped).to_vec();
        }
        state.clear(&fired);
        Ok(())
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
            self.fire(&mut step.state, &window, buffer, &mut emitter)?;
        }
        while let Some(first) = self.batches.first_entry().filter(|first| first.key().0 < self.closed) {
            self.held.0 -= first.remove().0.bytes();
        }
        Ok(self.keep_budget(&mut step.state)?)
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

    fn open(&mut self, state: &mut Transaction) -> Result<(), StateError> {
        for label in spilled::labels(state)? {
            self.buffers.entry(label).or_default().has_spilled = true;
        }
        let inherited = state.clone();
        for share in self.buffered.inherit(state)? {
            share.read(&inherited, |batch, closed| {
                if self.group.assign.is_none() {
                    batch.runs().try_for_each(|run| self.task.input.window.skip_list(&mut Reader::new(run.windows)))?;
                }
                self.add(&batch, closed);
                self.keep_budget(state)
            })?;
        }
        // Unless it has spilled meanwhile, which removes their records.
        if self.buffered.has_inherited() {
            (self.written, self.inherited) = (self.serial, self.serial);
        }
        self.write_back(state)
    }

    fn write_back(&mut self, state: &mut Transaction) -> Result<(), StateError> {
        state.merge_rarely();
        if self.batches.is_empty() {
            self.buffered.clear(state);
            return Ok(());
        }
        if self.batches.keys().all(|(_, serial)| *serial > self.inherited) {
            self.buffered.drop_inherited();
        }
        let written = std::mem::replace(&mut self.written, self.serial);
        for (&(last, _), (kept, closed)) in self.batches.iter().filter(|((_, serial), _)| *serial > written) {
            self.buffered.put(state, last, &kept.read()?, *closed)?;
        }
        self.buffered.settle(state, self.closed)
    }
}
