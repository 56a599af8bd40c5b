//! Records in the order of a time, of which the earliest is known without a read.

use sponge_coders::time::{self, Millis};

use crate::backend::{Scan, Transaction};
use crate::error::StateError;
use crate::key_groups::Owner;
use crate::keys::{Key, KeyRange, KeyReader, Tag};

/// Fewer records than this are removed one by one.
const LEAST_RANGE: usize = 256;

/// Its keys are a tag, the number of the index, a time, and whatever tells apart the records of one time.
pub struct TimeIndex {
    prefix: Key,
    /// No record is before this key. Scans begin here, and so do not pass over all that were removed.
    floor: Vec<u8>,
    /// Nor is any in this range, which was before the floor until that was lowered.
    gap: KeyRange,
    earliest: Millis,
    /// Whether the earliest record may have gone.
    is_stale: bool,
}

impl TimeIndex {
    /// It must be [refreshed](Self::refresh) before it is asked for its earliest time.
    pub fn new(tag: Tag, number: u8) -> Self {
        let prefix = Key::new(tag).raw(&[number]);
        Self { floor: prefix.to_vec(), prefix, gap: KeyRange::default(), earliest: time::END, is_stale: true }
    }

    /// The start of the keys of one time.
    pub fn key(&self, time: Millis) -> Key {
        self.prefix.clone().time(time)
    }

    /// The time in such a key, and the reader of what follows it.
    pub fn read_key(key: &[u8]) -> Result<(Millis, KeyReader<'_>), StateError> {
        let mut reader = KeyReader::new(key);
        reader.byte()?;
        Ok((reader.time()?, reader))
    }

    /// Adds a record that is not there.
    pub fn add(&mut self, state: &mut Transaction, key: &[u8], owner: Owner, value: &[u8]) -> Result<(), StateError> {
        self.on_added(key)?;
        state.put_new(key, owner, value)
    }

    /// Takes note of one that the caller writes.
    pub fn on_added(&mut self, key: &[u8]) -> Result<(), StateError> {
        if self.gap.is_empty() && *key < self.floor[..] {
            self.gap = key.to_vec()..self.floor.clone();
        }
        if self.gap.start[..] <= *key && *key < self.gap.end[..] {
            self.gap.start = [key, &[0]].concat();
        }
        if *key < self.floor[..] {
            key.clone_into(&mut self.floor);
        }
        self.earliest = self.earliest.min(Self::read_key(key)?.0);
        Ok(())
    }

    /// Removes one.
    pub fn remove(&mut self, state: &mut Transaction, key: &[u8], owner: Owner) -> Result<(), StateError> {
        self.is_stale |= *key <= self.floor[..];
        if *key < self.floor[..] { Ok(()) } else { state.remove(key, owner) }
    }

    /// Says that its first `count` records, through the key `last`, are about to be removed. Many go at once.
    pub fn prepare_removal(&mut self, state: &mut Transaction, count: usize, last: &[u8]) {
        if count >= LEAST_RANGE {
            self.floor = [last, &[0]].concat();
            state.clear(&(self.prefix.to_vec()..self.floor.clone()));
        }
    }

    /// Finds the earliest record again, after removals.
    pub fn refresh(&mut self, state: &Transaction) -> Result<(), StateError> {
        if std::mem::take(&mut self.is_stale) {
            let mut first = state.first(self.floor.clone()..self.gap.start.clone())?;
            if first.is_none() {
                let behind_gap = std::mem::take(&mut self.gap).end.max(self.floor.clone());
                first = state.first(behind_gap..self.prefix.range().end)?;
            }
            (self.floor, self.earliest) = match first {
                Some(first) => (first.key.to_vec(), Self::read_key(&first.key)?.0),
                None => (self.prefix.range().end, time::END),
            };
        }
        Ok(())
    }

    /// The end of time if it is empty. Until it is refreshed, this may be that of a record that was removed.
    pub fn earliest(&self) -> Millis {
        self.earliest
    }

    /// The records from `before` that time.
    pub fn scan<'a>(&self, state: &'a Transaction, before: Millis) -> Result<Scan<'a>, StateError> {
        state.scan(self.floor.clone()..self.key(before).to_vec())
    }
}
