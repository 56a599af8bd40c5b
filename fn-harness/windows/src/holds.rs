//! A multiset of times.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use sponge_coders::time::{self, Millis};

/// The times at which unfinished work holds a watermark back.
#[derive(Debug, Default)]
pub struct Holds(BTreeMap<Millis, usize>);

impl Holds {
    /// Adds one hold at `time`.
    pub fn add(&mut self, time: Millis) {
        *self.0.entry(time).or_default() += 1;
    }

    /// Removes one hold at `time`.
    pub fn release(&mut self, time: Millis) {
        match self.0.entry(time) {
            Entry::Occupied(count) if *count.get() == 1 => drop(count.remove()),
            Entry::Occupied(mut count) => *count.get_mut() -= 1,
            Entry::Vacant(_) => debug_assert!(false, "released a hold that was never added"),
        }
    }

    /// The earliest hold, or the end of time.
    pub fn earliest(&self) -> Millis {
        self.0.first_key_value().map_or(time::END, |(time, _)| *time)
    }
}
