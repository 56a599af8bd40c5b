//! The state of each key in each of its windows, and what adding to it or merging it does.

use std::collections::BTreeMap;
use std::ops::Bound;

use slab::Slab;
use sponge_coders::Window;
use sponge_coders::time::{self, Millis};

use super::agenda::{Agenda, Filed};
use super::{Key, Slot, Values};
use crate::dirty::Dirty;
use crate::{Clocks, Merging, PaneMachine, Strategy};

#[derive(Debug)]
pub(super) struct Cell {
    pub key: Key,
    pub window: Window,
    pub machine: PaneMachine,
    pub values: Values,
    pub filed: Filed,
    /// Whether it is in the list of touched cells, and in that of crowded ones.
    pub is_touched: bool,
    pub is_crowded: bool,
}

impl Cell {
    /// That of its record.
    pub fn name(&self) -> (Key, Window) {
        (self.key.clone(), self.window.clone())
    }
}

/// The windows of a key.
#[derive(Debug)]
pub(super) struct Windows {
    pub key: Key,
    pub slots: BTreeMap<Window, Slot>,
    /// Whether it is in the list of unmerged keys.
    pub is_unmerged: bool,
}

impl Windows {
    pub fn list_as_unmerged(&mut self, list: &mut Vec<Key>) {
        if !std::mem::replace(&mut self.is_unmerged, true) {
            list.push(self.key.clone());
        }
    }

    /// Lists the sessions that `window` joins in `parts`, and returns what they become.
    pub fn overlapping(&self, mut window: Window, parts: &mut Vec<Window>) -> Window {
        if let Window::Interval { start, end } = &mut window {
            let ends_after_start =
                (Bound::Excluded(Window::Interval { end: *start, start: time::END }), Bound::Unbounded);
            for (session, _) in self.slots.range(ends_after_start) {
                match *session {
                    Window::Interval { start: from, end: to } if from < *end => {
                        (*start, *end) = (from.min(*start), to.max(*end))
                    }
                    _ => break,
                }
                parts.push(session.clone());
            }
        }
        window
    }
}

#[derive(Debug)]
pub(super) struct CellTable {
    pub strategy: Strategy,
    pub all: Slab<Cell>,
    pub agenda: Agenda,
    /// Cells that have changed since they were filed. Like `crowded`, it may name a slot that has been given up.
    pub touched: Vec<Slot>,
    /// The earliest hold that a touched cell may have.
    pub touched_hold: Millis,
    /// Cells whose values have grown to `compact_at`.
    pub crowded: Vec<Slot>,
    pub compact_at: usize,
    /// The pages that cells have let go of, each with its key.
    pub released: Vec<(Key, u64)>,
    pub dropped: u64,
    pub dirty: Dirty<(Key, Window)>,
    /// The bytes of the keys and values.
    pub held: usize,
}

impl CellTable {
    pub fn new(strategy: Strategy, compact_at: usize) -> Self {
        let (all, agenda, touched, crowded, dropped, dirty, held, released) = Default::default();
        Self {
            strategy,
            all,
            agenda,
            touched,
            touched_hold: time::END,
            crowded,
            compact_at,
            released,
            dropped,
            dirty,
            held,
        }
    }

    pub fn insert(&mut self, windows: &mut Windows, window: Window, machine: PaneMachine) -> Slot {
        let (key, (values, is_touched, is_crowded)) = (windows.key.clone(), Default::default());
        let cell = Cell { key, window: window.clone(), machine, values, filed: Filed::NOWHERE, is_touched, is_crowded };
        self.held += cell.key.len();
        let slot = self.all.insert(cell);
        windows.slots.insert(window, slot);
        slot
    }

    /// Its key still lists it.
    pub fn remove(&mut self, slot: Slot) -> Cell {
        let mut cell = self.all.remove(slot);
        self.dirty.on_removed(|| cell.name());
        self.held -= cell.key.len();
        self.agenda.refile(slot, &mut cell.filed, Filed::NOWHERE);
        cell
    }

    /// Notes for the next checkpoint that the record under its key and window has changed.
    pub fn mark(&mut self, slot: Slot) {
        self.dirty.on_changed(|| self.all[slot].name());
    }

    /// The same, for a cell that has no record.
    pub fn mark_new(&mut self, slot: Slot) {
        self.dirty.on_added(|| self.all[slot].name());
    }

    fn touch(&mut self, slot: Slot, watermark: Millis) {
        let cell = &mut self.all[slot];
        self.touched_hold = self.touched_hold.min(cell.machine.hold(&cell.window)).min(watermark);
        if !std::mem::replace(&mut cell.is_touched, true) {
            self.touched.push(slot);
        }
    }

    pub fn add(&mut self, slot: Slot, value: &[u8], timestamp: Millis, clocks: &Clocks) {
        let cell = &mut self.all[slot];
        if cell.machine.is_closed() {
            self.dropped += 1;
            return;
        }
        cell.machine.on_element(&self.strategy, timestamp, clocks);
        cell.values.bytes.extend_from_slice(value);
        cell.values.count += 1;
        self.held += value.len();
        if cell.values.count >= self.compact_at && !std::mem::replace(&mut cell.is_crowded, true) {
            self.crowded.push(slot);
        }
        self.touch(slot, clocks.watermark);
    }

    /// The result takes the slot of the first part, so a session that grows allocates nothing.
    pub fn merge(&mut self, windows: &mut Windows, parts: &[Window], merged: &Window, watermark: Millis) {
        // Only under custom merging can the result be one of the parts.
        let same = (self.strategy.merging == Merging::Custom).then(|| windows.slots.get(merged)).flatten();
        let before = same.map(|&slot| self.all[slot].machine.clone());
        let mut slots = parts.iter().chain([merged]).filter_map(|part| windows.slots.remove(part));
        let Some(slot) = slots.next() else { return };
        let first = &mut self.all[slot];
        self.dirty.on_removed(|| first.name());
        first.window = merged.clone();
        if !first.machine.is_closed() {
            first.machine.absorb(&self.strategy, PaneMachine::default(), merged, watermark);
        }
        for other in slots {
            let (other, result) = (self.remove(other), &mut self.all[slot]);
            result.values.append(other.values);
            if other.machine.is_closed() {
                result.machine = other.machine;
            } else if !result.machine.is_closed() {
                result.machine.absorb(&self.strategy, other.machine, merged, watermark);
            }
        }
        let result = &mut self.all[slot];
        if let Some(before) = before {
            result.machine.count_on_from(&before);
        }
        if result.machine.is_closed() {
            let gone = std::mem::take(&mut result.values);
            self.held -= gone.bytes.len();
            self.dropped += gone.count as u64;
            self.released.extend(gone.pages.into_iter().map(|page| (result.key.clone(), page)));
        }
        windows.slots.insert(merged.clone(), slot);
        self.mark_new(slot);
        self.touch(slot, watermark);
    }

    /// Files a touched cell as due at `watermark`, or as soon as its window has ended.
    pub fn make_due(&mut self, slot: Slot, watermark: Millis) {
        self.mark(slot);
        let cell = &mut self.all[slot];
        let end = cell.window.max_timestamp();
        let wake_at = [watermark.min(end.saturating_add(1)).min(time::END - 1), time::END, time::END];
        self.agenda.refile(slot, &mut cell.filed, Filed { wake_at, hold: cell.machine.hold(&cell.window), end });
    }
}
