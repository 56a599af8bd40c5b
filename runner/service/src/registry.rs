//! The preparations and jobs of a service.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sponge_dag::PlanError;
use sponge_plan::Plan;
use sponge_scaling::Cloud;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::Status;
use uuid::Uuid;

use crate::execution::execute;
use crate::job::{Job, Preparation, Submission};
use crate::journal::{Journal, is_terminal};
use crate::offload::Offload;
use crate::options::JobOptions;

const FINISHED_JOBS_KEPT: usize = 200;
const PREPARATION_KEPT_FOR: Duration = Duration::from_secs(3600);
/// A status travels in a header, and clients refuse more than 8 KiB of those.
const STATUS_BYTES: usize = 4000;

pub struct Registry {
    directory: PathBuf,
    slots: usize,
    pub cloud: Option<Arc<Cloud>>,
    preparations: Mutex<HashMap<String, Preparation>>,
    /// Oldest first.
    jobs: Mutex<Vec<Arc<Job>>>,
    running: TaskTracker,
    /// Cancels every job.
    pub closing: CancellationToken,
}

impl Registry {
    pub fn new(directory: PathBuf, slots: usize, cloud: Option<Arc<Cloud>>) -> Self {
        let (preparations, jobs, running, closing) = Default::default();
        Self { directory, slots, cloud, preparations, jobs, running, closing }
    }

    /// Plans a job, and returns the id of its preparation.
    pub async fn prepare(&self, submission: Submission) -> Result<String, Status> {
        let options = JobOptions::parse(&submission.options, self.slots)
            .map_err(|fault| Status::invalid_argument(shorten(fault)))?;
        let cloud = self.cloud.clone().filter(|_| options.limits.max_functions > 0);
        let (submission, plan) = plan(submission, cloud.is_some()).await?;
        let offload = match cloud {
            Some(cloud) => {
                Some(Offload::check(cloud, &plan).await.map_err(|cause| Status::failed_precondition(shorten(cause)))?)
            }
            None => None,
        };
        let directory = tempfile::Builder::new().prefix("job-").tempdir_in(&self.directory).map_err(|error| {
            Status::internal(format!("Sponge cannot create a folder in {}: {error}", self.directory.display()))
        })?;
        let (id, mut preparations) = (format!("preparation-{}", Uuid::new_v4()), self.preparations.lock());
        preparations.retain(|_, preparation| preparation.since.elapsed() < PREPARATION_KEPT_FOR);
        preparations.insert(
            id.clone(),
            Preparation { submission, options, plan, offload, directory, staged: false, since: Instant::now() },
        );
        Ok(id)
    }

    /// Takes a preparation out, to stage or to run it.
    pub fn take(&self, id: &str) -> Result<Preparation, Status> {
        self.preparations
            .lock()
            .remove(id)
            .ok_or_else(|| Status::not_found(shorten(format!("There is no preparation {id:?}."))))
    }

    pub fn put_back(&self, id: String, preparation: Preparation) {
        self.preparations.lock().insert(id, preparation);
    }

    /// Starts a prepared job, and returns its id.
    pub fn run(&self, preparation: &str) -> Result<String, Status> {
        let Preparation { submission, options, mut plan, offload, directory, staged, .. } = self.take(preparation)?;
        if !staged {
            plan.environments
                .iter_mut()
                .flat_map(|each| &mut each.choices)
                .for_each(|choice| choice.dependencies.clear());
        }
        let (id, journal, cancel) =
            (format!("job-{}", Uuid::new_v4().simple()), Journal::new(), self.closing.child_token());
        let job =
            Arc::new(Job { id, submission, journal, metrics: Arc::default(), cancel, drain: CancellationToken::new() });

        let mut jobs = self.jobs.lock();
        let is_finished = |job: &Arc<Job>| is_terminal(job.journal.state().state());
        let surplus = jobs.iter().filter(|job| is_finished(job)).count().saturating_sub(FINISHED_JOBS_KEPT);
        jobs.extract_if(.., |job| is_finished(job)).take(surplus).for_each(drop);
        jobs.push(job.clone());
        self.running.spawn(execute(job.clone(), plan, options, offload, directory));
        Ok(job.id.clone())
    }

    pub fn job(&self, id: &str) -> Result<Arc<Job>, Status> {
        let job = self.jobs.lock().iter().rfind(|job| job.id == id).cloned();
        job.ok_or_else(|| Status::not_found(shorten(format!("There is no job {id:?}."))))
    }

    pub fn jobs(&self) -> Vec<Arc<Job>> {
        self.jobs.lock().clone()
    }

    /// Cancels every job, and waits until their workers are gone.
    pub async fn close(&self) {
        self.closing.cancel();
        self.running.close();
        self.running.wait().await;
    }
}

async fn plan(submission: Submission, offload: bool) -> Result<(Submission, Plan), Status> {
    let planning = move || sponge_dag::plan(&submission.pipeline, offload).map(|plan| (submission, plan));
    let planned = tokio::task::spawn_blocking(planning).await;
    planned.map_err(|panic| Status::internal(format!("Sponge has a bug; please report it: {panic}")))?.map_err(
        |error| {
            let message = shorten(error.to_string());
            match error {
                PlanError::Malformed(_) => Status::invalid_argument(message),
                PlanError::Unsupported(_) => Status::failed_precondition(message),
                PlanError::Internal(_) => Status::internal(message),
            }
        },
    )
}

fn shorten(mut message: String) -> String {
    if message.len() > STATUS_BYTES {
        message.truncate(message.floor_char_boundary(STATUS_BYTES));
        message.push_str(" [...] `beam-sponge explain` prints all of this.");
    }
    message
}
