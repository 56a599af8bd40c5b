//! Grouping for windows that fire exactly once.
//!
//! Arriving elements stay in their batches, and each window only lists its rows. Keys are hashed once, when the
//! window fires, and a counting sort brings their rows together.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sponge_coders::time::{self, Millis};
use sponge_coders::{Batch, Pane, Window};
use sponge_plan::Group;
use sponge_windows::{Merging, OutputTime};

use super::emit::{Emitter, Heading};
use crate::JobError;
use crate::outbox::Outbox;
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
    latest: u64,
    rows: Vec<(u32, u32)>,
    /// For sessions, the start and end of each row's own window.
    spans: Vec<(Millis, Millis)>,
    bytes: usize,
}

pub(super) struct Sealed {
    group: Arc<Group>,
    piles: BTreeMap<Window, Pile>,
    serial: u64,
}

impl Sealed {
    pub fn new(group: Arc<Group>) -> Self {
        Self { group, piles: BTreeMap::new(), serial: 0 }
    }

    /// Returns the number of late elements.
    fn add(&mut self, batch: &Batch, step: &Step) -> u64 {
        self.serial += 1;
        let (sessions, mut dropped) = (self.group.strategy.merging == Merging::Sessions, 0);
        let row_bytes = batch.bytes() / batch.len();
        let mut file = |window: Window, rows: std::ops::Range<usize>| {
            if !step.task.bounded && step.clocks.watermark > window.max_timestamp() {
                dropped += rows.len() as u64;
                return;
            }
            let pile = self.piles.entry(if sessions { Window::Global } else { window.clone() }).or_default();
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
            None => batch
                .runs()
                .for_each(|run| step.task.input.window.for_each(run.windows, |window| file(window, run.rows.clone()))),
        }
        dropped
    }

    fn process(&mut self, step: &mut Step) -> Result<(), JobError> {
        let input = std::mem::take(&mut step.input);
        let dropped = compute(bytes_of(&input), || input.iter().map(|item| self.add(&item.batch, step)).sum());
        step.task.shared.job.metrics.count_late(&step.task.name, dropped);

        let mut emitter = Emitter::new(&step.task, &mut step.outbox, self.group.paged);
        while emitter.outbox.bytes() < Outbox::ENOUGH_BYTES
            && let Some(first) =
                self.piles.first_entry().filter(|first| step.watermark_after > last_instant(first.key()))
        {
            let (window, pile) = first.remove_entry();
            compute(pile.bytes, || pile.fire(&window, self.group.strategy.output_time, &mut emitter))?;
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
}
