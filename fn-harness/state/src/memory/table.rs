//! An ordered map on disk. Each is a range of one fjall keyspace, behind a number of its own.

use std::ops::Bound;
use std::sync::Arc;

use fjall::Slice;

use super::{DiskError, Space};

pub(crate) struct Table {
    space: Arc<Space>,
    serial: u64,
}

impl Table {
    /// The longest key, a little less than fjall allows.
    pub const KEY_BYTES: usize = 60_000;

    pub fn new(space: &Arc<Space>) -> Self {
        Self { space: space.clone(), serial: space.serial() }
    }

    fn full(&self, key: &[u8]) -> Vec<u8> {
        [&self.serial.to_be_bytes(), key].concat()
    }

    pub fn insert(&self, key: &[u8], value: &[u8]) -> Result<(), DiskError> {
        self.space.insert(&self.full(key), value)
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Slice>, DiskError> {
        self.space.keyspace()?.get(self.full(key)).map_err(|error| self.space.database_error(error))
    }

    pub fn remove(&self, key: &[u8]) -> Result<(), DiskError> {
        self.space.keyspace()?.remove(self.full(key)).map_err(|error| self.space.database_error(error))
    }

    /// Visits the entries from `start` on, as they were before the first visit, for as long as `visit` says so.
    pub fn scan(
        &self,
        start: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<bool, DiskError>,
    ) -> Result<(), DiskError> {
        self.range(start, None, &mut visit)
    }

    /// The same, up to the key `end`. A bound saves a walk over removed entries.
    pub fn range(
        &self,
        start: &[u8],
        end: Option<&[u8]>,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<bool, DiskError>,
    ) -> Result<(), DiskError> {
        let end = end.map_or_else(|| (self.serial + 1).to_be_bytes().to_vec(), |end| self.full(end));
        for entry in self.space.keyspace()?.range((Bound::Included(self.full(start)), Bound::Excluded(end))) {
            let (key, value) = entry.into_inner().map_err(|error| self.space.database_error(error))?;
            if !visit(&key[size_of::<u64>()..], &value)? {
                break;
            }
        }
        Ok(())
    }
}

impl Drop for Table {
    /// A table may be large, so a thread clears it. That stops once the job is gone, whose folder goes whole.
    fn drop(&mut self) {
        let (space, prefix) = (self.space.clone(), self.serial.to_be_bytes());
        std::thread::spawn(move || {
            let Ok(keyspace) = space.keyspace() else { return };
            let mut keys = keyspace.prefix(prefix).take_while(|_| Arc::strong_count(&space) > 1);
            let _ = keys.try_for_each(|entry| keyspace.remove(entry.key()?));
        });
    }
}
