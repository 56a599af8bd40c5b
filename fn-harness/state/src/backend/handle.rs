//! The committed state of a partition.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::file::{Files, Flushable};
use super::merge::Merge;
use super::transaction::{Transaction, Writes};
use super::tree::Tree;
use crate::blocking::{blocking, compute};
use crate::error::StateError;
use crate::key_groups::KeyGroups;

/// A partition with more merges than this under way takes no step, since they do not keep up.
const MOST_MERGES: usize = 3;

/// The job can do without a merge, so one that finds no room is tried again after this.
const MERGE_AGAIN_AFTER: Duration = Duration::from_secs(30);

struct Committed {
    tree: Tree,
    /// The last commit, which the next reader applies. So a commit costs the worker's loop nothing.
    unapplied: Option<Writes>,
    /// Why a merge has failed.
    fault: Option<StateError>,
    /// When one has last found no room on the disk.
    no_room_at: Option<Instant>,
}

struct Shared {
    committed: Mutex<Committed>,
    merged: Condvar,
}

/// Its lock is never held while a file is read or written.
#[derive(Clone)]
pub struct StateHandle(Arc<Shared>);

impl StateHandle {
    /// With no records, for the keys of these `groups`.
    pub fn new(files: &Arc<Files>, groups: KeyGroups) -> Self {
        let committed = Committed { tree: Tree::new(files, groups), unapplied: None, fault: None, no_room_at: None };
        let shared = Arc::new(Shared { committed: committed.into(), merged: Condvar::new() });
        let mut flushable = files.flushable.lock();
        flushable.retain(|other| other.strong_count() > 0);
        flushable.push(Arc::downgrade(&shared) as Weak<dyn Flushable>);
        Self(shared)
    }

    /// Begins the transaction of a step. Each must end before the next begins.
    pub fn begin(&self) -> Result<Transaction, StateError> {
        let weight = self.0.committed.lock().unapplied.as_ref().map_or(0, |writes| writes.0.memtable.weight());
        let files = compute(weight, || self.0.applied().tree.files.clone());
        give_memory_back(&files)?;
        let mut committed = self.0.applied();
        self.0.begin_merge(&mut committed);
        while committed.fault.is_none() && is_crowded(&committed.tree) {
            blocking(|| self.0.merged.wait_for(&mut committed, Duration::from_secs(1)));
        }
        committed.fault.clone().map_or_else(|| Ok(Transaction::over(committed.tree.clone())), Err)
    }

    /// Keeps the writes of such a transaction.
    pub fn commit(&self, transaction: Transaction) {
        let writes = transaction.into_writes();
        self.0.applied().unapplied = Some(writes);
    }

    /// Commits what `change` does, unless that fails.
    pub fn update(&self, change: impl FnOnce(&mut Transaction) -> Result<(), StateError>) -> Result<(), StateError> {
        let mut transaction = self.begin()?;
        change(&mut transaction)?;
        self.commit(transaction);
        Ok(())
    }

    /// What has been committed, whatever a step is doing.
    pub fn snapshot(&self) -> Tree {
        let mut committed = self.0.applied();
        committed.tree.freeze_if_large();
        committed.tree.clone()
    }

    /// Takes its own key groups of the records of a partition that is no more. No transaction may be open.
    pub fn inherit(&self, origin: Tree) {
        self.0.applied().tree.inherit(origin);
    }
}

fn is_crowded(tree: &Tree) -> bool {
    let mut merges = Vec::from_iter(tree.runs.iter().filter_map(|run| Some(run.merging.as_ref()?.id)));
    merges.dedup();
    merges.len() > MOST_MERGES
}

/// While memory is short, moves the largest memtables of the job to disk.
fn give_memory_back(files: &Files) -> Result<(), StateError> {
    while files.space.is_short() {
        let all = Vec::from_iter(files.flushable.lock().iter().filter_map(Weak::upgrade));
        match all.into_iter().map(|it| (it.memory(), it)).max_by_key(|(bytes, _)| *bytes) {
            Some((bytes, largest)) if files.space.wants_back(bytes) => largest.flush()?,
            _ => break,
        }
    }
    Ok(())
}

impl Shared {
    fn applied(&self) -> MutexGuard<'_, Committed> {
        let mut committed = self.committed.lock();
        if let Some(writes) = committed.unapplied.take() {
            committed.tree.apply(writes.0);
        }
        committed
    }

    fn begin_merge(self: &Arc<Self>, committed: &mut Committed) {
        if committed.no_room_at.is_some_and(|at| at.elapsed() < MERGE_AGAIN_AFTER) {
            return;
        }
        let Some(merge) = Merge::begin(&mut committed.tree) else { return };
        let partition = Arc::downgrade(self);
        let work = move || {
            let merged = merge.run(|| partition.strong_count() > 0);
            let Some(shared) = partition.upgrade() else { return };
            let mut committed = shared.committed.lock();
            match merged {
                Ok(Some(run)) => merge.end(&mut committed.tree, run),
                Ok(None) => {}
                Err(StateError::Disk { .. }) => {
                    merge.give_up(&mut committed.tree);
                    committed.no_room_at = Some(Instant::now());
                }
                Err(error) => committed.fault = Some(error),
            }
            shared.merged.notify_all();
            // Removing files takes time.
            drop(committed);
            drop(merge);
        };
        if let Err(error) = std::thread::Builder::new().name("merge".into()).spawn(work) {
            committed.fault = Some(committed.tree.files.space.error(error));
        }
    }
}

impl Flushable for Shared {
    fn memory(&self) -> usize {
        let committed = self.committed.lock();
        committed.tree.weight() + committed.unapplied.as_ref().map_or(0, |writes| writes.0.weight())
    }

    fn flush(self: Arc<Self>) -> Result<(), StateError> {
        let mut committed = self.applied();
        committed.tree.files.space.count_written(committed.tree.memtable.data_bytes() as u64);
        committed.tree.freeze();
        let tree = committed.tree.clone();
        drop(committed);
        tree.flush_runs()
    }
}
