//! Finds the jobs that earlier services have left in the store.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use futures_util::{StreamExt, TryStreamExt, stream};
use sponge_plan::Plan;
use sponge_proto::job_api::job_state::Enum as State;
use sponge_store::{Ending, Log, Manifest, Store, StoreError};

use super::index::{Entry, Listed};
use super::location::{Activity, JobStore};
use super::record::{FILES, Record};
use super::{JOBS, Stored};
use crate::submission::Submission;

const READ_AT_ONCE: usize = 16;
/// An update writes an empty one, and then that of the old job.
const MANIFESTS_BEFORE_RECORD: u64 = 2;

/// A job in the store.
pub struct Found {
    pub id: String,
    record: Record,
    /// Its latest manifest and, unless it has ended, the right to go on. Else why it cannot be read.
    pub state: Result<(Manifest, Option<Stored>), StoreError>,
}

impl Found {
    pub fn submission(&self) -> Submission {
        self.record.submission()
    }

    /// Whether it was planned with routers.
    pub fn offloads(&self) -> bool {
        self.record.offload
    }

    /// Fetches its staged files into `directory`, for the workers of `plan`.
    pub async fn fetch_files(&self, store: &JobStore, plan: &mut Plan, directory: &Path) -> Result<(), StoreError> {
        self.record.fetch_files(plan, &store.folder_of(&self.id), directory).await
    }
}

/// Takes over every job of this service that has not ended. Returns all of its jobs, oldest first.
pub async fn recover(store: &JobStore) -> Result<Vec<Found>, StoreError> {
    let lock = store.lock_index().await?;
    let is_ours = |job: &Listed| job.activity == Activity::Nothing && job.entry.address.as_deref() == store.address();
    let listed = store.survey(&lock).await?.into_iter().filter(is_ours);
    let mut entries: HashMap<_, _> = listed.map(|job| (job.id, job.entry)).collect();
    let ids = if store.is_shared() { entries.keys().cloned().collect() } else { store.objects.list(JOBS).await? };
    let jobs: Vec<_> = ids.into_iter().map(|id| (entries.remove(&id), id)).collect();
    let found = stream::iter(jobs).map(|(entry, id)| find(store, id, entry)).buffered(READ_AT_ONCE);
    let mut found: Vec<Found> = found.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
    found.sort_by_key(|job| job.record.submitted);

    // A service may have stopped between recording an update and recording the end of the job that it replaced.
    let replaced: HashSet<_> = found.iter().map(|job| job.record.replaces.clone()).collect();
    for job in found.iter_mut().filter(|job| replaced.contains(&job.id)) {
        if let Ok((manifest, stored)) = &mut job.state
            && let Some(Stored { mut log, .. }) = stored.take()
        {
            log.end(Ending { state: State::Updated.into(), cause: String::new() }, manifest.metrics.clone(), false)
                .await?;
            log.store().clear(FILES).await;
            manifest.clone_from(log.latest());
        }
    }
    Ok(found)
}

async fn find(store: &JobStore, id: String, entry: Option<Entry>) -> Result<Option<Found>, StoreError> {
    let folder = store.folder_of(&id);
    let claim = store.claim(&id)?;
    let is_listed = entry.is_some();
    let stored = |log| Stored { store: store.clone(), entry, claim, log };
    let (record, state) = match Record::read(&folder).await {
        Err(StoreError::Missing(_)) if !has_run(&folder).await => {
            // A service was killed while it made or removed the folder.
            if is_listed {
                store.discard(&id).await;
            }
            return Ok(None);
        }
        Err(error) => (Record::default(), Err(error)),
        Ok(record) => (record, take_over(&folder).await.map(|(manifest, log)| (manifest, log.map(stored)))),
    };
    match state {
        Err(error @ StoreError::Unavailable(_)) => Err(error),
        state => Ok(Some(Found { id, record, state })),
    }
}

/// Whether a folder without a record may be that of a job which is not over, and has lost it.
async fn has_run(folder: &Store) -> bool {
    match folder.latest().await {
        Ok((number, manifest)) => number > MANIFESTS_BEFORE_RECORD && manifest.ending.is_none(),
        Err(error) => !matches!(error, StoreError::Missing(_)),
    }
}

async fn take_over(folder: &Store) -> Result<(Manifest, Option<Log>), StoreError> {
    let (_, manifest) = folder.latest().await?;
    if manifest.ending.is_some() {
        return Ok((manifest, None));
    }
    let log = folder.claim().await?;
    Ok((log.latest().clone(), Some(log).filter(|log| log.latest().ending.is_none())))
}
