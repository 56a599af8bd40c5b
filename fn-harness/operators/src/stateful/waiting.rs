//! Elements that wait for the watermark, to be processed in an order that does not depend on how they arrived.
//!
//! That order is by time, and then by their bytes. A timer comes after the elements of its own instant.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use sponge_coders::time::Millis;
use sponge_coders::{Batch, DecodeError, Reader, Timer, put_timestamp, time};
use sponge_state::{KeyGroups, MAX_PASSED, Tag, Timers};
use sponge_store::Changes;
use sponge_windows::Dirty;

/// About what a row takes in memory, besides its key and its value.
const ROW_BYTES: usize = 64;
/// A bundle takes no more once it has this much, which is looked at after so many rows.
const MOST_BYTES: usize = 32 << 20;
const AT_A_TIME: usize = 256;

/// Each batch is one row.
#[derive(Default)]
struct Instant {
    rows: VecDeque<Batch>,
    is_sorted: bool,
}

impl Instant {
    fn sorted(&mut self) -> &mut VecDeque<Batch> {
        if !std::mem::replace(&mut self.is_sorted, true) {
            self.rows.make_contiguous().sort_unstable_by(|a, b| {
                let by_place = || (a.row(0).windows, a.row(0).pane).cmp(&(b.row(0).windows, b.row(0).pane));
                (a.key(0), a.value(0)).cmp(&(b.key(0), b.value(0))).then_with(by_place)
            });
        }
        &mut self.rows
    }
}

#[derive(Default)]
pub(super) struct Waiting {
    instants: BTreeMap<Millis, Instant>,
    dirty: Dirty<Millis>,
    pub bytes: usize,
}

fn weight(row: &Batch) -> usize {
    ROW_BYTES + row.key(0).len() + row.value(0).len()
}

/// The earliest instant of each key that was met, with the number of rows that were looked at in each instant.
#[derive(Default)]
struct Heads {
    by_key: HashMap<Box<[u8]>, Millis>,
    seen: Vec<(Millis, usize)>,
    /// Every key with a row that is due before this was met.
    frontier: Millis,
}

impl Waiting {
    pub fn add(&mut self, row: Batch) {
        let instant = self.instants.entry(row.timestamp(0)).or_default();
        self.dirty.mark(&row.timestamp(0));
        self.bytes += weight(&row);
        instant.is_sorted = false;
        instant.rows.push_back(row);
    }

    pub fn first(&self) -> Millis {
        self.instants.first_key_value().map_or(time::END, |(at, _)| *at)
    }

    /// Notes that rows which were taken, but still saved, have been processed for good.
    pub fn settle(&mut self, rows: &[Batch]) {
        rows.iter().for_each(|row| self.dirty.mark(&row.timestamp(0)));
    }

    /// Takes those of the first `count` rows of an instant that are `wanted`.
    fn extract(&mut self, at: Millis, count: usize, wanted: impl Fn(&Batch) -> bool, taken: &mut Vec<Batch>) {
        let Some(rows) = self.instants.get_mut(&at).map(Instant::sorted) else { return };
        let (chosen, left): (Vec<_>, Vec<_>) = rows.drain(..count.min(rows.len())).partition(wanted);
        left.into_iter().rev().for_each(|row| rows.push_front(row));
        if rows.is_empty() {
            self.instants.remove(&at);
        }
        self.dirty.mark(&at);
        self.bytes -= chosen.iter().map(weight).sum::<usize>();
        taken.extend(chosen);
    }

    /// The next rows from `before` that time, for a DoFn without timers.
    pub fn take(&mut self, before: Millis, limit: usize) -> Vec<Batch> {
        let (mut taken, had) = (Vec::new(), self.bytes);
        while taken.len() < limit && had - self.bytes < MOST_BYTES && self.first() < before {
            self.extract(self.first(), (limit - taken.len()).min(AT_A_TIME), |_| true, &mut taken);
        }
        taken
    }

    fn heads(&mut self, before: Millis, limit: usize) -> Heads {
        let (mut heads, mut chosen, mut passed) = (Heads { frontier: time::END, ..Heads::default() }, 0, 0);
        for (&at, instant) in self.instants.range_mut(..before) {
            let ((_, seen), mut last) = (heads.seen.push_mut((at, 0)), None);
            for key in instant.sorted().iter().map(|row| row.key(0)) {
                if last.replace(key) != Some(key) && (chosen >= limit || passed > MAX_PASSED + chosen) {
                    heads.frontier = at;
                    return heads;
                }
                match *heads.by_key.entry(key.into()).or_insert(at) == at {
                    true => chosen += 1,
                    false => passed += 1,
                }
                *seen += 1;
            }
        }
        heads
    }

    /// For each key, either the rows of its next instant or its next timer, since either may set a timer that comes
    /// before all else. Rows are due `before` the one time, and timers before the `watermark`.
    pub fn take_with(
        &mut self,
        timers: &mut Timers,
        [before, watermark]: [Millis; 2],
        limit: usize,
    ) -> (Vec<Batch>, Vec<(usize, Timer)>) {
        let Heads { mut by_key, seen, frontier } = self.heads(before, limit);
        let goes_first = |key: &[u8], at| {
            let is_first = by_key.get(key).is_none_or(|&head| at < head);
            if is_first {
                by_key.remove(key);
            }
            is_first
        };
        let ((fired, unseen), mut taken) = (timers.take_next(watermark.min(frontier), limit, goes_first), Vec::new());
        for (at, count) in seen.into_iter().take_while(|(at, _)| *at <= unseen) {
            self.extract(at, count, |row| by_key.get(row.key(0)) == Some(&at), &mut taken);
        }
        (taken, fired)
    }

    /// With the rows that were taken, but are `unsettled`.
    pub fn save<'a>(&mut self, unsettled: impl Iterator<Item = &'a Batch>, changes: &mut Changes) {
        let mut away = BTreeMap::<Millis, Vec<&Batch>>::new();
        unsettled.for_each(|row| away.entry(row.timestamp(0)).or_default().push(row));
        let only_away = away.keys().filter(|at| !self.instants.contains_key(at));
        for at in self.dirty.take(|| self.instants.keys().chain(only_away).copied()) {
            let (name, here) = (Tag::Sorted.then(|out| put_timestamp(out, at)), self.instants.get(&at));
            let rows = here.into_iter().flat_map(|it| &it.rows).chain(away.get(&at).into_iter().flatten().copied());
            match here.is_some() || away.contains_key(&at) {
                true => changes.put(name, |out| rows.for_each(|row| row.save(out))),
                false => changes.remove(name),
            }
        }
    }

    pub fn unsave(&mut self) {
        self.dirty = Dirty::default();
    }

    pub fn load(&mut self, value: &mut Reader<'_>, groups: &KeyGroups) -> Result<(), DecodeError> {
        while !value.is_empty() {
            let Some(rows) = Batch::load(value, |key| groups.has(key))? else { continue };
            (0..rows.len()).for_each(|row| self.add(rows.slice(row..row + 1)));
        }
        Ok(())
    }
}
