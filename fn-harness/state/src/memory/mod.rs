//! One budget for all the data in a process, and a place on disk for each job's data beyond it.
//!
//! Whoever holds data has a [`Charge`] for it. One that has just grown while the budget is spent moves its own data to
//! its job's [`Space`]. Nothing there is needed after a crash.

mod queued;
mod space;
mod stored;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use lsm_tree::Cache;

pub use queued::QueuedBatch;
pub use space::Space;
pub use space::SpilledBytes;
pub use stored::{Chunk, StoredBatch};

/// The memory of a process.
pub struct Memory {
    budget: usize,
    /// What data at rest may take.
    limit: usize,
    used: AtomicUsize,
    /// For the blocks of state files.
    cache: Arc<Cache>,
}

impl std::fmt::Debug for Memory {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{:?} of {} bytes", self.used, self.limit)
    }
}

impl Memory {
    /// Three eighths of `bytes` are for data at rest, and one for the cache of state files. The other half is for bundles,
    /// merges and checkpoints on their way.
    pub fn new(bytes: usize) -> Arc<Self> {
        let cache = Arc::new(Cache::with_capacity_bytes((bytes as u64 / 8).clamp(1 << 20, 1 << 30)));
        Arc::new(Self { budget: bytes, limit: bytes / 8 * 3, used: AtomicUsize::new(0), cache })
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
    /// How many bytes it counts.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Changes how many bytes it counts.
    pub fn set(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        self.memory.used.fetch_add(bytes.wrapping_sub(before), Ordering::Relaxed);
    }
}

impl Clone for Charge {
    fn clone(&self) -> Self {
        let mut again = Self { memory: self.memory.clone(), bytes: 0 };
        again.set(self.bytes);
        again
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
