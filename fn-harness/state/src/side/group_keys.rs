//! The keys for which the group before a triggered side input has fired.
//!
//! A later pane of a key replaces its earlier ones. But transforms between the group and the side input may have
//! dropped the key or changed it, and then the number of a pane does not say what it replaces. It does if the group has
//! only ever had one key, or if the row still has a key of the group. All other rows are kept.
//!
//! The keys arrive beside the steps of the view, and so go to memory. Once they are many, a step moves them to the state.

use std::collections::HashMap;

use bytes::Bytes;

use sponge_coders::time::Millis;
use sponge_coders::{DecodeError, Reader, put_timestamp};

use crate::backend::Transaction;
use crate::error::StateError;
use crate::key_groups::Owner;
use crate::keys::{Key, Tag};

const VERSION: u8 = 1;
/// Fewer keys than this are not worth a search for expired ones.
const LEAST_TO_PRUNE: usize = 1024;
/// With more keys than this in memory, they are written to the state.
const MOST_UNWRITTEN: usize = 4096;

/// A key of a pane that a group has emitted.
#[derive(Debug, Clone, Copy)]
pub struct FiredKey {
    /// Of the key.
    pub hash: u64,
    /// When the window of the pane expires.
    pub expiry: Millis,
}

impl FiredKey {
    /// For an encoded key.
    pub fn new(key: &[u8], expiry: Millis) -> Self {
        Self { hash: xxhash_rust::xxh3::xxh3_64(key), expiry }
    }
}

/// Which key of the group a row comes from.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Source {
    OnlyKey,
    /// The one that the row has, unless it was given that.
    ItsKey,
    Unknown,
}

#[derive(Default)]
pub(super) struct GroupKeys {
    has_had_several: bool,
    /// Those that the committed state may lack, by hash.
    expiries: HashMap<u64, Millis>,
    prune_at: usize,
    /// While a checkpoint is under way, those that have been written since it began.
    written_late: Option<Vec<FiredKey>>,
    /// The records that may be written before the expired ones are next removed.
    writes_until_pruning: usize,
}

fn name(hash: u64) -> Key {
    Key::new(Tag::SideKey).number(hash)
}

/// Writes keys that [`GroupKeys::unwritten`] has returned.
pub(super) fn write(state: &mut Transaction, keys: &[FiredKey]) -> Result<(), StateError> {
    for key in keys {
        let (name, mut value) = (name(key.hash), Vec::new());
        let before = state.get(&name, Owner::SHARED)?.map(|value| Reader::new(&value).timestamp()).transpose()?;
        if before < Some(key.expiry) {
            put_timestamp(&mut value, key.expiry);
            state.put(&name, Owner::SHARED, &value)?;
        }
    }
    Ok(())
}

/// Removes the records of the keys that have expired, and returns the number of the others.
pub(super) fn prune(state: &mut Transaction, watermark: Millis) -> Result<usize, StateError> {
    let (before, mut kept) = (state.clone(), 0);
    let mut scan = before.scan(Key::new(Tag::SideKey).range())?;
    while let Some(record) = scan.next_record()? {
        if Reader::new(&record.value).timestamp()? < watermark {
            state.remove(&record.key, Owner::SHARED)?;
        } else {
            kept += 1;
        }
    }
    Ok(kept)
}

/// Settles what [`GroupKeys::source_of`] did not know.
pub(super) fn source_in(state: &Transaction, key: &[u8]) -> Result<Source, StateError> {
    let found = state.get(&name(FiredKey::new(key, 0).hash), Owner::SHARED)?;
    Ok(if found.is_some() { Source::ItsKey } else { Source::Unknown })
}

impl GroupKeys {
    /// `watermark` is that of the side input. No row of a window that it has passed is still on its way.
    pub fn add(&mut self, fired: &[FiredKey], watermark: Millis) {
        for key in fired {
            let expiry = self.expiries.entry(key.hash).or_insert(key.expiry);
            *expiry = key.expiry.max(*expiry);
        }
        self.has_had_several |= self.expiries.len() > 1;
        if self.expiries.len() > self.prune_at.max(LEAST_TO_PRUNE) {
            self.expiries.retain(|_, expiry| *expiry >= watermark);
            self.prune_at = 2 * self.expiries.len();
        }
    }

    /// The keys that a step is to [`write`]; none while they are few.
    pub fn unwritten(&self) -> Vec<FiredKey> {
        if self.expiries.len() <= MOST_UNWRITTEN {
            return Vec::new();
        }
        self.expiries.iter().map(|(&hash, &expiry)| FiredKey { hash, expiry }).collect()
    }

    /// Forgets the keys that a step has committed.
    pub fn on_written(&mut self, keys: Vec<FiredKey>) {
        for key in &keys {
            if self.expiries.get(&key.hash) == Some(&key.expiry) {
                self.expiries.remove(&key.hash);
            }
        }
        self.writes_until_pruning = self.writes_until_pruning.saturating_sub(keys.len());
        if let Some(late) = &mut self.written_late {
            late.extend(keys);
        }
    }

    pub fn wants_pruning(&self) -> bool {
        self.writes_until_pruning == 0
    }

    pub fn on_pruned(&mut self, kept: usize) {
        self.writes_until_pruning = kept;
    }

    /// The checkpoint may have the state from before a step, so [`Self::save`] also has to have what that writes.
    pub fn begin_checkpoint(&mut self) {
        self.written_late = Some(Vec::new());
    }

    pub fn end_checkpoint(&mut self) {
        self.written_late = None;
    }

    /// As far as the keys in memory say.
    pub fn source_of(&self, key: &[u8]) -> Source {
        if !self.has_had_several {
            Source::OnlyKey
        } else if self.expiries.contains_key(&FiredKey::new(key, 0).hash) {
            Source::ItsKey
        } else {
            Source::Unknown
        }
    }

    pub fn save(&self) -> Bytes {
        if self.expiries.is_empty() && !self.has_had_several {
            return Bytes::new();
        }
        let mut out = vec![VERSION, self.has_had_several.into()];
        let late = self.written_late.iter().flatten().map(|key| (&key.hash, &key.expiry));
        for (hash, expiry) in late.chain(&self.expiries) {
            out.extend(hash.to_be_bytes());
            put_timestamp(&mut out, *expiry);
        }
        out.into()
    }

    pub fn load(saved: &[u8]) -> Result<Self, DecodeError> {
        let (mut keys, mut reader) = (Self::default(), Reader::new(saved));
        if reader.is_empty() {
            return Ok(keys);
        }
        if reader.byte()? != VERSION {
            return Err(DecodeError::Invalid("version of the keys of a side input"));
        }
        keys.has_had_several = reader.byte()? != 0;
        while !reader.is_empty() {
            keys.expiries.insert(u64::from_be_bytes(reader.array()?), reader.timestamp()?);
        }
        Ok(keys)
    }
}

#[cfg(test)]
mod tests {
    use super::Source::{ItsKey, Unknown};
    use super::*;
    use crate::{Files, KeyGroups, Space};

    #[test]
    fn with_a_second_key_only_the_groups_own_keys_identify_rows_and_a_checkpoint_knows() {
        let mut keys = GroupKeys::default();
        keys.add(&[FiredKey::new(b"a", 10), FiredKey::new(b"a", 20)], 0);
        let mut keys = GroupKeys::load(&keys.save()).unwrap();
        assert_eq!(keys.source_of(b""), Source::OnlyKey);
        keys.add(&[FiredKey::new(b"b", 10)], 0);
        let keys = GroupKeys::load(&keys.save()).unwrap();
        assert_eq!([&b""[..], b"a", b"b", b"c"].map(|key| keys.source_of(key)), [Unknown, ItsKey, ItsKey, Unknown]);
    }

    #[test]
    fn many_keys_move_to_the_state_until_they_expire_and_a_checkpoint_under_way_keeps_them() {
        let state = &mut Transaction::blank(&Files::new(Space::temporary(0).unwrap()), KeyGroups::ALL);
        let (mut keys, key) = (GroupKeys::default(), |number: Millis| number.to_be_bytes());
        keys.add(&Vec::from_iter((0..5000).map(|number| FiredKey::new(&key(number), number))), 0);
        keys.begin_checkpoint();
        let written = keys.unwritten();
        write(state, &written).unwrap();
        keys.on_written(written);
        assert_eq!(keys.source_of(&key(7)), Unknown);
        assert_eq!(GroupKeys::load(&keys.save()).unwrap().source_of(&key(7)), ItsKey);
        keys.end_checkpoint();
        assert_eq!(keys.save().len(), 2);

        assert_eq!(prune(state, 1000).unwrap(), 4000);
        let sources = [999, 1000, 4999, 5000].map(|number| source_in(state, &key(number)).unwrap());
        assert_eq!(sources, [Unknown, ItsKey, ItsKey, Unknown]);
    }
}
