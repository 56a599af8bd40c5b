//! One budget for all the data in a process, and a place on disk for each job's data beyond it.
//!
//! Whoever holds data has a [`Charge`] for it. One that has just grown while the budget is spent moves its own data to
//! its job's [`Space`]. Nothing there is needed after a crash, so nothing is synced.

mod queued;
mod space;
mod stored;
mod table;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub use queued::QueuedBatch;
pub use space::SpilledBytes;
pub use space::{DiskError, Space};
pub use stored::{Chunk, StoredBatch};
pub(crate) use table::Table;

/// The memory of a process.
#[derive(Debug)]
pub struct Memory {
    /// What data at rest may take.
    limit: usize,
    used: AtomicUsize,
}

impl Memory {
    /// Half of `bytes` is for data at rest. The other half is for bundles, merges, checkpoints and caches.
    pub fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self { limit: bytes / 2, used: AtomicUsize::new(0) })
    }

    fn is_spent(&self) -> bool {
        self.used.load(Ordering::Relaxed) > self.limit
    }
}

/// Some bytes of the budget, until it is dropped.
#[derive(Debug)]
pub struct Charge {
    memory: Arc<Memory>,
    bytes: usize,
}

impl Charge {
    /// Changes how many bytes it counts.
    pub fn set(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        self.memory.used.fetch_add(bytes.wrapping_sub(before), Ordering::Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

impl Space {
    /// In the system's temporary folder, with a budget of its own.
    pub fn temporary(bytes: usize) -> Result<Arc<Self>, DiskError> {
        Self::new(Memory::new(bytes), &std::env::temp_dir())
    }
}
