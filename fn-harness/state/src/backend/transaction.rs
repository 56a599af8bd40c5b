//! Reads and writes that nobody else sees until they are committed.

use std::sync::Arc;

use lsm_tree::Slice;

use super::file::{Files, RunWriter};
use super::memtable::Write;
use super::merge::Merge;
use super::record::{Record, Version};
use super::run::Run;
use super::scan::Scan;
use super::tree::Tree;
use crate::blocking::blocking;
use crate::error::StateError;
use crate::key_groups::{KeyGroups, Owner};
use crate::keys::KeyRange;
use crate::memory::Space;

/// The fewest runs that are merged in a tree that is only scanned.
const WIDE_FAN_IN: usize = 48;

const RECORDS_WORTH_A_FILE: usize = 8192;

/// The writes of a transaction. If they are dropped, they have not happened.
#[derive(Clone)]
pub struct Writes(pub(super) Tree);

/// A view of the records as they were when it began, with its own writes on top. Those go to disk if they must.
#[derive(Clone)]
pub struct Transaction {
    /// Oldest first.
    below: Vec<Tree>,
    writes: Tree,
}

impl Transaction {
    /// On top of `tree`.
    pub fn over(tree: Tree) -> Self {
        Self { writes: tree.overlay(), below: vec![tree] }
    }

    /// On top of nothing. For sorting, and for building a tree.
    pub fn blank(files: &Arc<Files>, groups: KeyGroups) -> Self {
        Self { writes: Tree::new(files, groups), below: Vec::new() }
    }

    /// One for what is written once and then scanned.
    pub fn for_sorting(files: &Arc<Files>) -> Self {
        let mut sorting = Self::blank(files, KeyGroups::ALL);
        sorting.merge_rarely();
        sorting
    }

    /// A transaction within this one, which also sees the `earlier` writes.
    pub fn nested<'a>(&self, earlier: impl IntoIterator<Item = &'a Writes>) -> Self {
        let below = self.below.iter().chain([&self.writes]).cloned().chain(earlier.into_iter().map(|it| it.0.clone()));
        Self { below: below.collect(), writes: self.writes.overlay() }
    }

    /// Ends it.
    pub fn into_writes(self) -> Writes {
        Writes(self.writes)
    }

    /// Ends one that began [blank](Self::blank).
    pub fn into_tree(self) -> Tree {
        debug_assert!(self.below.is_empty());
        self.writes
    }

    /// Takes in the writes of a nested one.
    pub fn apply(&mut self, writes: Writes) -> Result<(), StateError> {
        self.writes.apply(writes.0);
        self.keep_budget()
    }

    /// The key groups of its partition.
    pub fn groups(&self) -> &KeyGroups {
        &self.writes.groups
    }

    /// The memory and the folder of its job.
    pub fn space(&self) -> &Arc<Space> {
        &self.writes.files.space
    }

    /// Where its files go.
    pub fn files(&self) -> &Arc<Files> {
        &self.writes.files
    }

    /// Says that the records are only scanned, so that many runs do no harm.
    pub fn merge_rarely(&mut self) {
        self.writes.fan_in = WIDE_FAN_IN;
    }

    /// A number that is higher than any that a record of these key groups has had.
    pub fn next_serial(&mut self) -> u64 {
        self.writes.serial += 1;
        self.writes.serial
    }

    /// Has [`Self::next_serial`] stay above `serial`.
    pub fn skip_serials(&mut self, serial: u64) {
        self.writes.serial = self.writes.serial.max(serial);
    }

    /// Newest first.
    fn layers(&self) -> impl Iterator<Item = &Tree> {
        std::iter::once(&self.writes).chain(self.below.iter().rev())
    }

    /// The value of a record.
    pub fn get(&self, key: &[u8], owner: Owner) -> Result<Option<Slice>, StateError> {
        for layer in self.layers() {
            if let Some(version) = layer.get(key, owner)? {
                return Ok(version.value);
            } else if layer.cleared.as_ref().is_some_and(|cleared| cleared.contains(key)) {
                break;
            }
        }
        Ok(None)
    }

    /// The records in `range`.
    pub fn scan(&self, range: KeyRange) -> Result<Scan<'_>, StateError> {
        let (mut ranges, mut sources) = (Vec::from_iter((range.start < range.end).then_some(range)), Vec::new());
        for layer in self.layers() {
            layer.scan(&ranges, &mut sources);
            if let Some(cleared) = layer.cleared.as_ref().filter(|cleared| !cleared.is_empty()) {
                ranges = ranges.iter().flat_map(|range| cleared.gaps(range)).collect();
            }
        }
        Scan::new(sources)
    }

    /// The first of those.
    pub fn first(&self, range: KeyRange) -> Result<Option<Record>, StateError> {
        self.scan(range)?.next_record()
    }

    /// False only if there is no record in `range`. It reads no file.
    pub fn may_have(&self, range: &KeyRange) -> bool {
        self.layers().any(|layer| layer.may_have(range))
    }

    /// The size of its files.
    pub fn bytes_on_disk(&self) -> u64 {
        self.layers().flat_map(Tree::files).map(|file| file.bytes()).sum()
    }

    /// Sets a record.
    pub fn put(&mut self, key: &[u8], owner: Owner, value: &[u8]) -> Result<(), StateError> {
        self.write(key, Write { version: Version { owner, value: Some(value.into()) }, is_new: false })
    }

    /// Sets one that is not there. If it is removed soon, it leaves no trace.
    pub fn put_new(&mut self, key: &[u8], owner: Owner, value: &[u8]) -> Result<(), StateError> {
        self.write(key, Write { version: Version { owner, value: Some(value.into()) }, is_new: true })
    }

    /// Removes a record. One that is [shared](Owner::SHARED) among key groups must be [cleared](Self::clear) instead.
    pub fn remove(&mut self, key: &[u8], owner: Owner) -> Result<(), StateError> {
        self.write(key, Write { version: Version { owner, value: None }, is_new: false })
    }

    /// Removes the records in `range`. Runs remember the range until they are merged, so this is not for every key.
    pub fn clear(&mut self, range: &KeyRange) {
        if range.start < range.end && self.may_have(range) {
            self.writes.clear(range);
        }
    }

    fn write(&mut self, key: &[u8], write: Write) -> Result<(), StateError> {
        self.writes.write(key.into(), write);
        self.keep_budget()
    }

    /// Sets records that are not there. Many go straight to disk.
    pub fn put_all_new(&mut self, mut records: Vec<Record>) -> Result<(), StateError> {
        if records.len() < RECORDS_WORTH_A_FILE {
            return records.iter().try_for_each(|record| self.put_new(&record.key, record.owner, &record.value));
        }
        records.sort_unstable_by(|one, other| one.key[..].cmp(&other.key[..]));
        self.put_sorted(|writer| {
            records.iter().try_for_each(|record| writer.put(&record.key, record.owner, &record.value))
        })
    }

    /// Puts the records that `write` gives straight on disk.
    pub fn put_sorted(
        &mut self,
        write: impl FnOnce(&mut RunWriter) -> Result<(), StateError>,
    ) -> Result<(), StateError> {
        let mut writer = RunWriter::new(&self.writes.files);
        let files = blocking(|| write(&mut writer).and_then(|()| writer.finish()))?;
        self.count_spilled(files.iter().map(|file| file.bytes()).sum());
        if !files.is_empty() {
            self.writes.push_run(Run::of_files(files, &self.writes.groups));
        }
        Ok(())
    }

    fn count_spilled(&self, bytes: u64) {
        self.space().count_written(bytes);
    }

    fn keep_budget(&mut self) -> Result<(), StateError> {
        if self.writes.memtable.weight() <= 2 * self.space().allowance() || !self.space().is_short() {
            return Ok(());
        }
        self.count_spilled(self.writes.memtable.data_bytes() as u64);
        self.writes.freeze();
        self.writes.flush_runs()?;
        if let Some(merge) = Merge::begin(&mut self.writes)
            && let Some(merged) = blocking(|| merge.run(|| true))?
        {
            merge.end(&mut self.writes, merged);
        }
        Ok(())
    }
}
