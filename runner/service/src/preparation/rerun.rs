//! Has a stream that is submitted again go on from the checkpoint of its earlier run.
//!
//! Once a source has been told that its input is safe, that input exists only in the job's checkpoint. A run that
//! started from nothing would lose it.

use std::sync::Arc;
use std::time::Duration;

use sponge_plan::Renames;
use sponge_proto::job_api::job_state::Enum as State;
use sponge_store::Manifest;
use tokio::time::{Instant, sleep};
use tonic::{Code, Status};

use super::{Neighbours, Preparation};
use crate::durable::index::Listed;
use crate::durable::location::{Activity, IndexLock, JobStore};
use crate::durable::origin::{Kinship, Origin};
use crate::durable::{JOBS, LAST_WRITE_WITHIN};
use crate::handover::{Predecessor, status};
use crate::job::Job;
use crate::planning::shorten;

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// A run that is stopping makes a last checkpoint, stops its workers and records its end.
const STOP_WITHIN: Duration = LAST_WRITE_WITHIN.saturating_mul(3);

/// What the earlier runs of its stream mean for a new job. That holds for as long as this is kept.
pub(super) struct Rerun {
    /// The run that it goes on from.
    pub predecessor: Option<Predecessor>,
    /// The runs that it makes obsolete.
    pub replaces: Vec<String>,
    /// What its user should know.
    pub notices: Vec<String>,
    _lock: IndexLock,
}

struct Search<'a> {
    store: &'a JobStore,
    preparation: &'a Preparation,
    origin: &'a Origin,
    neighbours: &'a dyn Neighbours,
}

impl Rerun {
    pub async fn find(
        store: &JobStore,
        preparation: &Preparation,
        origin: &Origin,
        neighbours: &dyn Neighbours,
    ) -> Result<Self, Status> {
        let (search, deadline) = (Search { store, preparation, origin, neighbours }, Instant::now() + STOP_WITHIN);
        loop {
            let lock = store.lock_index().await.map_err(status)?;
            let mut listed = store.survey(&lock).await.map_err(status)?;
            listed.retain(|job| !neighbours.is_starting(&job.id));
            let Some(stopping) = search.stop_earlier_runs(&listed).await? else {
                return search.choose(&listed, lock).await;
            };
            if Instant::now() > deadline {
                let text = format!("An earlier run of this stream, {stopping}, is still stopping. Try again.");
                return Err(Status::aborted(text));
            }
            drop(lock);
            sleep(LOOK_EVERY).await;
        }
    }
}

impl Search<'_> {
    fn running_here(&self, id: &str) -> Option<Arc<Job>> {
        self.neighbours.jobs().into_iter().find(|job| job.id == id && !job.has_ended())
    }

    fn is_same(&self, earlier: &Listed) -> bool {
        earlier.entry.origin.kinship(self.origin) == Kinship::Same
    }

    /// The checkpoint of an earlier run, if it must not be ignored.
    async fn needed_checkpoint(&self, earlier: &Listed) -> Result<Option<Manifest>, Status> {
        let checkpoint =
            self.store.checkpoint_of(&earlier.id).await.map_err(|error| refusal(earlier, status(error)))?;
        Ok(checkpoint.filter(|checkpoint| earlier.entry.must_resume(checkpoint)))
    }

    /// Stops the runs that this one takes the place of. Returns one that has yet to end.
    async fn stop_earlier_runs<'a>(&self, listed: &'a [Listed]) -> Result<Option<&'a str>, Status> {
        let options = &self.preparation.options;
        for earlier in listed.iter().filter(|earlier| self.is_same(earlier)) {
            let Some(job) = self.running_here(&earlier.id) else {
                match earlier.activity {
                    Activity::Stopping => return Ok(Some(&earlier.id)),
                    Activity::Running if self.origin.has_commits() && !options.start_afresh => {
                        return Err(Status::failed_precondition(format!(
                            "This stream is running already, as {} of another service, and both would commit the \
                             same positions. Stop that one first, or give this one another job_name.",
                            earlier.id
                        )));
                    }
                    _ => continue,
                }
            };
            if !job.cancel.is_cancelled() {
                // One that its client still follows may be meant to run twice, unless both would commit the same.
                let is_left = job.is_revived || !job.journal.is_followed() || self.origin.has_commits();
                if !is_left || (options.savepoint_path.is_some() && !job.is_revived) {
                    continue;
                }
                match self.needed_checkpoint(earlier).await? {
                    // A refusal must come while the earlier run is still going.
                    Some(_) if !options.start_afresh => drop(self.inherit(earlier).await?),
                    None if !(job.is_revived && self.store.is_shared()) => continue,
                    _ => {}
                }
                job.warn("The same stream was submitted again, and takes the place of this job.".into());
                job.interrupt();
            }
            return Ok(Some(&earlier.id));
        }
        Ok(None)
    }

    async fn choose(&self, listed: &[Listed], lock: IndexLock) -> Result<Rerun, Status> {
        let options = &self.preparation.options;
        let mut rerun = Rerun { predecessor: None, replaces: Vec::new(), notices: Vec::new(), _lock: lock };
        let is_over = |it: &&Listed| it.activity == Activity::Nothing && self.running_here(&it.id).is_none();
        for earlier in listed.iter().filter(is_over) {
            let id = &earlier.id;
            match earlier.entry.origin.kinship(self.origin) {
                Kinship::Same if options.start_afresh => rerun.replaces.push(id.clone()),
                // Copies of a command that ran side by side each get one back.
                Kinship::Same if rerun.predecessor.is_none() => {
                    let checkpoint = self.needed_checkpoint(earlier).await?;
                    if checkpoint.is_some_and(|checkpoint| !self.prefers_savepoint(earlier, &checkpoint)) {
                        rerun.predecessor = Some(self.inherit(earlier).await?);
                        rerun.notices.push(format!(
                            "Resuming from the checkpoint of {id}, an earlier run of this stream that has \
                             acknowledged input and was not drained. The option start_afresh would start from nothing."
                        ));
                    }
                    rerun.replaces.push(id.clone());
                }
                Kinship::Similar if options.savepoint_path.as_ref() == Some(&format!("{JOBS}/{id}")) => {
                    rerun.replaces.push(id.clone());
                }
                Kinship::Similar if self.needed_checkpoint(earlier).await.is_ok_and(|it| it.is_some()) => {
                    rerun.notices.push(format!(
                        "Another program, or this one with another job_name or other arguments, has acknowledged what may be the same \
                         input, and was not drained. This job does not have its state. To go on from that, use the \
                         option savepoint_path={JOBS}/{id}."
                    ));
                }
                _ => {}
            }
        }
        Ok(rerun)
    }

    /// A savepoint counts, unless the earlier run has started from the same one and was not stopped on purpose.
    fn prefers_savepoint(&self, earlier: &Listed, checkpoint: &Manifest) -> bool {
        let path = &self.preparation.options.savepoint_path;
        let was_cancelled = checkpoint.ending.as_ref().is_some_and(|it| it.state == i32::from(State::Cancelled));
        path.is_some() && (*path != earlier.entry.savepoint_path || was_cancelled)
    }

    async fn inherit(&self, earlier: &Listed) -> Result<Predecessor, Status> {
        let Preparation { submission, plan, options, .. } = self.preparation;
        let is_applied = options.renames.0 == earlier.entry.renames;
        let renames = if is_applied { Renames::default() } else { options.renames.clone() };
        let found = Predecessor::earlier_run(self.store.folder_of(&earlier.id), submission, plan, &renames).await;
        found.map_err(|cause| refusal(earlier, cause))
    }
}

fn refusal(earlier: &Listed, cause: Status) -> Status {
    let way_on = match cause.code() {
        Code::FailedPrecondition => {
            "Either keep it: run the earlier pipeline again and drain it, or map the old names with the option \
             transform_name_mapping."
        }
        _ => "Either keep it: repair the store, and try again.",
    };
    let text = format!(
        "An earlier run of this stream, {}, has acknowledged input that is only in its checkpoint, and this run \
         cannot resume from that. {way_on} Or give it up, with the option start_afresh. {}",
        earlier.id,
        cause.message()
    );
    Status::new(cause.code(), shorten(text))
}
