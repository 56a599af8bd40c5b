//! Records in memory. Each is its key behind its length, then 0 for a removal or else 1 and its value behind its length.

use bytes::Bytes;
use sponge_coders::{DecodeError, Reader, put_prefixed};

pub(crate) struct Record<'a> {
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
    pub encoded: &'a [u8],
}

impl<'a> Record<'a> {
    pub fn first_of(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        let reader = &mut Reader::new(bytes);
        let key = reader.prefixed()?;
        let value = if reader.byte()? == 0 { None } else { Some(reader.prefixed()?) };
        Ok(Self { key, value, encoded: &bytes[..bytes.len() - reader.rest().len()] })
    }

    /// Stops at what is not a record.
    fn all_of(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || Self::first_of(bytes).ok().inspect(|record| bytes = &bytes[record.encoded.len()..]))
    }
}

/// The records of a lane that have changed since its last checkpoint. The last word on a key counts.
#[derive(Default)]
pub struct Changes {
    bytes: Vec<u8>,
    scratch: Vec<u8>,
}

impl Changes {
    /// Sets the record whose key and value these append.
    pub fn put(&mut self, key: impl FnOnce(&mut Vec<u8>), value: impl FnOnce(&mut Vec<u8>)) {
        self.field(key);
        self.bytes.push(1);
        self.field(value);
    }

    /// Removes a record, if it is there.
    pub fn remove(&mut self, key: impl FnOnce(&mut Vec<u8>)) {
        self.field(key);
        self.bytes.push(0);
    }

    fn field(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.scratch.clear();
        write(&mut self.scratch);
        put_prefixed(&mut self.bytes, &self.scratch);
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn sorted(&self) -> Vec<Record<'_>> {
        let mut records: Vec<_> = Record::all_of(&self.bytes).collect();
        records.sort_by(|a, b| a.key.cmp(b.key));
        records.dedup_by(|later, earlier| (later.key == earlier.key).then(|| std::mem::swap(later, earlier)).is_some());
        records
    }
}

/// All the records of a lane.
#[derive(Default)]
pub struct Records(pub(crate) Vec<Bytes>);

impl Records {
    /// Keys and values, in the order of the keys.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.0.iter().flat_map(|part| Record::all_of(part)).filter_map(|record| Some((record.key, record.value?)))
    }

    /// What a checkpoint would hold after these changes, oldest first.
    pub fn after(changes: &[Changes]) -> Self {
        let all =
            Changes { bytes: changes.iter().flat_map(|each| &each.bytes).copied().collect(), scratch: Vec::new() };
        Self(vec![all.sorted().iter().flat_map(|record| record.encoded).copied().collect()])
    }
}
