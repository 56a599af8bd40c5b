//! Grouping for windows that fire exactly once.
//!
//! Arriving elements stay in their batches, and each window only lists its rows. Keys are hashed once, when the
//! window fires, and a counting sort brings their rows together.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sponge_coders::time::{self, Millis};
use sponge_coders::{Batch, DecodeError, Pane, Reader, Window, WindowCodec, put_timestamp};
use sponge_plan::Group;
use sponge_store::{Changes, Records};
use sponge_windows::{Merging, OutputTime};

use super::emit::{Emitter, Heading};
use crate::JobError;
use crate::outbox::Outbox;
use crate::saved::{Groups, Tag, UNEXPECTED, put_index};
use crate::step::{Operator, Outlook, Step, bytes_of, compute};

/// With all of its input at hand, a bounded group needs one pane whatever its trigger.
pub(super) fn applies(group: &Group, bounded: bool) -> bool {
    let strategy = &group.strategy;
    if bounded {
        return strategy.merging != Merging::Custom;
    }
    strategy.fires_once() && group.compact.is_none()
}

/// The rows of one window, or those of all sessions.
#[derive(Default)]
struct Pile {
    batches: Vec<Batch>,
    /// The serial number of the last of the batches.
    latest: usize,
    rows: Vec<(u32, u32)>,
    /// For sessions, the start and end of each row's own window.
    spans: Vec<(Millis, Millis)>,
    bytes: usize,
}

pub(super) struct Sealed {
    group: Arc<Group>,
    codec: WindowCodec,
    piles: BTreeMap<Window, Pile>,
    serial: usize,
    /// Every batch in a pile, by the last instant of its last window and its serial number. With each is the time
    /// before which windows had closed when it came. A checkpoint holds these, and not the piles.
    batches: BTreeMap<(Millis, usize), (Batch, Millis)>,
    /// Every window whose last instant is before this has fired.
    closed: Millis,
    /// The last serial number in a checkpoint, and those up to it that have gone since.
    saved: usize,
    gone: Vec<usize>,
}

impl Sealed {
    pub fn new(group: Arc<Group>, codec: WindowCodec) -> Self {
        let (piles, serial, batches, saved, gone) = Default::default();
        Self { group, codec, piles, serial, batches, closed: time::MIN, saved, gone }
    }

    /// Leaves out the windows that have `closed`, and returns the number of elements in those.
    fn add(&mut self, batch: &Batch, closed: Millis) -> u64 {
        self.serial += 1;
        let (sessions, mut dropped) = (self.group.strategy.merging == Merging::Sessions, 0);
        let (row_bytes, mut last) = (batch.bytes() / batch.len(), None);
        let mut file = |window: Window, rows: std::ops::Range<usize>| {
            if closed > last_instant(&window) {
                dropped += rows.len() as u64;
                return;
            }
            let label = if sessions { Window::Global } else { window.clone() };
            last = last.max(Some(last_instant(&label)));
            let pile = self.piles.entry(label).or_default();
            if std::mem::replace(&mut pile.latest, self.serial) != self.serial {
                pile.batches.push(batch.clone());
            }
            if sessions && let Window::Interval { start, end } = window {
                pile.spans.extend(rows.clone().map(|_| (start, end)));
            }
            pile.bytes += row_bytes * rows.len();
            let index = pile.batches.len() as u32 - 1;
            pile.rows.extend(rows.map(|row| (index, row as u32)));
        };
        match self.group.assign {
            Some(window_fn) => {
                (0..batch.len())
                    .for_each(|row| window_fn.assign(batch.timestamp(row), |window| file(window, row..row + 1)));
            }
            None => {
                batch.runs().for_each(|run| self.codec.for_each(run.windows, |window| file(window, run.rows.clone())))
            }
        }
        self.batches.extend(last.map(|last| ((last, self.serial), (batch.clone(), closed))));
        dropped
    }

    fn process(&mut self, step: &mut Step) -> Result<(), JobError> {
        let input = std::mem::take(&mut step.input);
        let closed = if step.task.bounded { time::MIN } else { step.clocks.watermark };
        step.late += compute(bytes_of(&input), || input.iter().map(|item| self.add(&item.batch, closed)).sum::<u64>());

        let mut emitter = Emitter::new(&step.task, &mut step.outbox, self.group.paged);
        // Windows that end together fire together, so that one time says which have.
        while let Some(first) = self.piles.first_entry()
            && let instant = last_instant(first.key())
            && step.watermark_after > instant
            && (instant < self.closed || emitter.outbox.bytes() < Outbox::ENOUGH_BYTES)
        {
            let (window, pile) = first.remove_entry();
            self.closed = instant + 1;
            compute(pile.bytes, || pile.fire(&window, self.group.strategy.output_time, &mut emitter))?;
        }
        while let Some(first) = self.batches.first_entry().filter(|first| first.key().0 < self.closed) {
            let ((_, serial), _) = first.remove_entry();
            self.gone.extend((serial <= self.saved).then_some(serial));
        }
        Ok(())
    }
}

fn last_instant(window: &Window) -> Millis {
    window.max_timestamp().clamp(time::MIN, time::END - 2)
}

impl Pile {
    #[inline]
    fn at(&self, position: u32) -> (&Batch, usize) {
        let (batch, row) = self.rows[position as usize];
        (&self.batches[batch as usize], row as usize)
    }

    /// The positions of the rows with equal keys side by side, in order of arrival, and where each key's end.
    fn by_key(&self) -> (Vec<u32>, Vec<u32>) {
        let mut numbers = foldhash::HashMap::<&[u8], u32>::default();
        let mut cursors = Vec::new();
        let number = |&(batch, row): &(u32, u32)| {
            let number = *numbers.entry(self.batches[batch as usize].key(row as usize)).or_insert_with(|| {
                cursors.push(0u32);
                cursors.len() as u32 - 1
            });
            cursors[number as usize] += 1;
            number
        };
        let key_of_row: Vec<_> = self.rows.iter().map(number).collect();
        cursors.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        let mut order = vec![0; self.rows.len()];
        for (position, key) in key_of_row.into_iter().enumerate() {
            order[cursors[key as usize] as usize] = position as u32;
            cursors[key as usize] += 1;
        }
        (order, cursors)
    }

    fn fire(&self, window: &Window, output_time: OutputTime, emitter: &mut Emitter<'_>) -> Result<(), JobError> {
        let (mut order, ends) = self.by_key();
        let mut from = 0;
        for to in ends {
            let mut rows = &mut order[std::mem::replace(&mut from, to) as usize..to as usize];
            if self.spans.is_empty() {
                self.emit(rows, window, output_time, emitter)?;
                continue;
            }
            rows.sort_by_key(|&row| self.spans[row as usize].0);
            while let Some(&first) = rows.first() {
                let (start, mut end) = self.spans[first as usize];
                let mut count = 1;
                while let Some(next) = rows.get(count).map(|&row| self.spans[row as usize]).filter(|next| next.0 < end)
                {
                    (end, count) = (end.max(next.1), count + 1);
                }
                self.emit(&rows[..count], &Window::Interval { start, end }, output_time, emitter)?;
                rows = &mut rows[count..];
            }
        }
        Ok(())
    }

    #[inline]
    fn emit(
        &self,
        rows: &[u32],
        window: &Window,
        output_time: OutputTime,
        emitter: &mut Emitter<'_>,
    ) -> Result<(), JobError> {
        let each = || rows.iter().map(|&position| self.at(position));
        let combined = match output_time {
            OutputTime::EndOfWindow => None,
            _ => each().map(|(batch, row)| batch.timestamp(row)).reduce(|a, b| output_time.combine(a, b)),
        };
        let (batch, row) = self.at(rows[0]);
        let heading = Heading {
            key: batch.key(row),
            window,
            pane: Pane::ONLY,
            timestamp: combined.unwrap_or(time::END).min(window.max_timestamp()),
            count: rows.len(),
            bytes: each().map(|(batch, row)| batch.value(row).len()).sum(),
        };
        emitter.emit(heading, |out| each().for_each(|(batch, row)| out.extend_from_slice(batch.value(row))))
    }
}

impl Operator for Sealed {
    fn step<'a>(&'a mut self, step: &'a mut Step) -> BoxFuture<'a, Result<(), JobError>> {
        async { self.process(step) }.boxed()
    }

    fn outlook(&self) -> Outlook {
        let Some((window, _)) = self.piles.first_key_value() else { return Outlook::IDLE };
        let hold = last_instant(window);
        Outlook { hold, wake_at: [hold + 1, time::END, time::END], waits_for_sides: None }
    }

    fn save(&mut self, changes: &mut Changes) {
        let name = |serial| Tag::Batch.then(move |out| put_index(out, serial));
        changes.put(Tag::Closed.then(|_| {}), |out| put_timestamp(out, self.closed));
        self.gone.drain(..).for_each(|serial| changes.remove(name(serial)));
        let saved = std::mem::replace(&mut self.saved, self.serial);
        for (&(_, serial), (batch, closed)) in self.batches.iter().filter(|((_, serial), _)| *serial > saved) {
            changes.put(name(serial), |out| {
                put_timestamp(out, *closed);
                batch.save(out);
            });
        }
    }

    fn load(&mut self, records: &Records, groups: &Groups) -> Result<(), DecodeError> {
        let mut closed = time::MIN;
        for (name, value) in records.iter() {
            let value = &mut Reader::new(value);
            match Tag::of(name)?.0 {
                Tag::Closed => closed = value.timestamp()?,
                Tag::Batch => {
                    let closed = value.timestamp()?.max(closed);
                    Batch::load(value, |key| groups.has(key))?.inspect(|batch| _ = self.add(batch, closed));
                }
                _ => return Err(UNEXPECTED),
            }
        }
        Ok(())
    }
}
