//! A memtable over runs.

use std::sync::Arc;

use lsm_tree::Slice;

use super::file::{Files, StateFile};
use super::memtable::{Memtable, Write};
use super::ranges::Ranges;
use super::record::Version;
use super::run::Run;
use super::scan::Source;
use crate::error::StateError;
use crate::key_groups::{KeyGroups, Owner};
use crate::keys::KeyRange;

/// A memtable with no more data than this is copied if it is shared, and goes into a manifest if it is saved.
pub(super) const SMALL_BYTES: usize = 32 << 10;
/// Fewer runs than this are not worth merging, in a tree whose records are looked up.
pub(super) const USUAL_FAN_IN: usize = 4;

/// The records of a partition at one moment, or some writes to those. A clone costs little, and never changes.
#[derive(Clone)]
pub struct Tree {
    pub(super) files: Arc<Files>,
    pub(super) groups: KeyGroups,
    pub(super) memtable: Arc<Memtable>,
    /// Oldest first.
    pub(super) runs: Arc<Vec<Run>>,
    /// For writes, the keys that they remove from the trees below. `None` if there is nothing below.
    pub(super) cleared: Option<Arc<Ranges>>,
    pub(super) serial: u64,
    /// The fewest runs that are merged.
    pub(super) fan_in: usize,
}

impl Tree {
    /// With no records, for the keys of these `groups`.
    pub fn new(files: &Arc<Files>, groups: KeyGroups) -> Self {
        let memtable = Arc::new(Memtable::new(files.space.charge(0)));
        Self {
            files: files.clone(),
            groups,
            memtable,
            runs: Arc::default(),
            cleared: None,
            serial: 0,
            fan_in: USUAL_FAN_IN,
        }
    }

    /// An empty tree for writes to this one.
    pub(super) fn overlay(&self) -> Self {
        let blank = Self::new(&self.files, self.groups.clone());
        Self { cleared: Some(Arc::default()), serial: self.serial, fan_in: self.fan_in, ..blank }
    }

    /// Whether it has no records, not even removed ones.
    pub fn is_empty(&self) -> bool {
        self.memtable.is_empty() && self.runs.is_empty()
    }

    /// The files of the runs that are on disk.
    pub fn files(&self) -> Vec<Arc<StateFile>> {
        self.runs.iter().flat_map(|run| run.files().to_vec()).collect()
    }

    /// What it takes in memory.
    pub(super) fn weight(&self) -> usize {
        self.memtable.weight() + self.runs.iter().map(Run::weight).sum::<usize>()
    }

    pub(super) fn get(&self, key: &[u8], owner: Owner) -> Result<Option<Version>, StateError> {
        if let Some(version) = self.memtable.get(key) {
            return Ok(Some(version.clone()));
        }
        self.runs.iter().rev().filter(|run| run.groups.owns(owner)).find_map(|run| run.get(key).transpose()).transpose()
    }

    /// Its layers, newest first.
    pub(super) fn scan(&self, ranges: &[KeyRange], sources: &mut Vec<Source>) {
        if !self.memtable.is_empty() {
            let (memtable, ranges) = (self.memtable.clone(), ranges.to_vec());
            sources.push(Box::new(ranges.into_iter().flat_map(move |range| memtable.clone().scan(range)).map(Ok)));
        }
        let runs = self.runs.iter().rev().filter(|run| ranges.iter().any(|range| run.may_have(range)));
        sources.extend(runs.map(|run| run.scan(ranges, false)));
    }

    pub(super) fn may_have(&self, range: &KeyRange) -> bool {
        self.memtable.has_any(range) || self.runs.iter().any(|run| run.may_have(range))
    }

    /// Makes a run of the memtable.
    pub(super) fn freeze(&mut self) {
        if !self.memtable.is_empty() {
            let frozen = std::mem::replace(&mut self.memtable, Arc::new(Memtable::new(self.files.space.charge(0))));
            Arc::make_mut(&mut self.runs).push(Run::in_memory(frozen, &self.groups));
        }
    }

    pub(super) fn freeze_if_large(&mut self) {
        if self.memtable.data_bytes() > SMALL_BYTES {
            self.freeze();
        }
    }

    /// Moves its runs to disk.
    pub(super) fn flush_runs(&self) -> Result<(), StateError> {
        self.runs.iter().try_for_each(|run| run.flush(&self.files))
    }

    pub(super) fn push_run(&mut self, run: Run) {
        self.freeze();
        Arc::make_mut(&mut self.runs).push(run);
    }

    /// Before a write, makes a run of a memtable that is shared and too large to copy.
    fn unshare_memtable(&mut self) {
        if Arc::strong_count(&self.memtable) > 1 {
            self.freeze_if_large();
        }
    }

    pub(super) fn write(&mut self, key: Slice, mut write: Write) {
        self.unshare_memtable();
        write.is_new |= self.cleared.is_none() && self.runs.is_empty();
        Arc::make_mut(&mut self.memtable).insert(key, write);
    }

    /// Removes the records in `range`, at a cost that does not depend on how many of them are on disk.
    pub(super) fn clear(&mut self, range: &KeyRange) {
        if self.memtable.has_any(range) {
            self.unshare_memtable();
            Arc::make_mut(&mut self.memtable).forget(range);
        }
        if !self.runs.is_empty() {
            let runs = Arc::make_mut(&mut self.runs);
            for run in runs.iter_mut() {
                run.hide(range);
            }
            runs.retain(|run| run.merging.is_some() || !run.is_spent());
        }
        if let Some(cleared) = &mut self.cleared {
            Arc::make_mut(cleared).insert(range.clone());
        }
    }

    /// Takes in writes that were made on top of it.
    pub(super) fn apply(&mut self, writes: Self) {
        for range in writes.cleared.iter().flat_map(|cleared| cleared.iter()) {
            self.clear(&range);
        }
        for run in Arc::unwrap_or_clone(writes.runs) {
            self.push_run(run);
        }
        if self.memtable.is_empty() && self.cleared.is_some() {
            self.memtable = writes.memtable;
        } else {
            for (key, write) in Arc::unwrap_or_clone(writes.memtable).into_writes() {
                self.write(key, write);
            }
        }
        (self.serial, self.fan_in) = (self.serial.max(writes.serial), writes.fan_in);
    }

    /// Takes its own key groups of another partition's records. It must have none of those groups' yet.
    pub(super) fn inherit(&mut self, mut origin: Self) {
        origin.freeze_if_large();
        let share = |run: &Run| run.shared_with(&self.groups);
        let theirs = Vec::from_iter(origin.runs.iter().map(share).filter(|run| run.groups.count() > 0));
        self.runs = Arc::new(by_size(self.runs.to_vec(), theirs));
        for (key, version) in origin.memtable.iter() {
            if self.groups.owns(version.owner) {
                self.write(key.clone(), Write { version: version.clone(), is_new: false });
            }
        }
        self.serial = self.serial.max(origin.serial);
    }
}

/// Joins the runs of different key groups. Each list keeps its order, and large runs go first, where merges spare them.
fn by_size(ours: Vec<Run>, theirs: Vec<Run>) -> Vec<Run> {
    let (mut ours, mut theirs, mut all) = (ours.into_iter().peekable(), theirs.into_iter().peekable(), Vec::new());
    let size = |run: Option<&Run>| run.map(|run| run.bytes_of(&run.groups));
    while let Some(next) = if size(ours.peek()) >= size(theirs.peek()) { ours.next() } else { theirs.next() } {
        all.push(next);
    }
    all
}
