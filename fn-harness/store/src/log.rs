//! The numbered manifests of one job.
//!
//! A manifest is only ever created, so of two writers that try the same number one fails. Old manifests are removed,
//! and a writer that has slept could create one of those anew. So it also looks for higher numbers afterwards.

use std::collections::BTreeSet;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use prost::Message;
use uuid::Uuid;

use crate::{Ending, Format, Manifest, Store, StoreError, saved_state, version_1};

const FOLDER: &str = "manifests";
/// The objects that are copied at once.
const AT_ONCE: usize = 16;
/// Where the objects are that manifests list.
const OBJECT_FOLDERS: [&str; 2] = [saved_state::FOLDER, version_1::FOLDER];
/// How often a reader starts over because a writer has moved on.
const TRIES: usize = 20;

/// The right to add to the checkpoints of a job, until another writer claims it.
pub struct Log {
    store: Store,
    writer: String,
    number: u64,
    latest: Manifest,
    /// The objects that it has listed in a manifest, or inherited. It removes no others, which may be a successor's.
    objects: BTreeSet<String>,
    /// Whether workers may have stored files for a checkpoint that was given up.
    has_strays: bool,
}

fn name(number: u64) -> String {
    format!("{FOLDER}/{number:020}")
}

impl Store {
    async fn numbers(&self) -> Result<Vec<u64>, StoreError> {
        Ok(self.list(FOLDER).await?.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// The latest checkpoint in this folder, and its number.
    pub async fn latest(&self) -> Result<(u64, Manifest), StoreError> {
        for _ in 0..TRIES {
            let Some(&number) = self.numbers().await?.last() else { break };
            match self.read(&name(number), Format::MANIFEST).await {
                Err(StoreError::Missing(_)) => {}
                found => return Ok((number, found?)),
            }
        }
        Err(StoreError::Missing(self.describe(FOLDER)))
    }

    async fn objects(&self) -> Result<BTreeSet<String>, StoreError> {
        let mut objects = BTreeSet::new();
        for folder in OBJECT_FOLDERS {
            objects.extend(self.list(folder).await?.iter().map(|name| format!("{folder}/{name}")));
        }
        Ok(objects)
    }

    /// Gives this folder those objects of `manifest` that it lacks. In a local store these are links, and in S3 the
    /// server copies them. Returns those that it had before.
    pub async fn take_objects(&self, manifest: &Manifest, from: &Self) -> Result<BTreeSet<String>, StoreError> {
        let (wanted, present) = (manifest.objects(), self.objects().await?);
        let copies: Vec<_> = wanted.difference(&present).map(|object| from.copy(object, self)).collect();
        stream::iter(copies).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        Ok(present)
    }

    /// Makes `manifest`, whose objects are in `from`, the first checkpoint of this folder.
    pub async fn begin(&self, manifest: Manifest, from: &Self) -> Result<Log, StoreError> {
        let mut log = Log::new(self, 0, self.take_objects(&manifest, from).await?);
        log.append(manifest).await?;
        log.store = self.anchored();
        Ok(log)
    }

    /// Takes over the job in this folder, which fences whoever had it.
    pub async fn claim(&self) -> Result<Log, StoreError> {
        for _ in 0..TRIES {
            // Listed before the claim, these are of earlier writers, and in no later checkpoint but this one.
            let stored = self.objects().await?;
            let (number, manifest) = self.latest().await?;
            let mut log = Log::new(&self.anchored(), number, stored);
            match log.append(manifest).await {
                Err(StoreError::Fenced(_)) => {}
                Err(error) => return Err(error),
                Ok(()) => {
                    for folder in OBJECT_FOLDERS {
                        self.remove_drafts(folder).await;
                    }
                    return Ok(log);
                }
            }
        }
        Err(StoreError::Fenced(self.describe("")))
    }
}

impl Log {
    fn new(store: &Store, number: u64, objects: BTreeSet<String>) -> Self {
        let (store, writer) = (store.clone(), Uuid::new_v4().to_string());
        Self { store, writer, number, latest: Manifest::default(), objects, has_strays: false }
    }

    /// Its folder.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// From now on, makes each request until it works. See [`Store::patient`].
    pub fn be_patient(&mut self, complain: impl Fn(&StoreError) + Send + Sync + 'static) {
        self.store = self.store.patient(complain);
    }

    /// The latest checkpoint. Its objects stay until the next one.
    pub fn latest(&self) -> &Manifest {
        &self.latest
    }

    /// Makes a checkpoint of files that are stored, and removes what only earlier ones needed.
    pub async fn commit(&mut self, mut manifest: Manifest) -> Result<(), StoreError> {
        manifest.has_acknowledged |= self.latest.has_acknowledged;
        if self.has_strays {
            // They are removed only if the manifest is created, and so none of them is a successor's.
            self.objects.extend(self.store.objects().await?);
            self.has_strays = false;
        }
        self.append(manifest).await
    }

    /// Makes `manifest`, whose objects are in `from`, the next checkpoint. It waits for no store that is away.
    pub async fn take_over(&mut self, manifest: Manifest, from: &Store) -> Result<(), StoreError> {
        let impatient = self.store.impatient();
        let store = std::mem::replace(&mut self.store, impatient);
        let taken = async {
            self.objects.extend(self.store.take_objects(&manifest, from).await?);
            self.append(manifest).await
        };
        let taken = taken.await;
        self.store = store;
        taken
    }

    /// The names of the state files of the latest checkpoint that somebody has removed.
    pub async fn lost_files(&self) -> Result<Vec<String>, StoreError> {
        let prefix = saved_state::object_of("");
        let mut files = Vec::from_iter(self.objects.iter().filter_map(|it| it.strip_prefix(&prefix)).map(String::from));
        if !files.is_empty() {
            let stored = self.store.list(saved_state::FOLDER).await?;
            files.retain(|name| stored.binary_search(name).is_err());
        }
        Ok(files)
    }

    /// Has the next checkpoint remove the files of one that was given up.
    pub fn expect_strays(&mut self) {
        self.has_strays = true;
    }

    /// Records that the job is over, with or without its last checkpoint.
    pub async fn end(&mut self, ending: Ending, metrics: Bytes, keeps_state: bool) -> Result<(), StoreError> {
        let rest = if keeps_state { self.latest.clone() } else { Manifest { metrics, ..Manifest::default() } };
        self.append(Manifest { ending: Some(ending), ..rest }).await?;
        // Not before, since a stale writer whose draft is gone could publish a new one of the same name.
        self.store.remove_drafts(FOLDER).await;
        for folder in OBJECT_FOLDERS {
            self.store.remove_drafts(folder).await;
            if !keeps_state {
                self.store.clear(folder).await;
            }
        }
        Ok(())
    }

    async fn append(&mut self, mut manifest: Manifest) -> Result<(), StoreError> {
        manifest.writer.clone_from(&self.writer);
        let (body, fenced) = (Bytes::from(manifest.encode_to_vec()), StoreError::Fenced(self.store.describe("")));
        let mut number = self.number + 1;
        while !self.store.create(&name(number), Format::MANIFEST, body.clone()).await? {
            match self.store.read::<Manifest>(&name(number), Format::MANIFEST).await {
                Ok(found) if found.writer != self.writer => return Err(fenced),
                Ok(found) if found == manifest => break,
                // A commit that was given up has arrived after all.
                Ok(_) => number += 1,
                // S3 also refuses while another request for the name is under way.
                Err(StoreError::Missing(_)) => {}
                Err(error) => return Err(error),
            }
        }
        let numbers = self.store.numbers().await?;
        if numbers.last().is_some_and(|&last| last > number) {
            self.store.remove([name(number)]).await;
            return Err(fenced);
        }

        (self.number, self.latest) = (number, manifest);
        let before = std::mem::replace(&mut self.objects, self.latest.objects());
        let unneeded = Vec::from_iter(before.difference(&self.objects).cloned());
        self.store.remove(numbers.into_iter().filter(|&old| old < number).map(name).chain(unneeded)).await;
        Ok(())
    }
}
