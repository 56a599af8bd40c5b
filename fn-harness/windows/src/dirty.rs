//! What has changed since the last checkpoint.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;

#[derive(Debug, PartialEq, Eq)]
enum Change {
    /// No checkpoint has it.
    Added,
    /// It was there before, and may have gone.
    Changed,
}

/// Before the first checkpoint everything is new, so a job that takes none keeps no list.
#[derive(Debug)]
pub(crate) struct Dirty<K>(Option<HashMap<K, Change, foldhash::fast::RandomState>>);

impl<K> Default for Dirty<K> {
    fn default() -> Self {
        Self(None)
    }
}

impl<K: Hash + Eq> Dirty<K> {
    /// Notes that a key is there which was not.
    #[inline]
    pub(crate) fn on_added(&mut self, key: impl FnOnce() -> K) {
        if let Some(keys) = &mut self.0 {
            keys.entry(key()).or_insert(Change::Added);
        }
    }

    #[inline]
    pub(crate) fn on_changed(&mut self, key: impl FnOnce() -> K) {
        if let Some(keys) = &mut self.0 {
            keys.entry(key()).or_insert(Change::Changed);
        }
    }

    /// One that comes and goes between two checkpoints leaves no trace.
    #[inline]
    pub(crate) fn on_removed(&mut self, key: impl FnOnce() -> K) {
        match self.0.as_mut().map(|keys| keys.entry(key())) {
            Some(Entry::Occupied(known)) if *known.get() == Change::Added => _ = known.remove(),
            Some(Entry::Vacant(place)) => _ = place.insert(Change::Changed),
            Some(Entry::Occupied(_)) | None => {}
        }
    }

    /// Takes the keys that have changed or, the first time, `all` that there are.
    pub(crate) fn take<I: Iterator<Item = K>>(&mut self, all: impl FnOnce() -> I) -> Vec<K> {
        match self.0.replace(HashMap::default()) {
            Some(keys) => keys.into_keys().collect(),
            None => all().collect(),
        }
    }
}
