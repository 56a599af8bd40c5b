//! The cells that a triggered group has moved out of its cache, with indexes that list them by when they are due.
//!
//! All cells of a key are one record, which comes back whole. But a *wide* key, with very many windows, has a record for
//! each, and may have some in the cache and some here. Its windows then need not fire in the order of their ends.

use std::collections::HashMap;
use std::sync::Arc;

use sponge_coders::time::{self, Millis};
use sponge_coders::{DecodeError, Reader, Window, put_prefixed, put_varint};
use sponge_windows::{Clocks, Grouper, Merging, Schedule};

use super::of_key;
use crate::backend::{Record, Slice, Transaction};
use crate::error::StateError;
use crate::key_groups::Owner;
use crate::keys::{Key, KeyReader, Tag};
use crate::time_index::TimeIndex;

/// A key with more windows than this is wide.
pub(super) const MOST_WINDOWS: usize = 256;
/// The most records that come back at a time to fire.
const DUE_AT_A_TIME: usize = 1024;
/// A record that is no larger has a copy in the index of watermarks, so that firing it takes no lookup.
const COPIED_BYTES: usize = 128;
/// The number of the index of holds. Those before it are the clocks'.
const HOLDS: usize = 3;

/// The cells that one record has: those of a key, or else the one in a window of it.
#[derive(Clone, Copy)]
struct Unit<'a> {
    key: &'a [u8],
    window: Option<&'a Window>,
}

impl Unit<'_> {
    fn name(self) -> (Key, Owner) {
        let Some(window) = self.window else { return of_key(Tag::EvictedKey, self.key) };
        let (name, owner) = of_key(Tag::EvictedCell, self.key);
        (name.window(window), owner)
    }

    fn is_in(self, cache: &Grouper) -> bool {
        self.window.map_or_else(|| cache.has_key(self.key), |window| cache.values(self.key, window).is_some())
    }
}

pub(super) struct Evicted {
    merging: Merging,
    indexes: [TimeIndex; HOLDS + 1],
    /// The wide keys, each with the number of its records.
    wide: HashMap<Arc<[u8]>, usize>,
}

impl Evicted {
    pub fn new(merging: Merging) -> Self {
        let indexes = std::array::from_fn(|number| TimeIndex::new(Tag::CellIndex, number as u8));
        Self { merging, indexes, wide: HashMap::new() }
    }

    /// Finds out what `state` has.
    pub fn open(&mut self, state: &Transaction) -> Result<(), StateError> {
        let mut scan = state.scan(Key::new(Tag::WideKey).range())?;
        while let Some(record) = scan.next_record()? {
            let mut name = KeyReader::new(&record.key);
            let (_, key) = (name.owner()?, name.bytes()?);
            self.wide.insert(key.into(), Reader::new(&record.value).length()?);
        }
        self.refresh(state)
    }

    /// Brings its earliest times up to date, after records have gone.
    pub fn refresh(&mut self, state: &Transaction) -> Result<(), StateError> {
        self.indexes.iter_mut().try_for_each(|index| index.refresh(state))
    }

    /// Each record is due at some time, if only when its windows expire.
    pub fn is_empty(&self) -> bool {
        self.indexes.iter().all(|index| index.earliest() == time::END)
    }

    /// Where its cells hold the output watermark.
    pub fn hold(&self) -> Millis {
        let first_due = Some(self.indexes[0].earliest()).filter(|at| *at != time::END);
        self.indexes[HOLDS].earliest().min(first_due.map_or(time::END, |at| at.saturating_sub(1)))
    }

    /// The times from which a cell is due.
    pub fn wake_at(&self) -> Clocks {
        let [watermark, processing, synchronized, _] = self.indexes.each_ref().map(TimeIndex::earliest);
        Clocks { watermark, processing, synchronized }
    }

    /// Moves all cells of `cache` here.
    pub fn take_all(&mut self, cache: &mut Grouper, state: &mut Transaction) -> Result<(), StateError> {
        let mut records = Vec::new();
        for key in cache.keys() {
            let windows = Vec::from_iter(cache.windows(key).map(|(window, _)| window));
            // An SDK that merges windows is given all of a key's at once.
            let is_wide = self.merging != Merging::Custom && windows.len() > MOST_WINDOWS;
            if is_wide || self.wide.contains_key(key) {
                for &window in &windows {
                    self.write(cache, Unit { key, window: Some(window) }, &[window], &mut records)?;
                }
                self.set_records_of(state, key, self.records_of(key) + windows.len())?;
            } else {
                self.write(cache, Unit { key, window: None }, &windows, &mut records)?;
            }
        }
        cache.clear();
        state.put_all_new(records)
    }

    /// Adds the record of `unit`, which has these `windows`, and its entries in the indexes.
    fn write(
        &mut self,
        cache: &Grouper,
        unit: Unit<'_>,
        windows: &[&Window],
        records: &mut Vec<Record>,
    ) -> Result<(), StateError> {
        let (mut cells, mut cell) = (Vec::new(), Vec::new());
        for window in windows {
            cell.clear();
            cache.save(unit.key, window, &mut cell);
            window.save(&mut cells);
            put_prefixed(&mut cells, &cell);
        }
        let ((name, owner), value) = (unit.name(), Slice::from(&cells[..]));
        for (index, entry) in self.entries(cache, unit) {
            self.indexes[index].on_added(&entry)?;
            let copy = if index == 0 && value.len() <= COPIED_BYTES { value.clone() } else { Slice::empty() };
            records.push(Record { key: entry[..].into(), owner, value: copy });
        }
        records.push(Record { key: name[..].into(), owner, value });
        Ok(())
    }

    /// The indexes that list a unit that is in the `cache` now, each with its entry there.
    fn entries(&self, cache: &Grouper, unit: Unit<'_>) -> Vec<(usize, Key)> {
        let Schedule { wake_at: [watermark, processing, synchronized], hold } =
            cache.schedule_of(unit.key, unit.window);
        let hold = if hold < watermark.saturating_sub(1) { hold } else { time::END };
        let times = [watermark, processing, synchronized, hold].into_iter().enumerate();
        let entry = |(index, time): (usize, Millis)| {
            let of_key = self.indexes[index].key(time).owner(Owner::of(unit.key)).bytes(unit.key);
            (index, unit.window.into_iter().fold(of_key, Key::window))
        };
        times.filter(|(_, time)| *time != time::END).map(entry).collect()
    }

    fn records_of(&self, wide_key: &[u8]) -> usize {
        self.wide.get(wide_key).copied().unwrap_or(0)
    }

    fn set_records_of(&mut self, state: &mut Transaction, wide_key: &[u8], count: usize) -> Result<(), StateError> {
        let ((name, owner), mut value) = (of_key(Tag::WideKey, wide_key), Vec::new());
        if count == 0 {
            self.wide.remove(wide_key);
            return state.remove(&name, owner);
        }
        self.wide.insert(wide_key.into(), count);
        put_varint(&mut value, count as i64);
        state.put(&name, owner, &value)
    }

    /// Brings back a key that is not wide.
    pub fn fetch_key(&mut self, cache: &mut Grouper, state: &mut Transaction, key: &[u8]) -> Result<(), StateError> {
        if self.is_empty() { Ok(()) } else { self.fetch(cache, state, Unit { key, window: None }) }
    }

    /// Of a wide key, brings back the cells that an element in `window` goes to or merges.
    #[inline]
    pub fn fetch_window(
        &mut self,
        cache: &mut Grouper,
        state: &mut Transaction,
        key: &[u8],
        window: &Window,
    ) -> Result<(), StateError> {
        if self.wide.is_empty() || !self.wide.contains_key(key) {
            return Ok(());
        }
        let windows = match (self.merging, window) {
            (Merging::Sessions, &Window::Interval { start, end }) => sessions_within(state, key, start, end)?,
            _ => vec![window.clone()],
        };
        windows.iter().try_for_each(|window| self.fetch(cache, state, Unit { key, window: Some(window) }))
    }

    /// Brings back some of the records that are due. Returns whether there were any.
    pub fn fetch_due(
        &mut self,
        cache: &mut Grouper,
        state: &mut Transaction,
        clocks: &Clocks,
    ) -> Result<bool, StateError> {
        let mut due = Vec::new();
        for (index, now) in self.indexes.iter_mut().zip([clocks.watermark, clocks.processing, clocks.synchronized]) {
            if index.earliest() <= now.min(time::END - 1) {
                let entries = index.scan(state, now.saturating_add(1))?.take(DUE_AT_A_TIME - due.len())?;
                entries.last().inspect(|last| index.prepare_removal(state, entries.len(), &last.key));
                due.extend(entries);
            }
        }
        for entry in &due {
            let (_, mut name) = TimeIndex::read_key(&entry.key)?;
            let (_, key) = (name.owner()?, name.bytes()?);
            let window = (!name.rest().is_empty()).then(|| name.window()).transpose()?;
            let unit = Unit { key, window: window.as_ref() };
            if entry.value.is_empty() || unit.is_in(cache) {
                self.fetch(cache, state, unit)?;
            } else {
                self.bring_back(cache, state, unit, &entry.value)?;
            }
            if !unit.is_in(cache) {
                return Err(DecodeError::Invalid("index of windows").into());
            }
        }
        self.refresh(state)?;
        Ok(!due.is_empty())
    }

    fn fetch(&mut self, cache: &mut Grouper, state: &mut Transaction, unit: Unit<'_>) -> Result<(), StateError> {
        if unit.is_in(cache) {
            return Ok(());
        }
        let (name, owner) = unit.name();
        state.get(&name, owner)?.map_or(Ok(()), |record| self.bring_back(cache, state, unit, &record))
    }

    fn bring_back(
        &mut self,
        cache: &mut Grouper,
        state: &mut Transaction,
        unit: Unit<'_>,
        record: &[u8],
    ) -> Result<(), StateError> {
        let ((name, owner), cells) = (unit.name(), &mut Reader::new(record));
        while !cells.is_empty() {
            let window = Window::load(cells)?;
            cache.load(unit.key, window.clone(), cells.prefixed()?)?;
            cache.mark_new(unit.key, &window);
        }
        for (index, entry) in self.entries(cache, unit) {
            self.indexes[index].remove(state, &entry, owner)?;
        }
        if unit.window.is_some() {
            self.set_records_of(state, unit.key, self.records_of(unit.key).saturating_sub(1))?;
        }
        state.remove(&name, owner)
    }
}

/// The evicted sessions of a wide key that overlap the time from `start` to `end`. Their records are in their order.
fn sessions_within(state: &Transaction, key: &[u8], start: Millis, end: Millis) -> Result<Vec<Window>, StateError> {
    let (all, _) = of_key(Tag::EvictedCell, key);
    let least_end = start.saturating_add(1);
    let first = all.clone().window(&Window::Interval { start: least_end, end: least_end });
    let (mut scan, mut sessions) = (state.scan(first.to_vec()..all.range().end)?, Vec::new());
    while let Some(record) = scan.next_record()? {
        match Window::load(&mut Reader::new(&record.value))? {
            session @ Window::Interval { start, .. } if start < end => sessions.push(session),
            _ => break,
        }
    }
    Ok(sessions)
}
