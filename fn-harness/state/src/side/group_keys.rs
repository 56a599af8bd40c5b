//! The keys for which the group before a triggered side input has fired.
//!
//! A later pane of a key replaces its earlier ones. But transforms between the group and the side input may have
//! dropped the key or changed it, and then the number of a pane does not say what it replaces. It does if the group has
//! only ever had one key, or if the row still has a key of the group. All other rows are kept.

use std::collections::HashMap;

use bytes::Bytes;

use sponge_coders::time::Millis;
use sponge_coders::{DecodeError, Reader, put_timestamp};

const VERSION: u8 = 1;
/// Fewer keys than this are not worth a search for expired ones.
const LEAST_TO_PRUNE: usize = 1024;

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
    /// By hash.
    expiries: HashMap<u64, Millis>,
    prune_at: usize,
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
        for (hash, expiry) in &self.expiries {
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
}
