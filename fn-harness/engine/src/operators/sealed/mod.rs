//! Grouping for windows that fire exactly once.
//!
//! Arriving elements stay in their batches, and each window only lists its rows. Keys are hashed once, when the
//! window fires, and a counting sort brings their rows together.

mod pile;
mod runs;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sponge_coders::time::{self, Millis};
use sponge_coders::{Batch, Reader, Window, WindowCodec, put_timestamp};
use sponge_plan::Group;
use sponge_store::{Changes, Records};
use sponge_windows::Merging;

use self::pile::Pile;
use self::runs::{Entry, Run};
use super::dropped::Elements;
use super::emit::Emitter;
use crate::JobError;
use crate::memory::{Charge, DiskError, Kept, Space};
use crate::outbox::Outbox;
use crate::saved::{Groups, LoadError, Tag, UNEXPECTED, put_index};
use crate::step::{Operator, Outlook, Step, bytes_of, compute};

/// What a row takes in a pile, with the room to sort it.
const ROW_BYTES: usize = 48;

/// With all of its input at hand, a bounded group needs one pane whatever its trigger.
pub(super) fn applies(group: &Group, bounded: bool) -> bool {
    let strategy = &group.strategy;
    if bounded {
        return strategy.merging != Merging::Custom;
    }
    strategy.fires_once() && group.compact.is_none()
}

pub(super) struct Sealed {
    group: Arc<Group>,
    codec: WindowCodec,
    elements: Elements,
    piles: BTreeMap<Window, Pile>,
    serial: usize,
    /// Every batch in a pile, by the last instant of its last window and its serial number. With each is the time
    /// before which windows had closed when it came. A checkpoint holds these, and not the piles.
    batches: BTreeMap<(Millis, usize), (Kept, Millis)>,
    /// Every window whose last instant is before this has fired.
    closed: Millis,
    /// The same for the lane whose records are being taken in.
    closed_in_checkpoint: Millis,
    /// The last serial number in a checkpoint, and those up to it that have gone since.
    saved: usize,
    gone: Vec<usize>,
    space: Arc<Space>,
    /// The bytes of the batches that are in memory, and the rows that piles list.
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

impl Sealed {
    pub fn new(group: Arc<Group>, codec: WindowCodec, elements: Elements, space: Arc<Space>) -> Self {
        let (piles, serial, batches, saved, gone, held) = Default::default();
        let (closed, closed_in_checkpoint, charge) = (time::MIN, time::MIN, space.charge(0));
        Self {
            group,
            codec,
            elements,
            piles,
            serial,
            batches,
            closed,
            closed_in_checkpoint,
            saved,
            gone,
            space,
            held,
            charge,
        }
    }

    fn has_sessions(&self) -> bool {
        self.group.strategy.merging == Merging::Sessions
    }

    /// Leaves out the windows that have `closed`, and returns the number of rows in those.
    fn add(&mut self, batch: &Batch, closed: Millis) -> u64 {
        self.serial += 1;
        let (sessions, mut dropped) = (self.has_sessions(), 0);
        let (row_bytes, mut last) = (batch.bytes() / batch.len(), None);
        windows_of(&self.group, self.codec, batch, |window, rows| {
            if closed > last_instant(&window) {
                dropped += self.elements.rows(batch, rows);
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
            self.held.1 += rows.len();
            let index = pile.batches.len() as u32 - 1;
            pile.rows.extend(rows.map(|row| (index, row as u32)));
        });
        if let Some(last) = last {
            self.held.0 += batch.bytes();
            self.batches.insert((last, self.serial), (Kept::in_memory(batch.clone(), &self.space), closed));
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
        self.piles
            .values_mut()
            .for_each(|pile| *pile = Pile { runs: std::mem::take(&mut pile.runs), ..Pile::default() });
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
            windows_of(&self.group, self.codec, batch, |window, rows| match window {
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
            labels.into_iter().for_each(|label| self.piles.entry(label).or_default().runs.push(run.clone()));
        }
        Ok(())
    }

    fn fire(&self, window: &Window, mut pile: Pile, emitter: &mut Emitter<'_>) -> Result<(), JobError> {
        let output_time = self.group.strategy.output_time;
        if pile.runs.is_empty() {
            return compute(pile.bytes, || pile.fire(window, output_time, emitter));
        }
        compute(usize::MAX, || {
            let entry = |(index, at): (usize, &_)| Entry::new(&pile.batches, *at, pile.spans.get(index).copied());
            let entries = pile.rows.iter().enumerate().map(entry).collect();
            pile.runs.push(Arc::new(Run::write(&pile.batches, entries, &self.space)?));
            runs::fire(&pile.runs, Some(window).filter(|_| !self.has_sessions()), output_time, emitter)
        })
    }

    fn process(&mut self, step: &mut Step) -> Result<(), JobError> {
        let input = std::mem::take(&mut step.input);
        let closed = if step.task.bounded { time::MIN } else { step.clocks.watermark };
        step.counts.dropped +=
            compute(bytes_of(&input), || input.iter().map(|item| self.add(&item.batch, closed)).sum::<u64>());
        drop(input);

        let mut emitter = Emitter::new(&step.task, &mut step.outbox, &self.group);
        // Windows that end together fire together, so that one time says which have.
        while let Some(first) = self.piles.first_entry()
            && let instant = last_instant(first.key())
            && step.watermark_after > instant
            && (instant < self.closed || emitter.outbox.bytes() < Outbox::ENOUGH_BYTES)
        {
            let (window, pile) = first.remove_entry();
            (self.closed, self.held.1) = (instant + 1, self.held.1 - pile.rows.len());
            self.fire(&window, pile, &mut emitter)?;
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

impl Operator for Sealed {
    fn step<'a>(&'a mut self, step: &'a mut Step) -> BoxFuture<'a, Result<(), JobError>> {
        async { self.process(step) }.boxed()
    }

    fn outlook(&self) -> Outlook {
        let Some((window, _)) = self.piles.first_key_value() else { return Outlook::IDLE };
        let hold = last_instant(window);
        Outlook { hold, wake_at: [hold + 1, time::END, time::END], waits_for_sides: None }
    }

    fn save(&mut self, changes: &mut Changes) -> Result<(), DiskError> {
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

    fn unsave(&mut self) {
        (self.saved, self.gone) = (0, Vec::new());
    }

    fn load(&mut self, records: &Records, groups: &Groups) -> Result<(), LoadError> {
        for (name, value) in records.iter() {
            let value = &mut Reader::new(value);
            match Tag::of(name)?.0 {
                Tag::Closed => self.closed_in_checkpoint = value.timestamp()?,
                Tag::Batch => {
                    let closed = value.timestamp()?.max(self.closed_in_checkpoint);
                    let Some(batch) = Batch::load(value, |key| groups.has(key))? else { continue };
                    if self.group.assign.is_none() {
                        batch.runs().try_for_each(|run| self.codec.skip_list(&mut Reader::new(run.windows)))?;
                    }
                    self.add(&batch, closed);
                }
                _ => return Err(UNEXPECTED.into()),
            }
        }
        Ok(self.keep_budget()?)
    }
}
