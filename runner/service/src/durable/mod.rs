//! Jobs that outlive the service. The store has a folder for each, in `jobs/`, and one for each savepoint.
//!
//! Such a folder holds the job's record, its staged files and its checkpoints. The record is written last, and a
//! folder without one is nothing. Streams also have an entry in the [`index`], by which a [`rerun`] finds them.

mod create;
mod handover;
mod index;
mod location;
mod origin;
mod record;
mod recover;
mod rerun;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sponge_engine::{Durability, Pause};
use sponge_proto::job_api::job_state::Enum as State;
use sponge_proto::urns::requirement;
use sponge_store::{Ending, Log, Store, StoreError};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};
use tokio_util::sync::DropGuard;

pub use self::create::create;
pub use self::handover::{Predecessor, savepoint};
use self::index::Entry;
use self::location::Claim;
pub use self::location::{JobStore, StoreSetting};
use self::origin::Origin;
pub use self::recover::{Found, recover};
use crate::job::{Job, Submission};

const JOBS: &str = "jobs";
/// How long a stream has to finish what is on its way before a savepoint, an update or a shutdown.
const SETTLE_WITHIN: Duration = Duration::from_secs(10);
/// How long a savepoint or an update waits for its checkpoint, in all.
const PAUSE_WITHIN: Duration = Duration::from_secs(120);
/// How long the last checkpoint before a shutdown, or the record of a job's end, may take.
const LAST_WRITE_WITHIN: Duration = Duration::from_secs(30);
const COMPLAIN_EVERY: Duration = Duration::from_secs(60);

/// Whether a job may tell a source or a sink of its progress, so that a rerun cannot start from nothing.
pub fn may_acknowledge(submission: &Submission) -> bool {
    submission.pipeline.requirements.iter().any(|urn| urn == requirement::FINALIZATION)
        || Origin::of(submission).has_commits()
}

/// A job that is in the store, and is this service's to run.
pub struct Stored {
    store: JobStore,
    /// `None` for a batch that acknowledges nothing, and for a job of a release that had no index.
    entry: Option<Entry>,
    claim: Claim,
    log: Log,
}

impl Stored {
    pub fn is_draining(&self) -> bool {
        self.log.latest().draining
    }
}

/// A running job's place in the store.
pub struct Keeper {
    pub store: JobStore,
    entry: Option<Entry>,
    claim: Claim,
    /// Its folder, where a request fails without waiting for better times.
    folder: Store,
    log: Arc<tokio::sync::Mutex<Log>>,
    pauses: mpsc::UnboundedSender<Pause>,
}

impl Keeper {
    /// Also returns what the engine needs.
    pub fn new(Stored { store, entry, claim, log }: Stored, interval: Duration) -> (Self, Durability) {
        let (folder, (pauses, paused)) = (log.store().clone(), mpsc::unbounded_channel());
        let log = Arc::new(tokio::sync::Mutex::new(log));
        (Self { store, entry, claim, folder, log: log.clone(), pauses }, Durability { log, interval, pauses: paused })
    }

    /// Has checkpoints wait for a store that is away, and `job` told of that.
    pub async fn ride_out_outages(&self, job: &Arc<Job>) {
        let (job, complained_at) = (Arc::downgrade(job), Mutex::new(None::<Instant>));
        self.log.lock().await.be_patient(move |error| {
            let mut at = complained_at.lock();
            if let Some(job) = job.upgrade().filter(|_| at.is_none_or(|at| at.elapsed() > COMPLAIN_EVERY)) {
                *at = Some(Instant::now());
                let text = format!("The job keeps its last checkpoint, and waits to make the next. {error}");
                job.warn(text);
            }
        });
    }

    /// Has the job checkpoint and stand still until the guard is dropped. `None` if it ends first.
    async fn pause(&self) -> Option<DropGuard> {
        let (reply, paused) = oneshot::channel();
        self.pauses.send(Pause { patience: SETTLE_WITHIN, reply }).ok()?;
        paused.await.ok()
    }

    fn must_resume(&self, log: &Log) -> bool {
        self.entry.as_ref().is_some_and(|entry| entry.must_resume(log.latest()))
    }

    /// Lets other services know that the job will not run on.
    pub fn begin_to_stop(&self) {
        self.claim.begin_to_stop();
    }

    /// Has the job make a last checkpoint before a shutdown, if anyone will want that. It does not wait for ever.
    pub async fn suspend(&self) -> Option<DropGuard> {
        self.begin_to_stop();
        let last_checkpoint = async {
            let is_wanted = self.store.outlives_service() || self.must_resume(&*self.log.lock().await);
            if is_wanted { self.pause().await } else { None }
        };
        timeout(LAST_WRITE_WITHIN, last_checkpoint).await.ok()?
    }

    /// Records the end of `job`, and returns whether a rerun will go on from its checkpoint.
    ///
    /// One that has failed keeps its last checkpoint, to be started from. So does one that a rerun must resume, unless
    /// it was cancelled on purpose and only its program tells it from others, as with the cases of a test.
    pub async fn end(&self, job: &Job, state: State, cause: &str) -> Result<bool, StoreError> {
        let ending = Ending { state: state.into(), cause: job.journal.secrets.hide(cause.into()) };
        let write = async {
            let mut log = self.log.lock().await;
            let has_commits = self.entry.as_ref().is_some_and(|entry| entry.origin.has_commits());
            let keeps_state = match state {
                State::Failed => true,
                State::Cancelled => self.must_resume(&log) && (job.is_interrupted() || has_commits),
                _ => false,
            };
            if state == State::Cancelled && !keeps_state && self.must_resume(&log) {
                job.warn("The job was cancelled, and drops the acknowledged input that it still holds.".into());
            }
            log.end(ending, job.metrics.encode(), keeps_state).await?;
            self.folder.clear(record::FILES).await;
            let must_resume = self.must_resume(&log);
            // A service that stays can still start another job from it.
            let is_wanted = must_resume || (keeps_state && self.store.address().is_some());
            if !is_wanted {
                self.store.retire(&job.id).await;
            }
            Ok(must_resume)
        };
        let silent = |_| StoreError::Unavailable(format!("be reached at {}", self.folder.describe("")));
        let written = timeout(LAST_WRITE_WITHIN, write).await.map_err(silent);
        self.claim.give_up();
        written?
    }
}
