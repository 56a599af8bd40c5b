//! What lets a grouper be a cache: cells can be written out and read back, and it says which have changed.

use std::ops::Bound;
use std::sync::Arc;

use sponge_coders::time::{self, Millis};
use sponge_coders::{DecodeError, Reader, Window, put_timestamp, put_varint};

use super::{Cell, Filed, Grouper, Values, new_key};
use crate::{Merging, PaneMachine};

/// When some cells need attention.
#[derive(Debug, Clone, Copy)]
pub struct Schedule {
    /// The watermark, processing time and synchronized time from which one is due.
    pub wake_at: [Millis; 3],
    /// Where they hold the output watermark.
    pub hold: Millis,
}

impl Grouper {
    /// The bytes of its keys and values.
    pub fn held_bytes(&self) -> usize {
        self.cells.held
    }

    /// The number of its keys' windows.
    pub fn cell_count(&self) -> usize {
        self.cells.all.len()
    }

    /// Those that have a window.
    pub fn keys(&self) -> impl Iterator<Item = &Arc<[u8]>> {
        self.keys.keys()
    }

    /// Whether `key` is among them.
    pub fn has_key(&self, key: &[u8]) -> bool {
        self.keys.contains_key(key)
    }

    /// Those of one cell.
    pub fn values(&self, key: &[u8], window: &Window) -> Option<&Values> {
        self.slot(key, window).map(|slot| &self.cells.all[slot].values)
    }

    /// The key and the window of the cell that was last added to, if that has this many bytes of values.
    #[inline]
    pub fn last_added_with(&self, bytes: usize) -> Option<(Arc<[u8]>, Window)> {
        let cell = self.cells.all.get(self.last_added).filter(|cell| cell.values.bytes.len() >= bytes)?;
        Some(cell.name())
    }

    /// Those of all cells with this many.
    pub fn cells_with(&self, bytes: usize) -> Vec<(Arc<[u8]>, Window)> {
        let cells = self.cells.all.iter().map(|(_, cell)| cell);
        cells.filter(|cell| cell.values.bytes.len() >= bytes).map(Cell::name).collect()
    }

    /// That of the cell of `key` in `window`, or else of all its cells, as of the last [`Self::fire`].
    pub fn schedule_of(&self, key: &[u8], window: Option<&Window>) -> Schedule {
        let mut schedule = Schedule { wake_at: [time::END; 3], hold: time::END };
        let bound = window.map_or(Bound::Unbounded, Bound::Included);
        for (_, &slot) in self.keys.get(key).into_iter().flat_map(|windows| windows.slots.range((bound, bound))) {
            let filed = &self.cells.all[slot].filed;
            schedule.wake_at = std::array::from_fn(|clock| schedule.wake_at[clock].min(filed.wake_at[clock]));
            schedule.hold = schedule.hold.min(filed.hold);
        }
        schedule
    }

    /// Takes the bytes of a cell's values, which the caller is to keep as the page with this number.
    pub fn take_as_page(&mut self, key: &[u8], window: &Window, page: u64) -> Vec<u8> {
        let Some(slot) = self.slot(key, window) else { return Vec::new() };
        let values = &mut self.cells.all[slot].values;
        values.pages.push(page);
        self.cells.held -= values.bytes.len();
        std::mem::take(&mut values.bytes)
    }

    /// Takes the pages that no cell has any longer, each with its key.
    pub fn take_released_pages(&mut self) -> Vec<(Arc<[u8]>, u64)> {
        std::mem::take(&mut self.cells.released)
    }

    /// Takes the cells that have changed or gone since changes are tracked or, if they are not, all. Then they are.
    pub fn take_changed(&mut self) -> Vec<(Arc<[u8]>, Window)> {
        self.cells.dirty.take(|| self.cells.all.iter().map(|(_, cell)| cell.name()))
    }

    /// Has only the cells that change from now on count as changed.
    pub fn track_changes(&mut self) {
        self.cells.dirty.take(std::iter::empty);
    }

    /// Has a cell that was loaded count as one that has not been saved.
    pub fn mark_new(&mut self, key: &[u8], window: &Window) {
        if let Some(slot) = self.slot(key, window) {
            self.cells.mark_new(slot);
        }
    }

    /// Forgets all cells, and tracks no changes.
    pub fn clear(&mut self) {
        *self = Self::new(self.cells.strategy.clone(), Some(self.cells.compact_at));
    }

    /// Writes a cell, and returns whether there is one. No cell may have changed since the last firing. This is a stored format.
    pub fn save(&self, key: &[u8], window: &Window, out: &mut Vec<u8>) -> bool {
        debug_assert!(self.cells.touched.is_empty());
        let Some(slot) = self.slot(key, window) else { return false };
        let Cell { machine, values, filed, .. } = &self.cells.all[slot];
        put_varint(out, values.pages.len() as i64);
        values.pages.iter().for_each(|page| put_varint(out, *page as i64));
        machine.save(out);
        filed.wake_at.iter().chain([&filed.hold]).for_each(|time| put_timestamp(out, *time));
        put_varint(out, values.count as i64);
        out.extend_from_slice(&values.bytes);
        true
    }

    /// Divides what [`Self::save`] has written of a cell with no pages: what comes before its values, and those.
    pub fn split_saved(saved: &[u8]) -> Result<(&[u8], Values), DecodeError> {
        let reader = &mut Reader::new(saved);
        let heading = reader.span(|reader| {
            reader.length()?;
            PaneMachine::load(reader)?;
            reader.take(4 * size_of::<Millis>())
        })?;
        Ok((heading, Values { pages: Vec::new(), count: reader.length()?, bytes: reader.rest().to_vec() }))
    }

    /// Takes in a cell that [`Self::save`] has written.
    pub fn load(&mut self, key: &[u8], window: Window, saved: &[u8]) -> Result<(), DecodeError> {
        let reader = &mut Reader::new(saved);
        let pages = (0..reader.length()?).map(|_| Ok(reader.varint()? as u64)).collect::<Result<_, _>>()?;
        let machine = PaneMachine::load(reader)?;
        let wake_at = [reader.timestamp()?, reader.timestamp()?, reader.timestamp()?];
        let filed = Filed { wake_at, hold: reader.timestamp()?, end: window.max_timestamp() };
        let values = Values { pages, count: reader.length()?, bytes: reader.rest().to_vec() };
        self.cells.held += values.bytes.len();
        let windows = new_key(&mut self.keys, key);
        if self.cells.strategy.merging == Merging::Custom {
            // It may have been saved while its merge was under way.
            windows.list_as_unmerged(&mut self.unmerged);
        }
        let slot = self.cells.insert(windows, window, machine);
        self.cells.all[slot].values = values;
        self.cells.agenda.refile(slot, &mut self.cells.all[slot].filed, filed);
        Ok(())
    }
}
