//! The index of a store, by which a submission finds the earlier runs of its stream.
//!
//! An entry is written before its job's folder, and stays for as long as the job runs or a rerun needs its checkpoint.

use std::collections::BTreeMap;
use std::time::Duration;

use prost::Message;
use sponge_store::{Format, Manifest, StoreError};

use super::location::{Activity, IndexLock, JobStore};
use super::origin::Origin;
use super::record::{self, Record};

const FOLDER: &str = "streams";
/// How long a job that has acknowledged nothing waits in the user's store for its service to come back.
const KEPT_FOR_SERVICE: Duration = Duration::from_secs(30 * 86_400);

#[derive(Clone, PartialEq, Message)]
pub struct Entry {
    #[prost(message, required, tag = "1")]
    pub origin: Origin,
    /// In the user's store, the address of the service that resumes the job when it starts.
    #[prost(string, optional, tag = "2")]
    pub address: Option<String>,
    /// The earlier runs that are obsolete once this job has its record.
    #[prost(string, repeated, tag = "3")]
    pub replaces: Vec<String>,
    /// The options that were applied when it started. The same command, run again, does not apply them twice.
    #[prost(string, optional, tag = "4")]
    pub savepoint_path: Option<String>,
    #[prost(btree_map = "string, string", tag = "5")]
    pub renames: BTreeMap<String, String>,
}

impl Entry {
    /// Whether a rerun that ignored `checkpoint` would lose input, or write it twice.
    pub fn must_resume(&self, checkpoint: &Manifest) -> bool {
        !checkpoint.tasks.is_empty() && (checkpoint.has_acknowledged || self.origin.has_commits())
    }
}

/// A job that has an entry.
pub struct Listed {
    pub id: String,
    pub entry: Entry,
    pub activity: Activity,
}

fn name(job: &str) -> String {
    format!("{FOLDER}/{job}")
}

impl JobStore {
    pub async fn add_entry(&self, job: &str, entry: &Entry) -> Result<(), StoreError> {
        self.objects.put(&name(job), Format::INDEX, entry.encode_to_vec().into()).await
    }

    async fn entry(&self, job: &str) -> Result<Option<Entry>, StoreError> {
        match self.objects.read(&name(job), Format::INDEX).await {
            Err(StoreError::Missing(_)) => Ok(None),
            read => read.map(Some),
        }
    }

    /// The latest checkpoint of a job; `None` if the job was never whole, or is half removed.
    pub async fn checkpoint_of(&self, job: &str) -> Result<Option<Manifest>, StoreError> {
        let folder = self.folder_of(job);
        if !folder.list("").await?.iter().any(|name| name == record::NAME) {
            return Ok(None);
        }
        folder.latest().await.map(|(_, manifest)| Some(manifest))
    }

    /// Every job in the index. On the way, it removes what killed services have left that nobody needs.
    pub async fn survey(&self, lock: &IndexLock) -> Result<Vec<Listed>, StoreError> {
        let mut all = Vec::new();
        for id in self.objects.list(FOLDER).await? {
            if let Some(entry) = self.entry(&id).await? {
                all.push(Listed { activity: self.activity(&id, lock)?, id, entry });
            }
        }
        let mut obsolete = Vec::new();
        for job in &all {
            let replaced = job.entry.replaces.iter().filter(|id| all.iter().any(|other| other.id == **id));
            let replaced: Vec<_> = replaced.cloned().collect();
            if !replaced.is_empty() && Record::read(&self.folder_of(&job.id)).await.is_ok() {
                obsolete.extend(replaced);
            }
            if self.is_shared() && job.activity == Activity::Nothing && self.is_litter(job).await {
                obsolete.push(job.id.clone());
            }
        }
        for id in &obsolete {
            self.retire(id).await;
        }
        all.retain(|job| !obsolete.contains(&job.id));
        Ok(all)
    }

    async fn is_litter(&self, Listed { id, entry, .. }: &Listed) -> bool {
        match self.checkpoint_of(id).await {
            Ok(Some(checkpoint)) => {
                let is_awaited = entry.address.is_some() && self.idle_time(id).is_none_or(|it| it < KEPT_FOR_SERVICE);
                !is_awaited && !entry.must_resume(&checkpoint)
            }
            Ok(None) => true,
            // Its own stream is told of the damage.
            Err(_) => false,
        }
    }

    /// Takes a job out of the index. The user's store then has no way to find it, and so removes it.
    pub async fn retire(&self, job: &str) {
        if self.is_shared() {
            self.remove(job).await;
        }
        self.objects.remove([name(job)]).await;
    }

    /// Removes a job that has ended, unless a rerun needs it.
    pub async fn forget(&self, job: &str) {
        match (self.entry(job).await, self.checkpoint_of(job).await) {
            (Ok(Some(entry)), Ok(Some(checkpoint))) if entry.must_resume(&checkpoint) => {}
            (Err(_), _) | (Ok(Some(_)), Err(_)) => {}
            _ => self.discard(job).await,
        }
    }

    pub async fn discard(&self, job: &str) {
        self.remove(job).await;
        self.objects.remove([name(job)]).await;
    }

    async fn remove(&self, job: &str) {
        // With its record gone, a folder that is only half removed is nothing.
        self.folder_of(job).remove([record::NAME.into()]).await;
        self.folder_of(job).clear("").await;
    }
}
