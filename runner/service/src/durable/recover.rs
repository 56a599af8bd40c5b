//! Finds the jobs that earlier services have left in the store.

use std::collections::HashSet;
use std::path::Path;

use futures_util::{StreamExt, TryStreamExt, stream};
use sponge_plan::Plan;
use sponge_proto::job_api::job_state::Enum as State;
use sponge_store::{Ending, Log, Manifest, Store, StoreError};

use super::record::{FILES, Record};
use super::{JOBS, folder_of};
use crate::job::Submission;

const READ_AT_ONCE: usize = 16;

/// A job in the store.
pub struct Found {
    pub id: String,
    record: Record,
    /// Its latest manifest and, unless it has ended, the right to go on. Else why it cannot be read.
    pub state: Result<(Manifest, Option<Log>), StoreError>,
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
    pub async fn fetch_files(&self, store: &Store, plan: &mut Plan, directory: &Path) -> Result<(), StoreError> {
        self.record.fetch_files(plan, &folder_of(store, &self.id), directory).await
    }
}

/// Takes over every job that has not ended. Returns all jobs, oldest first.
pub async fn recover(store: &Store) -> Result<Vec<Found>, StoreError> {
    let found = stream::iter(store.list(JOBS).await?).map(|id| find(store, id)).buffered(READ_AT_ONCE);
    let mut found: Vec<Found> = found.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
    found.sort_by_key(|job| job.record.submitted);

    // A service may have stopped between recording an update and recording the end of the job that it replaced.
    let replaced: HashSet<_> = found.iter().map(|job| job.record.replaces.clone()).collect();
    for job in found.iter_mut().filter(|job| replaced.contains(&job.id)) {
        if let Ok((manifest, log)) = &mut job.state
            && let Some(mut log) = log.take()
        {
            log.end(Ending { state: State::Updated.into(), cause: String::new() }, manifest.metrics.clone(), false)
                .await?;
            log.store().clear(FILES).await;
            manifest.clone_from(log.latest());
        }
    }
    Ok(found)
}

async fn find(store: &Store, id: String) -> Result<Option<Found>, StoreError> {
    let folder = folder_of(store, &id);
    let (record, state) = match Record::read(&folder).await {
        Err(StoreError::Missing(_)) => return Ok(None),
        Err(error) => (Record::default(), Err(error)),
        Ok(record) => (record, take_over(&folder).await),
    };
    match state {
        Err(error @ StoreError::Unavailable(_)) => Err(error),
        state => Ok(Some(Found { id, record, state })),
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
