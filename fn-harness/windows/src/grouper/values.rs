//! The values of a key in a window.

use std::sync::Arc;
use std::{fmt, io};

/// Values that the owner of a grouper has put somewhere else.
pub trait SpillFile: fmt::Debug + Send + Sync {
    /// Appends them to `out`.
    fn read(&self, out: &mut Vec<u8>) -> io::Result<()>;
}

/// Encoded values, one after another.
#[derive(Debug, Clone, Default)]
pub struct Values {
    /// The earlier values.
    pub spilled: Vec<Arc<dyn SpillFile>>,
    /// The others.
    pub bytes: Vec<u8>,
    /// The number of all.
    pub count: usize,
}

impl Values {
    pub(super) fn append(&mut self, mut other: Self) {
        if self.bytes.len() < other.bytes.len() {
            std::mem::swap(&mut self.bytes, &mut other.bytes);
        }
        self.bytes.extend_from_slice(&other.bytes);
        self.spilled.append(&mut other.spilled);
        self.count += other.count;
    }
}
