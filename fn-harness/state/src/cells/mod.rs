//! The cells of a triggered group: a [`Grouper`] as a cache, and the records behind it.
//!
//! The cells in the cache are written back for a checkpoint, and are all read when the partition opens. When memory is
//! short they are all *evicted*, and each comes back for an element or when its time has come.

mod evicted;
#[cfg(test)]
mod tests;

use sponge_coders::time::Millis;
use sponge_coders::{DecodeError, Row, Window};
use sponge_windows::{Clocks, Grouper, Strategy};

use self::evicted::Evicted;
use crate::backend::{Slice, Transaction};
use crate::blocking::compute;
use crate::error::StateError;
use crate::key_groups::Owner;
use crate::keys::{Key, KeyReader, Tag};
use crate::memory::{Charge, Space};

/// About what a cell takes in memory, besides its key and its values.
const CELL_BYTES: usize = 700;
/// This many bytes of values become a page, so that they are written only once.
const PAGE_FROM_BYTES: usize = 4 << 10;
/// With this many they do so at once, so that no record is large.
const FULL_PAGE_BYTES: usize = 256 << 10;

/// The open windows of all keys of one partition.
pub struct Cells {
    /// The cells that are not evicted.
    pub cache: Grouper,
    /// Whether values are accumulators. Those are folded before they grow, and never become pages.
    has_accumulators: bool,
    evicted: Evicted,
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
            evicted: Evicted::new(strategy.merging),
            cache: Grouper::new(strategy, compact_at),
            has_accumulators: compact_at.is_some(),
            charge: space.charge(0),
        }
    }

    /// Fills the cache as it was.
    pub fn open(&mut self, state: &mut Transaction) -> Result<(), StateError> {
        self.evicted.open(state)?;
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

    /// Whether any cell is evicted.
    pub fn has_evicted(&self) -> bool {
        !self.evicted.is_empty()
    }

    /// Readies a key for [`Self::add`].
    pub fn fetch(&mut self, state: &mut Transaction, key: &[u8]) -> Result<(), StateError> {
        self.evicted.fetch_key(&mut self.cache, state, key)
    }

    /// Brings back some of the evicted cells that are due. Returns whether there were any.
    pub fn fetch_due(&mut self, state: &mut Transaction, clocks: &Clocks) -> Result<bool, StateError> {
        self.evicted.fetch_due(&mut self.cache, state, clocks)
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
        self.evicted.refresh(state)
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
        self.evicted.fetch_window(&mut self.cache, state, row.key, &window)?;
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

    fn write_page_if_worth_it(
        &mut self,
        state: &mut Transaction,
        key: &[u8],
        window: &Window,
    ) -> Result<(), StateError> {
        let is_worth_it = self.cache.values(key, window).is_some_and(|it| it.bytes.len() >= PAGE_FROM_BYTES);
        if is_worth_it { self.write_page(state, key, window) } else { Ok(()) }
    }

    fn evict(&mut self, state: &mut Transaction) -> Result<(), StateError> {
        state.clear(&Key::new(Tag::CachedCell).range());
        for (key, window) in self.cache.cells_with(PAGE_FROM_BYTES) {
            self.write_page(state, &key, &window)?;
        }
        self.evicted.take_all(&mut self.cache, state)
    }

    /// Writes the cached cells that have changed.
    pub fn write_back(&mut self, state: &mut Transaction) -> Result<(), StateError> {
        let mut cell = Vec::new();
        for (key, window) in self.cache.take_changed() {
            cell.clear();
            self.write_page_if_worth_it(state, &key, &window)?;
            if self.cache.save(&key, &window, &mut cell) {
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
        self.cache.output_watermark(self.evicted.hold())
    }

    /// The times from which a cell is due.
    pub fn wake_at(&self) -> Clocks {
        let (cached, evicted) = (self.cache.wake_at(), self.evicted.wake_at());
        Clocks {
            watermark: cached.watermark.min(evicted.watermark),
            processing: cached.processing.min(evicted.processing),
            synchronized: cached.synchronized.min(evicted.synchronized),
        }
    }
}
