//! Gives a new job its place in the store.

use sponge_store::{Log, Manifest};
use tonic::Status;

use super::rerun::Rerun;
use super::update::Update;
use super::{Neighbours, Preparation};
use crate::durable::index::Entry;
use crate::durable::location::JobStore;
use crate::durable::origin::Origin;
use crate::durable::record::Record;
use crate::durable::{Stored, may_acknowledge};
use crate::handover::{Predecessor, mend_files, state_handle_of, status};

/// A job that has its folder.
pub struct Created {
    pub stored: Stored,
    /// What is left to do, if it updates another. Until then the folder is nothing.
    pub update: Option<Update>,
    /// What its user should know.
    pub notices: Vec<String>,
}

pub async fn create(
    store: JobStore,
    id: &str,
    preparation: &mut Preparation,
    neighbours: &dyn Neighbours,
) -> Result<Created, Status> {
    let Preparation { submission, options, plan, .. } = &*preparation;
    let mut entry = (plan.is_stream() || may_acknowledge(submission)).then(|| Entry {
        origin: Origin::of(submission),
        address: store.address().map(Into::into),
        replaces: Vec::new(),
        savepoint_path: options.savepoint_path.clone(),
        renames: options.renames.0.clone(),
    });
    let mut rerun = None;
    if let Some(entry) = entry.as_mut().filter(|_| !options.update) {
        let found = rerun.insert(Rerun::find(&store, preparation, &entry.origin, neighbours).await?);
        entry.replaces.clone_from(&found.replaces);
    }
    let earlier_run = rerun.as_ref().and_then(|rerun| rerun.predecessor.as_ref());

    let claim = store.claim(id).map_err(status)?;
    let filling = async {
        if let Some(entry) = &entry {
            store.add_entry(id, entry).await.map_err(status)?;
        }
        fill(&store, id, preparation, earlier_run.or(preparation.predecessor.as_ref())).await
    };
    let (log, record) = match filling.await {
        Ok(filled) => filled,
        Err(error) => {
            store.discard(id).await;
            return Err(error);
        }
    };
    for obsolete in entry.iter().flat_map(|entry| &entry.replaces) {
        store.retire(obsolete).await;
    }
    let update = record.zip(preparation.predecessor.take()).map(|(record, predecessor)| Update { predecessor, record });
    let notices = rerun.map(|rerun| rerun.notices).unwrap_or_default();
    Ok(Created { stored: Stored { store, entry, claim, log }, update, notices })
}

/// If the job updates another, it has no state yet, and its record is returned and not written.
async fn fill(
    store: &JobStore,
    id: &str,
    Preparation { submission, plan, offload, .. }: &Preparation,
    predecessor: Option<&Predecessor>,
) -> Result<(Log, Option<Record>), Status> {
    let folder = &store.folder_of(id);
    let running = predecessor.and_then(|predecessor| predecessor.running.as_ref());
    let mut record = Record::new(submission, offload.is_some(), running.map_or("", |job| &job.id));
    // A rerun brings its own.
    if store.outlives_service() {
        record.store_files(plan, folder).await.map_err(status)?;
    }

    if let Some(job) = running {
        let log = folder.begin(Manifest::default(), folder).await.map_err(status)?;
        mend_files(job).await?;
        // Then only the files of its last checkpoint are left to take while it stands still.
        let handle = state_handle_of(job)?;
        folder.take_objects(handle.log.lock().await.latest(), &handle.folder).await.map_err(status)?;
        return Ok((log, Some(record)));
    }
    let manifest = match predecessor {
        Some(predecessor) => predecessor.checkpoint().await?.0,
        None => Manifest::default(),
    };
    let log = folder.begin(manifest, predecessor.map_or(folder, |it| &it.folder)).await.map_err(status)?;
    record.write(folder).await.map_err(status)?;
    Ok((log, None))
}
