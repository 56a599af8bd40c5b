//! The folder in which one job keeps what does not fit in memory.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::{fmt, fs, io};

use fjall::{Database, Keyspace, KeyspaceCreateOptions};
use sponge_store::Changes;
use tempfile::TempDir;

use super::{Charge, Memory};

/// A blob of this size is worth a file, which costs one write and is given back at once.
const FILE_BYTES: usize = 32 << 10;

/// A job's disk is full, or broken.
#[derive(Debug, Clone, thiserror::Error)]
#[error("Data that does not fit in memory cannot be kept in {0}: {1}. Make room there, or choose another --data-dir.")]
pub struct DiskError(String, String);

/// A job's share of the memory, and its folder. That is removed with the last data in it.
pub struct Space {
    memory: Arc<Memory>,
    /// Opened when it is first needed, and closed before the folder goes.
    database: OnceLock<Result<(Keyspace, Database), DiskError>>,
    folder: TempDir,
    serial: AtomicU64,
    written: AtomicU64,
}

impl Space {
    /// Makes a folder in `parent`.
    pub fn new(memory: Arc<Memory>, parent: &Path) -> Result<Arc<Self>, DiskError> {
        let folder = tempfile::Builder::new().prefix("spill-").tempdir_in(parent);
        let folder = folder.map_err(|error| DiskError(parent.display().to_string(), error.to_string()))?;
        let (database, serial, written) = Default::default();
        Ok(Arc::new(Self { memory, database, folder, serial, written }))
    }

    /// Counts `bytes` against the budget.
    pub fn charge(&self, bytes: usize) -> Charge {
        let mut charge = Charge { memory: self.memory.clone(), bytes: 0 };
        charge.set(bytes);
        charge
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

    /// For the records of a snapshot, which go to disk beyond its allowance.
    pub fn changes(&self) -> Changes {
        Changes::bounded(self.allowance(), self.folder.path().into())
    }

    fn count_written(&self, bytes: u64) {
        self.written.fetch_add(bytes, Ordering::Relaxed);
    }

    /// The bytes that have gone to disk since the last call.
    pub fn take_written(&self) -> u64 {
        self.written.swap(0, Ordering::Relaxed)
    }

    /// Names this folder as the place of a failure.
    pub fn error(&self, cause: impl fmt::Display) -> DiskError {
        DiskError(self.folder.path().display().to_string(), cause.to_string())
    }

    pub(super) fn database_error(&self, error: fjall::Error) -> DiskError {
        match error {
            fjall::Error::Io(cause) | fjall::Error::Storage(fjall::LsmError::Io(cause)) => self.error(cause),
            fjall::Error::Poisoned => self.error("a write has failed"),
            other => self.error(other),
        }
    }

    /// A number that nothing else here has.
    pub fn serial(&self) -> u64 {
        self.serial.fetch_add(1, Ordering::Relaxed)
    }

    pub(super) fn keyspace(&self) -> Result<&Keyspace, DiskError> {
        let open = || {
            let bytes = (self.memory.limit as u64 / 16).clamp(1 << 20, 64 << 20);
            let builder = Database::builder(self.folder.path().join("tables")).manual_journal_persist(true);
            let database = builder.cache_size(bytes).worker_threads(2).open()?;
            let options = || KeyspaceCreateOptions::default().manual_journal_persist(true).max_memtable_size(bytes);
            Ok((database.keyspace("all", options)?, database))
        };
        let opened = self.database.get_or_init(|| open().map_err(|error| self.database_error(error)));
        opened.as_ref().map(|(keyspace, _)| keyspace).map_err(Clone::clone)
    }

    pub(super) fn insert(&self, key: &[u8], value: &[u8]) -> Result<(), DiskError> {
        self.count_written((key.len() + value.len()) as u64);
        self.keyspace()?.insert(key, value).map_err(|error| self.database_error(error))
    }

    /// Puts `bytes` on disk.
    pub fn write(self: &Arc<Self>, bytes: &[u8]) -> Result<SpilledBytes, DiskError> {
        let blob = SpilledBytes { space: self.clone(), serial: self.serial(), len: bytes.len() };
        match blob.file() {
            Some(path) => {
                self.count_written(bytes.len() as u64);
                fs::write(path, bytes).map_err(|error| self.error(error))?;
            }
            None => self.insert(&blob.serial.to_be_bytes(), bytes)?,
        }
        Ok(blob)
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
    fn file(&self) -> Option<PathBuf> {
        (self.len >= FILE_BYTES).then(|| self.space.folder.path().join(self.serial.to_string()))
    }

    /// Reads them back.
    pub fn read(&self) -> Result<Vec<u8>, DiskError> {
        let space = &self.space;
        let bytes = match self.file() {
            Some(path) => fs::read(path).map_err(|error| space.error(error))?,
            None => {
                let found = space.keyspace()?.get(self.serial.to_be_bytes());
                found.map_err(|error| space.database_error(error))?.map_or(Vec::new(), |bytes| bytes.to_vec())
            }
        };
        if bytes.len() == self.len { Ok(bytes) } else { Err(space.error("a file has been cut short")) }
    }
}

impl Drop for SpilledBytes {
    /// What cannot be removed now goes with the folder.
    fn drop(&mut self) {
        match self.file() {
            Some(path) => drop(fs::remove_file(path)),
            None => drop(self.space.keyspace().map(|keyspace| keyspace.remove(self.serial.to_be_bytes()))),
        }
    }
}

impl fmt::Debug for SpilledBytes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} bytes on disk", self.len)
    }
}

impl sponge_windows::SpillFile for SpilledBytes {
    fn read(&self, out: &mut Vec<u8>) -> io::Result<()> {
        out.extend(self.read().map_err(|DiskError(_, cause)| io::Error::other(cause))?);
        Ok(())
    }
}
