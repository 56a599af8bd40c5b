//! The folder in which one job keeps what does not fit in memory.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, fs};

use lsm_tree::Cache;
use tempfile::TempDir;

use super::{Charge, Memory};
use crate::error::StateError;

/// A job's share of the memory, and its folder. That is removed with the last data in it.
pub struct Space {
    memory: Arc<Memory>,
    folder: TempDir,
    written: AtomicU64,
}

impl Space {
    /// Makes a folder in `parent`.
    pub fn new(memory: Arc<Memory>, parent: &Path) -> Result<Arc<Self>, StateError> {
        let folder = tempfile::Builder::new().prefix("spill-").tempdir_in(parent);
        let folder = folder
            .map_err(|error| StateError::Disk { folder: parent.display().to_string(), cause: error.to_string() })?;
        Ok(Arc::new(Self { memory, folder, written: AtomicU64::new(0) }))
    }

    /// In the system's temporary folder, with a budget of its own.
    pub fn temporary(bytes: usize) -> Result<Arc<Self>, StateError> {
        Self::new(Memory::new(bytes), &std::env::temp_dir())
    }

    /// Counts `bytes` against the budget.
    pub fn charge(&self, bytes: usize) -> Charge {
        let mut charge = Charge { memory: self.memory.clone(), bytes: 0 };
        charge.set(bytes);
        charge
    }

    /// The whole budget of the process, in bytes.
    pub fn budget(&self) -> usize {
        self.memory.budget
    }

    /// For a library that names its own files.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Whether the budget is spent.
    pub fn is_short(&self) -> bool {
        self.memory.is_spent()
    }

    /// Whether it would soon be short.
    pub fn is_tight(&self) -> bool {
        self.memory.used.load(Ordering::Relaxed) > self.memory.limit / 4 * 3
    }

    /// Whether one that holds `bytes` should move them to disk. Too little is not worth it.
    pub fn wants_back(&self, bytes: usize) -> bool {
        self.is_short() && bytes > self.memory.limit / 256
    }

    /// What one of many things that are under way at once may keep in memory.
    pub fn allowance(&self) -> usize {
        (self.memory.limit / 64).clamp(256 << 10, 128 << 20)
    }

    /// Notes that so many bytes have gone to disk.
    pub fn count_written(&self, bytes: u64) {
        self.written.fetch_add(bytes, Ordering::Relaxed);
    }

    /// The bytes that have gone to disk since the last call.
    pub fn take_written(&self) -> u64 {
        self.written.swap(0, Ordering::Relaxed)
    }

    /// Names this folder as the place of a failure.
    pub fn error(&self, cause: impl fmt::Display) -> StateError {
        StateError::Disk { folder: self.folder.path().display().to_string(), cause: cause.to_string() }
    }

    /// The same, for a file that is not as it was written.
    pub(crate) fn damaged(&self, cause: &'static str) -> StateError {
        StateError::Damaged { folder: self.folder.path().display().to_string(), cause }
    }

    /// A number that nothing else in this process has.
    pub(crate) fn serial() -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        NEXT.fetch_add(1, Ordering::Relaxed)
    }

    /// That of the file with this serial number.
    pub(crate) fn path(&self, serial: u64) -> PathBuf {
        self.folder.path().join(serial.to_string())
    }

    pub(crate) fn block_cache(&self) -> Arc<Cache> {
        self.memory.cache.clone()
    }

    /// Puts `bytes` on disk.
    pub fn write(self: &Arc<Self>, bytes: &[u8]) -> Result<SpilledBytes, StateError> {
        let spilled = SpilledBytes { space: self.clone(), serial: Self::serial(), len: bytes.len() };
        self.count_written(bytes.len() as u64);
        fs::write(self.path(spilled.serial), bytes).map_err(|error| self.error(error))?;
        Ok(spilled)
    }
}

/// Bytes on disk, until it is dropped.
pub struct SpilledBytes {
    /// Where they are.
    pub space: Arc<Space>,
    serial: u64,
    len: usize,
}

impl SpilledBytes {
    /// Reads them back.
    pub fn read(&self) -> Result<Vec<u8>, StateError> {
        let bytes = fs::read(self.space.path(self.serial)).map_err(|error| self.space.error(error))?;
        if bytes.len() == self.len { Ok(bytes) } else { Err(self.space.damaged("it has been cut short")) }
    }
}

impl Drop for SpilledBytes {
    /// What cannot be removed now goes with the folder.
    fn drop(&mut self) {
        _ = fs::remove_file(self.space.path(self.serial));
    }
}

impl fmt::Debug for SpilledBytes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} bytes on disk", self.len)
    }
}
