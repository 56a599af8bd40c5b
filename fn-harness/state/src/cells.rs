//! The cells of a triggered group: a [`Grouper`] as a cache, and the records behind it.
//!
//! A key is either *cached*, with all of its windows, or *evicted*. The cells of cached keys are written back for a
//! checkpoint, and are all read when the partition opens. When memory is short every key is evicted: it becomes one
//! record, which indexes list by when it is due, and it comes back for an element or when its time has come.

use std::sync::Arc;

use sponge_coders::time::{self, Millis};
use sponge_coders::{DecodeError, Reader, Row, Window, put_prefixed};
use sponge_windows::{Clocks, Grouper, Schedule, Strategy};

use crate::backend::{Record, Slice, Transaction};
use crate::blocking::compute;
use crate::error::StateError;
use crate::key_groups::Owner;
use crate::keys::{Key, KeyReader, Tag};
use crate::memory::{Charge, Space};
use crate::time_index::TimeIndex;

/// About what a cell takes in memory, besides its key and its values.
const CELL_BYTES: usize = 700;
/// This many bytes of values become a page, so that they are written only once.
const PAGE_FROM_BYTES: usize = 4 << 10;
/// With this many they do so at once, so that no record is large.
const FULL_PAGE_BYTES: usize = 256 << 10;
/// The most evicted keys that come back at a time to fire.
const DUE_AT_A_TIME: usize = 1024;
/// A key whose record is no larger has a copy in the index of watermarks, so that firing it takes no lookup.
const COPIED_BYTES: usize = 128;
/// The number of the index of holds. Those before it are the clocks'.
const HOLDS: usize = 3;

/// The open windows of all keys of one partition.
pub struct Cells {
    /// The keys that are not evicted.
    pub cache: Grouper,
    /// Whether values are accumulators. Those are folded before they grow, and never become pages.
    has_accumulators: bool,
    indexes: [TimeIndex; HOLDS + 1],
    charge: Charge,
}

fn of_key(tag: Tag, key: &[u8]) -> (Key, Owner) {
    let owner = Owner::of(key);
    (Key::new(tag).owner(owner).bytes(key), owner)
}

impl Cells {
    /// See [`Grouper::new`].
    pub fn new(strategy: Strategy, compact_at: Option<usize>, space: &Space) -> Self {
        Self {
            cache: Grouper::new(strategy, compact_at),
            has_accumulators: compact_at.is_some(),
            indexes: std::array::from_fn(|number| TimeIndex::new(Tag::CellIndex, number as u8)),
            charge: space.charge(0),
        }
    }

    /// Fills the cache as it was.
    pub fn open(&mut self, state: &mut Transaction) -> Result<(), StateError> {
        self.refresh(state)?;
        let saved = state.clone();
        let mut scan = saved.scan(Key::new(Tag::CachedCell).range())?;
        let mut is_first = true;
        while let Some(record) = scan.next_record()? {
            let mut name = KeyReader::new(&record.key);
            let (_, key, window) = (name.owner()?, name.bytes()?, name.window()?);
            if std::mem::take(&mut is_first) {
                self.cache.track_changes();
            } else if !self.cache.has_key(key) {
                self.keep_budget(state)?;
            }
            self.cache.load(key, window, &record.value)?;
        }
        self.keep_budget(state)
    }

    /// Adds a cell that [`Grouper::save`] has written to what the next [`Self::open`] finds.
    pub fn put_cached(state: &mut Transaction, key: &[u8], window: &Window, cell: &[u8]) -> Result<(), StateError> {
        let (name, owner) = of_key(Tag::CachedCell, key);
        state.put(&name.window(window), owner, cell)
    }

    /// Whether any key is evicted. Each is due at some time, if only when its windows expire.
    pub fn has_evicted(&self) -> bool {
        self.indexes.iter().any(|index| index.earliest() != time::END)
    }

    /// Brings a key into the cache, if it is evicted.
    pub fn fetch(&mut self, state: &mut Transaction, key: &[u8]) -> Result<(), StateError> {
        if !self.has_evicted() || self.cache.has_key(key) {
            return Ok(());
        }
        let (name, owner) = of_key(Tag::EvictedKey, key);
        state.get(&name, owner)?.map_or(Ok(()), |record| self.bring_back(state, key, &record))
    }

    fn bring_back(&mut self, state: &mut Transaction, key: &[u8], record: &[u8]) -> Result<(), StateError> {
        let ((name, owner), cells) = (of_key(Tag::EvictedKey, key), &mut Reader::new(record));
        while !cells.is_empty() {
            let window = Window::load(cells)?;
            self.cache.load(key, window.clone(), cells.prefixed()?)?;
            self.cache.mark_new(key, &window);
        }
        for (index, entry) in self.entries(key) {
            self.indexes[index].remove(state, &entry, owner)?;
        }
        state.remove(&name, owner)
    }

    /// Brings back some of the evicted keys that are due. Returns whether there were any.
    pub fn fetch_due(&mut self, state: &mut Transaction, clocks: &Clocks) -> Result<bool, StateError> {
        let mut due = Vec::new();
        for (index, now) in self.indexes.iter_mut().zip([clocks.watermark, clocks.processing, clocks.synchronized]) {
            if index.earliest() <= now.min(time::END - 1) {
                let entries = index.scan(state, now.saturating_add(1))?.take(DUE_AT_A_TIME - due.len())?;
                entries.last().inspect(|last| index.prepare_removal(state, entries.len(), &last.key));
                due.extend(entries);
            }
        }
        for entry in &due {
            let (_, mut key) = TimeIndex::read_key(&entry.key)?;
            key.owner()?;
            if entry.value.is_empty() || self.cache.has_key(key.rest()) {
                self.fetch(state, key.rest())?;
            } else {
                self.bring_back(state, key.rest(), &entry.value)?;
            }
            if !self.cache.has_key(key.rest()) {
                return Err(DecodeError::Invalid("index of windows").into());
            }
        }
        self.refresh(state)?;
        Ok(!due.is_empty())
    }

    /// The indexes that list a key that is cached now, each with its entry there.
    fn entries(&self, key: &[u8]) -> Vec<(usize, Key)> {
        let Schedule { wake_at: [watermark, processing, synchronized], hold } = self.cache.schedule_of(key);
        let hold = if hold < watermark.saturating_sub(1) { hold } else { time::END };
        let times = [watermark, processing, synchronized, hold].into_iter().enumerate();
        let entry =
            |(index, time): (usize, Millis)| (index, self.indexes[index].key(time).owner(Owner::of(key)).raw(key));
        times.filter(|(_, time)| *time != time::END).map(entry).collect()
    }

    fn refresh(&mut self, state: &Transaction) -> Result<(), StateError> {
        self.indexes.iter_mut().try_for_each(|index| index.refresh(state))
    }

    /// One of the [pages](sponge_windows::Values::pages) of a cell of `key`.
    pub fn read_page(state: &Transaction, key: &[u8], page: u64) -> Result<Slice, StateError> {
        let (name, owner) = of_key(Tag::CellPage, key);
        Ok(state.get(&name.number(page), owner)?.ok_or(DecodeError::Invalid("page of a window"))?)
    }

    /// Ends a step, in which the cache must have fired last.
    pub fn keep_budget(&mut self, state: &mut Transaction) -> Result<(), StateError> {
        for (key, page) in self.cache.take_released_pages() {
            let (name, owner) = of_key(Tag::CellPage, &key);
            state.remove(&name.number(page), owner)?;
        }
        let weight = self.cache.held_bytes() + self.cache.cell_count() * CELL_BYTES;
        self.charge.set(weight);
        if state.space().wants_back(weight) {
            compute(weight, || self.evict(state))?;
            self.charge.set(0);
        }
        self.refresh(state)
    }

    /// Adds the value of `row` to a cell of its key, which must have been [fetched](Self::fetch).
    #[inline]
    pub fn add(
        &mut self,
        state: &mut Transaction,
        row: Row<'_>,
        window: Window,
        clocks: &Clocks,
    ) -> Result<(), StateError> {
        self.cache.add(row.key, window, row.value, row.timestamp, clocks);
        match self.cache.last_added_with(FULL_PAGE_BYTES) {
            Some((key, window)) => self.write_page(state, &key, &window),
            None => Ok(()),
        }
    }

    fn write_page(&mut self, state: &mut Transaction, key: &[u8], window: &Window) -> Result<(), StateError> {
        if self.has_accumulators {
            return Ok(());
        }
        let ((name, owner), page) = (of_key(Tag::CellPage, key), state.next_serial());
        state.put_new(&name.number(page), owner, &self.cache.take_as_page(key, window, page))
    }

    /// Writes a cell, and returns whether there is one.
    fn save(
        &mut self,
        state: &mut Transaction,
        key: &[u8],
        window: &Window,
        out: &mut Vec<u8>,
    ) -> Result<bool, StateError> {
        if self.cache.values(key, window).is_some_and(|it| it.bytes.len() >= PAGE_FROM_BYTES) {
            self.write_page(state, key, window)?;
        }
        Ok(self.cache.save(key, window, out))
    }

    fn evict(&mut self, state: &mut Transaction) -> Result<(), StateError> {
        state.clear(&Key::new(Tag::CachedCell).range());
        let (mut records, mut record, mut cell) = (Vec::new(), Vec::new(), Vec::new());
        for key in Vec::from_iter(self.cache.keys().map(Arc::clone)) {
            record.clear();
            for window in Vec::from_iter(self.cache.windows(&key).map(|(window, _)| window.clone())) {
                cell.clear();
                self.save(state, &key, &window, &mut cell)?;
                window.save(&mut record);
                put_prefixed(&mut record, &cell);
            }
            let (name, owner) = of_key(Tag::EvictedKey, &key);
            let value = Slice::from(&record[..]);
            for (index, entry) in self.entries(&key) {
                self.indexes[index].on_added(&entry)?;
                let copy = if index == 0 && value.len() <= COPIED_BYTES { value.clone() } else { Slice::empty() };
                records.push(Record { key: entry[..].into(), owner, value: copy });
            }
            records.push(Record { key: name[..].into(), owner, value });
        }
        self.cache.clear();
        state.put_all_new(records)
    }

    /// Writes the cached cells that have changed.
    pub fn write_back(&mut self, state: &mut Transaction) -> Result<(), StateError> {
        let mut cell = Vec::new();
        for (key, window) in self.cache.take_changed() {
            cell.clear();
            if self.save(state, &key, &window, &mut cell)? {
                Self::put_cached(state, &key, &window, &cell)?;
            } else {
                let (name, owner) = of_key(Tag::CachedCell, &key);
                state.remove(&name.window(&window), owner)?;
            }
        }
        Ok(())
    }

    /// Where the cells hold the output watermark.
    pub fn hold(&self) -> Millis {
        let first_due = Some(self.indexes[0].earliest()).filter(|at| *at != time::END);
        let of_evicted = self.indexes[HOLDS].earliest().min(first_due.map_or(time::END, |at| at.saturating_sub(1)));
        self.cache.output_watermark(of_evicted)
    }

    /// The times from which a cell is due.
    pub fn wake_at(&self) -> Clocks {
        let (cached, [watermark, processing, synchronized, _]) =
            (self.cache.wake_at(), self.indexes.each_ref().map(TimeIndex::earliest));
        Clocks {
            watermark: cached.watermark.min(watermark),
            processing: cached.processing.min(processing),
            synchronized: cached.synchronized.min(synchronized),
        }
    }
}

#[cfg(test)]
mod tests {
    use sponge_windows::{Merging, Trigger};

    use super::*;
    use crate::backend::{Files, StateHandle};
    use crate::key_groups::KeyGroups;

    /// The panes of seeded sessions, and the hold after each step.
    fn history(seed: u64, files: &Arc<Files>, reopens: bool) -> Vec<String> {
        let early = Some(Box::new(Trigger::Repeat(Box::new(Trigger::Count(3)))));
        let trigger = Trigger::EndOfWindow { early, late: None };
        let strategy =
            Strategy { merging: Merging::Sessions, trigger, accumulating: seed % 2 == 1, ..Strategy::default() };
        let new = || Cells::new(strategy.clone(), None, files.space());
        let (mut rng, handle, mut cells) =
            (fastrand::Rng::with_seed(seed), StateHandle::new(files, KeyGroups::ALL), new());
        let mut history = Vec::new();
        for watermark in (0..120).step_by(10).chain([time::END]) {
            let (mut state, clocks) = (handle.begin().unwrap(), Clocks { watermark, processing: 0, synchronized: 0 });
            if reopens {
                cells = new();
                cells.open(&mut state).unwrap();
            }
            for _ in 0..rng.usize(..12) {
                let (key, start, value) = ([rng.u8(..6)], rng.i64(0..140), vec![1; [1, 5000, 150_000][rng.usize(..3)]]);
                cells.fetch(&mut state, &key).unwrap();
                let row = Row { key: &key, value: &value, timestamp: start, windows: &[], pane: &[] };
                cells.add(&mut state, row, Window::Interval { start, end: start + 25 }, &clocks).unwrap();
            }
            while cells.fetch_due(&mut state, &clocks).unwrap() {}
            let mut panes = Vec::new();
            cells.cache.fire(&clocks, |fired| {
                let pages =
                    fired.values.pages.iter().map(|&page| Cells::read_page(&state, fired.key, page).unwrap().len());
                let bytes = pages.sum::<usize>() + fired.values.bytes.len();
                panes.push(format!("{:?} {:?} {:?} {bytes}", fired.key, fired.window, fired.firing));
                true
            });
            cells.keep_budget(&mut state).unwrap();
            cells.write_back(&mut state).unwrap();
            handle.commit(state);
            panes.sort();
            history.push(format!("{panes:?} {} {:?}", cells.hold(), cells.wake_at()));
        }
        assert!(handle.begin().unwrap().first(vec![0]..vec![255]).unwrap().is_none(), "seed {seed} leaves records");
        history
    }

    #[test]
    fn many_evicted_keys_fire_once_and_leave_no_record() {
        let files = Files::new(Space::temporary(0).unwrap());
        let mut cells = Cells::new(Strategy::default(), None, files.space());
        let (mut state, mut fired) = (Transaction::blank(&files, KeyGroups::ALL), Vec::new());
        let at = |watermark| Clocks { watermark, processing: 0, synchronized: 0 };
        for start in 0..5000_i64 {
            let (key, value) = (&start.to_be_bytes(), &vec![7; start as usize % 200]);
            let row = Row { key, value, timestamp: start, windows: &[], pane: &[] };
            cells.add(&mut state, row, Window::Interval { start, end: start + 1 }, &at(0)).unwrap();
        }
        for clocks in [at(0), at(time::END)] {
            while cells.fetch_due(&mut state, &clocks).unwrap() || cells.cache.is_due(&clocks) {
                cells.cache.fire(&clocks, |pane| {
                    fired.push((pane.window.max_timestamp(), pane.values.bytes.len()));
                    true
                });
            }
            cells.keep_budget(&mut state).unwrap();
            cells.write_back(&mut state).unwrap();
        }
        assert_eq!(fired, Vec::from_iter((0..5000).map(|start| (start, start as usize % 200))));
        assert!(state.first(vec![0]..vec![255]).unwrap().is_none());
    }

    #[test]
    fn eviction_and_reopening_change_no_pane_and_no_hold() {
        let [roomy, short] = [1 << 30, 0].map(|bytes| Files::new(Space::temporary(bytes).unwrap()));
        for seed in 0..12 {
            let expected = history(seed, &roomy, false);
            assert_eq!(history(seed, &roomy, true), expected, "seed {seed}");
            assert_eq!(history(seed, &short, seed % 4 < 2), expected, "seed {seed}");
        }
    }
}
