//! The immutable files of runs. Each is one of `lsm-tree`'s tables, and is here, in the store, or both.
//!
//! A table's value is the header of a version and then its bytes. Its keys are at most 64 KiB long. So of a long key it has
//! the start and a running number, and the rest is in the value, behind the header.

use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;
use std::ops::Bound::{Excluded, Included};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use lsm_tree::table::Writer;
use lsm_tree::table::filter::BloomConstructionPolicy;
use lsm_tree::table::filter::standard_bloom::Builder as Bloom;
use lsm_tree::{Cache, Checksum, DescriptorTable, InternalValue, SeqNo, Slice, Table, ValueType};
use parking_lot::Mutex;
use sponge_coders::{DecodeError, Reader, put_prefixed};
use sponge_store::{FileStore, SavedFile, SavedRange, StoreError};
use tokio::runtime::Handle;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::xxh3_128;

use super::record::Version;
use super::scan::Source;
use crate::blocking::blocking;
use crate::error::StateError;
use crate::key_groups::Owner;
use crate::keys::{KeyRange, after_all_with, is_looked_up};
use crate::memory::Space;

/// A file is ended once it has this much. It is the unit that is stored and fetched.
const FILE_BYTES: usize = 4 << 20;
const LONG_KEY_BYTES: usize = 16 << 10;
/// The bounds of a file's keys are cut to this length.
const BOUND_BYTES: usize = 256;
const OPEN_FILES: usize = 128;
/// The size of the blocks of a file that is only scanned.
const SCANNED_BLOCK_BYTES: u32 = 16 << 10;

const WRONG_CHECKSUM: &str = "it does not match its checksum";

/// The state files of one job on this machine.
pub struct Files {
    pub(super) space: Arc<Space>,
    descriptors: Arc<DescriptorTable>,
    by_name: Mutex<HashMap<String, Weak<StateFile>>>,
    /// The partitions that could give memory back.
    pub(super) flushable: Mutex<Vec<Weak<dyn Flushable>>>,
}

/// What has a memtable.
pub(super) trait Flushable: Send + Sync {
    fn memory(&self) -> usize;

    fn flush(self: Arc<Self>) -> Result<(), StateError>;
}

/// Where the files come from that are not on this machine yet.
#[derive(Clone)]
pub struct Remote {
    /// That place.
    pub store: Arc<dyn FileStore>,
    /// On which a step waits for a file.
    pub runtime: Handle,
    /// Ends every such wait.
    pub closed: CancellationToken,
}

impl Files {
    /// With none yet.
    pub fn new(space: Arc<Space>) -> Arc<Self> {
        let descriptors = Arc::new(DescriptorTable::new(OPEN_FILES));
        Arc::new(Self { space, descriptors, by_name: Mutex::default(), flushable: Mutex::default() })
    }

    /// The memory and the folder of the job.
    pub fn space(&self) -> &Arc<Space> {
        &self.space
    }

    fn path(&self, id: u64) -> PathBuf {
        self.space.path(id)
    }

    fn cache(&self) -> Arc<Cache> {
        self.space.block_cache()
    }

    fn error(&self, error: lsm_tree::Error) -> StateError {
        match error {
            lsm_tree::Error::Io(cause) if cause.kind() == ErrorKind::UnexpectedEof => {
                self.space.damaged("it has been cut short")
            }
            lsm_tree::Error::Io(cause) => self.space.error(cause),
            lsm_tree::Error::ChecksumMismatch { .. } => self.space.damaged(WRONG_CHECKSUM),
            _ => self.space.damaged("it cannot be decoded"),
        }
    }

    fn register(self: &Arc<Self>, saved: SavedFile, id: u64, remote: Option<Remote>) -> Arc<StateFile> {
        let SavedFile { name, bytes, keys } = saved;
        let (keys, is_stored) = (keys.start..keys.end, AtomicBool::new(remote.is_some()));
        let file = Arc::new(StateFile {
            name,
            bytes,
            keys,
            id,
            table: OnceCell::new(),
            is_stored,
            remote,
            files: self.clone(),
        });
        self.by_name.lock().insert(file.name.clone(), Arc::downgrade(&file));
        file
    }

    /// The file that is here under this name, or else the one in the store.
    pub(super) fn find(
        self: &Arc<Self>,
        saved: &SavedFile,
        remote: Option<&Remote>,
    ) -> Result<Arc<StateFile>, StateError> {
        let known = self.by_name.lock().get(&saved.name).and_then(Weak::upgrade);
        let stored = || Some(self.register(saved.clone(), Space::serial(), Some(remote?.clone())));
        Ok(known.or_else(stored).ok_or(DecodeError::Invalid("name of a state file"))?)
    }

    /// Has the next checkpoint store a file again, if that is here.
    pub fn on_lost_by_store(&self, name: &str) {
        let known = self.by_name.lock().get(name).and_then(Weak::upgrade);
        if let Some(file) = known.filter(|file| file.is_here()) {
            file.is_stored.store(false, Ordering::Relaxed);
        }
    }

    /// Links the stored files that `other`, a job on the same disk, has here. They stay for as long as the result does.
    pub fn link_all_of(self: &Arc<Self>, other: &Self, remote: &Remote) -> Vec<Arc<StateFile>> {
        let theirs = Vec::from_iter(other.by_name.lock().values().filter_map(Weak::upgrade));
        let link = |theirs: Arc<StateFile>| {
            let checksum = theirs.table.get().filter(|_| theirs.is_stored())?.checksum();
            let ours = self.register(theirs.describe(), Space::serial(), Some(remote.clone()));
            // One that is damaged, or cannot be linked, is fetched.
            theirs.content().ok()?;
            std::fs::hard_link(other.path(theirs.id), self.path(ours.id)).ok()?;
            ours.table.set(ours.open(checksum).ok()?).ok()?;
            Some(ours)
        };
        blocking(|| theirs.into_iter().filter_map(link).collect())
    }

    /// Keeps a file that another worker has sent.
    pub fn receive(self: &Arc<Self>, saved: SavedFile, content: &[u8]) -> Result<Arc<StateFile>, StateError> {
        if let Ok(known) = self.find(&saved, None) {
            return Ok(known);
        }
        let file = self.register(saved, Space::serial(), None);
        _ = file.table.set(file.write_and_open(content)?);
        Ok(file)
    }
}

/// One file. The local copy is removed when this is dropped.
pub struct StateFile {
    name: String,
    bytes: u64,
    pub(super) keys: KeyRange,
    /// Names the local copy, and its blocks in the cache.
    id: u64,
    table: OnceCell<Table>,
    is_stored: AtomicBool,
    remote: Option<Remote>,
    files: Arc<Files>,
}

impl StateFile {
    /// Its size.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Each of `files` once.
    pub fn distinct(files: impl IntoIterator<Item = Arc<Self>>) -> Vec<Arc<Self>> {
        let mut seen = HashSet::new();
        files.into_iter().filter(|file| seen.insert(file.id)).collect()
    }

    /// Whether the store has it.
    pub fn is_stored(&self) -> bool {
        self.is_stored.load(Ordering::Relaxed)
    }

    /// Whether this machine has it.
    pub fn is_here(&self) -> bool {
        self.table.initialized()
    }

    /// What a checkpoint says of it.
    pub fn describe(&self) -> SavedFile {
        let keys = SavedRange { start: self.keys.start.clone(), end: self.keys.end.clone() };
        SavedFile { name: self.name.clone(), bytes: self.bytes, keys }
    }

    /// All of a file that is here.
    pub fn content(&self) -> Result<Bytes, StateError> {
        let content = blocking(|| std::fs::read(self.files.path(self.id)));
        let content = content.map_err(|error| self.files.space.error(error))?;
        // Or the store would seal the damage, in place of a good checkpoint.
        if self.table.get().is_some_and(|table| table.checksum().into_u128() != xxh3_128(&content)) {
            return Err(self.files.space.damaged(WRONG_CHECKSUM));
        }
        Ok(content.into())
    }

    /// Puts it into `store`.
    pub async fn upload(&self, store: &dyn FileStore) -> Result<(), StateError> {
        store.put_file(&self.name, self.content()?).await?;
        self.is_stored.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Gets it from the store, unless it is here.
    pub async fn fetch(&self) -> Result<(), StateError> {
        let download = || async {
            let remote = self.remote.as_ref().ok_or_else(|| StoreError::Missing(self.name.clone()))?;
            self.write_and_open(&remote.store.get_file(&self.name).await?)
        };
        self.table.get_or_try_init(download).await.map(drop)
    }

    /// The same, and waits for the disk. Gigabytes of unwritten pages would hold up every other write to that.
    pub async fn prefetch(&self) -> Result<(), StateError> {
        self.fetch().await?;
        let synced = blocking(|| std::fs::File::open(self.files.path(self.id))?.sync_data());
        synced.map_err(|error| self.files.space.error(error))
    }

    fn write_and_open(&self, content: &[u8]) -> Result<Table, StateError> {
        blocking(|| std::fs::write(self.files.path(self.id), content))
            .map_err(|error| self.files.space.error(error))?;
        self.open(Checksum::from_raw(xxh3_128(content)))
    }

    fn open(&self, checksum: Checksum) -> Result<Table, StateError> {
        let files = &self.files;
        let descriptors = Some(files.descriptors.clone());
        Table::recover(files.path(self.id), checksum, 0, self.id, files.cache(), descriptors, false, false)
            .map_err(|error| files.error(error))
    }

    /// Waits for a file that is not here yet.
    fn table(&self) -> Result<&Table, StateError> {
        if let Some(Remote { runtime, closed, .. }) = self.remote.as_ref().filter(|_| !self.is_here()) {
            blocking(|| runtime.block_on(closed.run_until_cancelled(self.fetch()))).transpose()?;
        }
        self.table.get().ok_or_else(|| StoreError::Unavailable("be read by a job that has stopped".into()).into())
    }

    pub(super) fn get(self: &Arc<Self>, key: &[u8]) -> Result<Option<Version>, StateError> {
        if key.len() >= LONG_KEY_BYTES {
            let found = self.clone().scan(key.to_vec()..[key, &[0]].concat(), false).next().transpose()?;
            return Ok(found.map(|(_, version)| version));
        }
        let found =
            self.table()?.get(key, SeqNo::MAX, Bloom::get_hash(key)).map_err(|error| self.files.error(error))?;
        Ok(found.map(decode).transpose()?.map(|(_, version)| version))
    }

    /// The versions in `range`. What is read `in_bulk` does not go into the cache.
    pub(super) fn scan(self: Arc<Self>, range: KeyRange, in_bulk: bool) -> Source {
        let items = match self.items(&range, in_bulk) {
            Ok(items) => items,
            Err(error) => return Box::new(std::iter::once(Err(error))),
        };
        let versions = items.map(move |item| Ok(decode(item.map_err(|error| self.files.error(error))?)?));
        let is_wanted =
            move |key: &[u8]| key.len() < LONG_KEY_BYTES || (range.start[..] <= *key && *key < range.end[..]);
        Box::new(versions.filter(move |found| found.as_ref().map_or(true, |(key, _)| is_wanted(key))))
    }

    fn items(&self, range: &KeyRange, in_bulk: bool) -> Result<Items, StateError> {
        let table = self.table()?;
        if in_bulk && range.start <= self.keys.start && self.keys.end <= range.end {
            return Ok(Box::new(table.scan().map_err(|error| self.files.error(error))?));
        }
        let start = &range.start[..range.start.len().min(LONG_KEY_BYTES)];
        let end = range.end.get(..LONG_KEY_BYTES).map_or_else(|| range.end.clone(), after_all_with);
        Ok(Box::new(table.range((Included(Slice::from(start)), Excluded(Slice::from(end))))))
    }
}

type Items = Box<dyn Iterator<Item = lsm_tree::Result<InternalValue>> + Send>;

impl std::fmt::Debug for StateFile {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "state file {}", self.name)
    }
}

impl Drop for StateFile {
    /// What cannot be removed now goes with the folder.
    fn drop(&mut self) {
        let mut by_name = self.files.by_name.lock();
        if by_name.get(&self.name).is_some_and(|file| file.strong_count() == 0) {
            by_name.remove(&self.name);
        }
        drop(by_name);
        self.files.descriptors.remove_for_table(&(self.id, 0).into());
        _ = std::fs::remove_file(self.files.path(self.id));
    }
}

fn decode(item: InternalValue) -> Result<(Slice, Version), DecodeError> {
    let mut key = item.key.user_key;
    let version = Version::read(&mut Reader::new(&item.value), |reader| {
        if let Some(start) = key.get(..LONG_KEY_BYTES) {
            key = [start, reader.prefixed()?].concat().into();
        }
        Ok(reader.rest())
    })?;
    Ok((key, version))
}

struct OpenFile {
    writer: Writer,
    first: Slice,
    last: Slice,
    bytes: usize,
    long_keys: u32,
}

/// Writes the files of one run. Each key must be greater than the one before.
pub struct RunWriter {
    files: Arc<Files>,
    written: Vec<Arc<StateFile>>,
    open: Option<OpenFile>,
    /// The id of the file that is open, or of the next.
    id: u64,
    scratch: Vec<u8>,
}

impl RunWriter {
    pub(super) fn new(files: &Arc<Files>) -> Self {
        Self { files: files.clone(), written: Vec::new(), open: None, id: Space::serial(), scratch: Vec::new() }
    }

    /// Adds a record.
    pub fn put(&mut self, key: &[u8], owner: Owner, value: &[u8]) -> Result<(), StateError> {
        self.add(key.into(), owner.0.to_be_bytes(), value)
    }

    pub(super) fn add_version(&mut self, key: Slice, version: &Version) -> Result<(), StateError> {
        self.add(key, version.header(), version.bytes())
    }

    fn add(&mut self, key: Slice, header: [u8; 2], value: &[u8]) -> Result<(), StateError> {
        debug_assert!(self.open.as_ref().is_none_or(|open| open.last < key));
        if self.open.as_ref().is_some_and(|it| it.bytes >= FILE_BYTES || is_looked_up(&it.first) != is_looked_up(&key))
        {
            self.end_file()?;
        }
        let open = match &mut self.open {
            Some(open) => open,
            none => none.insert(begin_file(&self.files, self.id, &key)?),
        };
        self.scratch.clear();
        self.scratch.extend(header);
        let mut written_key = key.clone();
        if let Some((start, rest)) = key.split_at_checked(LONG_KEY_BYTES) {
            open.long_keys += 1;
            written_key = [start, &open.long_keys.to_be_bytes()].concat().into();
            put_prefixed(&mut self.scratch, rest);
        }
        self.scratch.extend_from_slice(value);
        open.bytes += key.len() + self.scratch.len();
        open.last = key;
        let item = InternalValue::from_components(written_key, &self.scratch[..], 0, ValueType::Value);
        open.writer.write(item).map_err(|error| self.files.error(error))
    }

    fn end_file(&mut self) -> Result<(), StateError> {
        let Some(OpenFile { writer, first, last, .. }) = self.open.take() else { return Ok(()) };
        let Some((_, checksum)) = writer.finish().map_err(|error| self.files.error(error))? else { return Ok(()) };
        let bytes = self.files.path(self.id).metadata().map_err(|error| self.files.space.error(error))?.len();
        let keys = SavedRange {
            start: first[..first.len().min(BOUND_BYTES)].to_vec(),
            end: last.get(..BOUND_BYTES).map_or_else(|| [&last[..], &[0]].concat(), after_all_with),
        };
        let id = std::mem::replace(&mut self.id, Space::serial());
        let file =
            self.files.register(SavedFile { name: uuid::Uuid::new_v4().simple().to_string(), bytes, keys }, id, None);
        _ = file.table.set(file.open(checksum)?);
        self.written.push(file);
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Vec<Arc<StateFile>>, StateError> {
        self.end_file()?;
        Ok(std::mem::take(&mut self.written))
    }
}

impl Drop for RunWriter {
    /// Removes a file that it has not finished, as on a full disk.
    fn drop(&mut self) {
        _ = std::fs::remove_file(self.files.path(self.id));
    }
}

fn begin_file(files: &Files, id: u64, first: &Slice) -> Result<OpenFile, StateError> {
    let writer = Writer::new(files.path(id), 0, 0).map_err(|error| files.error(error))?.use_partitioned_index();
    let writer = if is_looked_up(first) {
        writer.use_partitioned_filter()
    } else {
        writer.use_bloom_policy(BloomConstructionPolicy::BitsPerKey(0.0)).use_data_block_size(SCANNED_BLOCK_BYTES)
    };
    Ok(OpenFile { writer, first: first.clone(), last: first.clone(), bytes: 0, long_keys: 0 })
}
