//! Groups values by key and window, under any strategy.

mod agenda;
mod cache;
mod cells;
mod values;

use std::collections::HashMap;
use std::sync::Arc;

use sponge_coders::Window;
use sponge_coders::time::{self, Millis};

use self::agenda::Filed;
pub use self::cache::Schedule;
use self::cells::{Cell, CellTable, Windows};
pub use self::values::Values;
use crate::{Clocks, Firing, Merging, PaneMachine, Strategy};

/// A pane to emit.
#[derive(Debug)]
pub struct Fired<'a> {
    /// The encoded key.
    pub key: &'a [u8],
    /// The window.
    pub window: &'a Window,
    /// The pane and its timestamp.
    pub firing: Firing,
    /// What it holds.
    pub values: &'a Values,
}

/// A window function's decision that `parts` become `merged`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Merge {
    /// The resulting window.
    pub merged: Window,
    /// The windows that it replaces.
    pub parts: Vec<Window>,
}

type Key = Arc<[u8]>;
/// Where a cell is kept.
type Slot = usize;
type Keys = HashMap<Key, Windows, foldhash::fast::RandomState>;

/// The open windows of many keys, with their values.
///
/// [`Self::add`] elements; with custom merging, then [`Self::merge`] the [`Self::unmerged`] windows; then
/// [`Self::fire`].
#[derive(Debug)]
pub struct Grouper {
    keys: Keys,
    cells: CellTable,
    unmerged: Vec<Key>,
    /// Room for the sessions that an element joins.
    parts: Vec<Window>,
    last_added: Slot,
}

fn new_key<'a>(keys: &'a mut Keys, key: &[u8]) -> &'a mut Windows {
    let key = Key::from(key);
    keys.entry(key.clone()).or_insert(Windows { key, slots: Default::default(), is_unmerged: false })
}

impl Grouper {
    /// A grouper with no windows. With `compact_at`, it reports cells with that many values as [`Self::crowded`].
    pub fn new(strategy: Strategy, compact_at: Option<usize>) -> Self {
        let (keys, unmerged, parts) = Default::default();
        Self { keys, cells: CellTable::new(strategy, compact_at.unwrap_or(usize::MAX)), unmerged, parts, last_added: 0 }
    }

    /// Adds a value to a window, or counts it as dropped if that has expired or closed.
    pub fn add(&mut self, key: &[u8], mut window: Window, value: &[u8], timestamp: Millis, clocks: &Clocks) {
        let (known, merging) = (self.keys.get_mut(key), self.cells.strategy.merging);
        self.parts.clear();
        if let (Some(sessions), Merging::Sessions) = (&known, merging) {
            window = sessions.overlapping(window, &mut self.parts);
        }
        if clocks.watermark > self.cells.strategy.expiry(&window) {
            self.cells.dropped += 1;
            return;
        }
        let windows = match known {
            Some(windows) => windows,
            None => new_key(&mut self.keys, key),
        };
        if self.parts.iter().any(|part| *part != window) {
            self.cells.merge(windows, &self.parts, &window, clocks.watermark);
        }
        let slot = windows.slots.get(&window).copied().unwrap_or_else(|| {
            if merging == Merging::Custom {
                windows.list_as_unmerged(&mut self.unmerged);
            }
            let machine = PaneMachine::new(&window, clocks.watermark);
            let slot = self.cells.insert(windows, window, machine);
            self.cells.mark_new(slot);
            slot
        });
        self.cells.add(slot, value, timestamp, clocks);
        self.last_added = slot;
    }

    /// Takes the keys that have gained a window under custom merging, each with all its windows.
    pub fn unmerged(&mut self) -> Vec<(Arc<[u8]>, Vec<Window>)> {
        let with_windows = |key: Key| {
            let windows = self.keys.get_mut(&key)?;
            windows.is_unmerged = false;
            Some((key, windows.slots.keys().cloned().collect()))
        };
        self.unmerged.drain(..).filter_map(with_windows).collect()
    }

    /// Merges windows of `key`. If one of them has closed, so has the result, and the values of the others are dropped.
    pub fn merge(&mut self, key: &[u8], Merge { merged, parts }: Merge, watermark: Millis) {
        if let Some(windows) = self.keys.get_mut(key).filter(|_| parts.iter().any(|part| *part != merged)) {
            self.cells.merge(windows, &parts, &merged, watermark);
        }
    }

    /// Whether [`Self::fire`] has anything to do.
    pub fn is_due(&self, clocks: &Clocks) -> bool {
        !self.cells.touched.is_empty() || self.cells.agenda.first_due(clocks).is_some()
    }

    /// Emits the panes that are due, until `emit` returns false. Call it again while [`Self::is_due`].
    pub fn fire(&mut self, clocks: &Clocks, mut emit: impl FnMut(Fired<'_>) -> bool) {
        // The windows of a key that have ended fire in order, so those go through the agenda, as do those that it
        // would name anyway.
        let mut unended = std::mem::take(&mut self.cells.touched);
        unended.retain(|&slot| {
            let Some(cell) = self.cells.all.get_mut(slot).filter(|cell| cell.is_touched) else { return false };
            cell.is_touched = false;
            if clocks.watermark > cell.window.max_timestamp() || cell.filed.is_due(clocks) {
                self.cells.make_due(slot, clocks.watermark);
                return false;
            }
            true
        });
        self.cells.touched_hold = time::END;

        let mut go_on = true;
        while go_on && let Some(slot) = self.cells.agenda.first_due(clocks) {
            go_on = self.poll(slot, clocks, &mut emit);
        }
        for slot in unended {
            match go_on {
                true => go_on = self.poll(slot, clocks, &mut emit),
                false => self.cells.make_due(slot, clocks.watermark),
            }
        }
    }

    /// In place of [`Self::fire`], has all that it would look at stay due.
    pub fn postpone(&mut self, watermark: Millis) {
        for slot in std::mem::take(&mut self.cells.touched) {
            if self.cells.all.get_mut(slot).is_some_and(|cell| std::mem::take(&mut cell.is_touched)) {
                self.cells.make_due(slot, watermark);
            }
        }
        self.cells.touched_hold = time::END;
    }

    fn poll(&mut self, slot: Slot, clocks: &Clocks, emit: &mut impl FnMut(Fired<'_>) -> bool) -> bool {
        self.cells.mark(slot);
        let CellTable { strategy, all, agenda, held, released, .. } = &mut self.cells;
        let Cell { key, window, machine, values, filed, .. } = &mut all[slot];
        let firing = machine.poll(strategy, window, clocks);
        let go_on = firing.is_none_or(|firing| emit(Fired { key, window, firing, values }));
        let has_expired = clocks.watermark > strategy.expiry(window);
        if has_expired || machine.is_closed() || (firing.is_some() && !strategy.accumulating) {
            let gone = std::mem::take(values);
            *held -= gone.bytes.len();
            released.extend(gone.pages.into_iter().map(|page| (key.clone(), page)));
        }
        if has_expired {
            self.forget(slot);
        } else {
            let wake_at = machine.wake_at(strategy, window, clocks);
            agenda.refile(slot, filed, Filed { wake_at, hold: machine.hold(window), end: window.max_timestamp() });
        }
        go_on
    }

    fn forget(&mut self, slot: Slot) {
        let Cell { key, window, .. } = self.cells.remove(slot);
        let Some(windows) = self.keys.get_mut(&key) else { return };
        windows.slots.remove(&window);
        if windows.slots.is_empty() {
            self.keys.remove(&key);
        }
    }

    /// Takes the cells that hold enough values to be worth compacting, and visits those values.
    pub fn crowded(&mut self, mut visit: impl FnMut(&[u8], &Window, &Values)) {
        for slot in self.cells.crowded.drain(..) {
            if let Some(cell) = self.cells.all.get_mut(slot)
                && std::mem::take(&mut cell.is_crowded)
                && cell.values.count > 1
            {
                visit(&cell.key, &cell.window, &cell.values);
            }
        }
    }

    fn slot(&self, key: &[u8], window: &Window) -> Option<Slot> {
        self.keys.get(key)?.slots.get(window).copied()
    }

    /// Replaces the values that a cell had when it was crowded by the one that they fold into, if it still has them.
    pub fn compact(&mut self, key: &[u8], window: &Window, folded: &Values, value: &[u8]) {
        let Some(slot) = self.slot(key, window) else { return };
        let values = &mut self.cells.all[slot].values;
        if values.count >= folded.count && values.bytes.starts_with(&folded.bytes) {
            self.cells.held = self.cells.held + value.len() - folded.bytes.len();
            values.bytes = [value, &values.bytes[folded.bytes.len()..]].concat();
            values.count -= folded.count - 1;
        }
    }

    /// The output watermark, given the input watermark.
    pub fn output_watermark(&self, watermark: Millis) -> Millis {
        watermark.min(self.cells.agenda.hold()).min(self.cells.touched_hold)
    }

    /// The watermark, processing time and synchronized time from which [`Self::fire`] has something to do.
    pub fn wake_at(&self) -> Clocks {
        let [watermark, processing, synchronized] = self.cells.agenda.wake_at();
        Clocks { watermark, processing, synchronized }
    }

    /// Takes the number of values that were dropped as late.
    pub fn take_dropped(&mut self) -> u64 {
        std::mem::take(&mut self.cells.dropped)
    }

    /// The values of each window of `key` that is remembered; `None` for one that has closed.
    pub fn windows(&self, key: &[u8]) -> impl Iterator<Item = (&Window, Option<&Values>)> {
        let slots = self.keys.get(key).into_iter().flat_map(|windows| windows.slots.values());
        let cells = slots.map(|&slot| &self.cells.all[slot]);
        cells.map(|cell| (&cell.window, (!cell.machine.is_closed()).then_some(&cell.values)))
    }
}
