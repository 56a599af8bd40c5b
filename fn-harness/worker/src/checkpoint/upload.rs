//! Puts the files of a snapshot into the store, while the job runs on.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use prost::Message;
use sponge_operator::Queued;
use sponge_operators::Warn;
use sponge_proto::control;
use sponge_state::{Files, KeyGroups, Remote, StateError, StateFile, Tree, compute};
use sponge_store::{FileStore, PartitionState, SavedState};
use tokio_util::sync::CancellationToken;

use super::queue_records::save_queues;

/// The files that are on their way to the store at once.
const AT_ONCE: usize = 2;
/// While the disk is full, how often a snapshot is tried again, and after how many tries the log hears of it again.
const RETRY_EVERY: Duration = Duration::from_secs(1);
const TRIES_BETWEEN_WARNINGS: u32 = 60;

/// A worker's access to the store of its job, over all epochs.
pub(crate) struct Storage {
    pub files: Arc<Files>,
    pub remote: Remote,
    warn: Warn,
    /// The files of its last two snapshots. The job may go back to either, and then finds them here.
    retained: Mutex<Retained>,
}

#[derive(Default)]
struct Retained {
    stored: Vec<Arc<StateFile>>,
    offered: Vec<Arc<StateFile>>,
}

/// One partition in a snapshot.
#[derive(Default)]
pub(super) struct Frozen {
    pub key_groups: Option<KeyGroups>,
    pub state: Option<Tree>,
    pub input: Vec<Queued>,
}

impl Storage {
    /// Nothing waits for a file once it is `closed`.
    pub fn new(files: Arc<Files>, store: Arc<dyn FileStore>, closed: CancellationToken, warn: Warn) -> Self {
        let remote = Remote { store, runtime: tokio::runtime::Handle::current(), closed };
        Self { files, remote, warn, retained: Mutex::default() }
    }

    /// Until its first checkpoint, keeps the files that the job which it updates has here.
    pub fn inherit(&self, predecessor: &Files) {
        self.retained.lock().stored = self.files.link_all_of(predecessor, &self.remote);
    }

    /// Takes note that a checkpoint has the last snapshot.
    pub fn on_stored(&self) {
        let retained = &mut *self.retained.lock();
        retained.stored.clone_from(&retained.offered);
    }

    /// Adds the partitions of each task to `snapshot`, once the store has their files.
    pub(super) async fn upload(
        &self,
        mut snapshot: control::Snapshot,
        tasks: Vec<Vec<Frozen>>,
    ) -> Result<control::Snapshot, StateError> {
        let (mut of_state, mut of_input) = (Vec::new(), Vec::new());
        for (task, partitions) in snapshot.tasks.iter_mut().zip(tasks) {
            let queues = Vec::from_iter(partitions.iter().map(|partition| &partition.input[..]));
            let batches = || queues.iter().copied().flatten().map(|item| &item.batch);
            let has_groups = batches().any(|batch| !batch.attachments().is_empty());
            let bytes = if has_groups { usize::MAX } else { batches().map(|batch| batch.bytes()).sum() };
            let inputs = self.patiently(|| compute(bytes, || save_queues(&queues, &self.files))).await?;
            for (Frozen { key_groups, state, input }, records) in partitions.into_iter().zip(inputs) {
                let input = (!input.is_empty()).then_some(records);
                let saved = PartitionState {
                    key_groups: key_groups.as_ref().map(KeyGroups::to_bytes).unwrap_or_default(),
                    state: self.save(state, &mut of_state).await?,
                    input: self.save(input, &mut of_input).await?,
                    ..PartitionState::default()
                };
                task.partitions.push(saved.encode_to_vec().into());
            }
        }
        let new = StateFile::distinct(of_state.iter().chain(&of_input).filter(|file| !file.is_stored()).cloned());
        snapshot.uploaded_bytes = new.iter().map(|file| file.bytes()).sum();
        let uploads = Vec::from_iter(new.iter().map(|file| file.upload(&*self.remote.store)));
        stream::iter(uploads).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        self.retained.lock().offered = of_state;
        Ok(snapshot)
    }

    async fn save(
        &self,
        tree: Option<Tree>,
        files: &mut Vec<Arc<StateFile>>,
    ) -> Result<Option<SavedState>, StateError> {
        let Some(mut tree) = tree.filter(|tree| !tree.is_empty()) else { return Ok(None) };
        let saved = self.patiently(|| tree.save()).await?;
        files.extend(tree.files());
        Ok(Some(saved))
    }

    /// Waits for room on the disk, as a checkpoint does for room in the store.
    async fn patiently<T>(&self, mut write: impl FnMut() -> Result<T, StateError>) -> Result<T, StateError> {
        let mut tries = 0;
        loop {
            match write() {
                Err(error @ StateError::Disk { .. }) if tries % TRIES_BETWEEN_WARNINGS == 0 => {
                    (self.warn)(format!("The job keeps its last checkpoint, and waits to make the next. {error}"));
                }
                Err(StateError::Disk { .. }) => {}
                written => return written,
            }
            tries += 1;
            tokio::time::sleep(RETRY_EVERY).await;
        }
    }
}
