//! Runs a plan.
//!
//! One loop ([`schedule`]) owns every queue and watermark, and does no work per element. It cuts input from a lane
//! and hands it to a *step*, which runs beside the loop: one of the runner's [`operators`], or a bundle leased to an
//! executor. What a step produces stays in its outbox until the loop commits it, all at once.
//!
//! In a [`cluster`], the loop is the coordinator's, and a step may run on a worker.

mod cluster;
mod context;
mod effect;
mod keeper;
mod layout;
mod lease;
mod lot;
mod memory;
mod metrics;
mod operators;
mod outbox;
#[doc(hidden)]
pub mod parsers;
mod rate;
mod retries;
mod saved;
mod schedule;
mod sites;
mod slots;
mod state;
mod status;
mod step;
mod watchdog;

use std::sync::Arc;
use std::time::Duration;

use sponge_plan::Plan;
use sponge_sdk_host::Executor;
use sponge_store::StoreError;
use tokio::task::JoinError;
use tokio_util::sync::CancellationToken;

pub use cluster::{Enlistment, Network, Offer, Worker, Workers};
pub use memory::{DiskError, Memory, Space};
pub use metrics::Metrics;
pub use schedule::{Durability, Pause};
pub use sites::{Functions, Load, Membership};
pub use slots::{Policy, Slots, Tenant};
pub use sponge_scheduler::{Curve, Quality, Traversal};
pub use status::{Checkpoint, Hold, Status, TaskStatus};

/// The settings of a job.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct Settings {
    /// The number of cores to use.
    pub slots: usize,
    /// How long an element of a stream should take from source to sink.
    pub latency_target: Duration,
    /// The most elements in a bundle.
    pub max_bundle_size: usize,
    /// How often a failed bundle is tried again.
    pub bundle_retries: usize,
    /// How long, beyond that, a stage of a stream that has been working is tried again.
    pub outage_timeout: Duration,
    /// How long a bundle may make no progress; zero for no limit. Without it, only those of streams have one.
    pub bundle_timeout: Option<Duration>,
    /// What a result is worth by its latency, if the job has said more than its target.
    pub utility_curve: Option<Curve>,
    /// The order of its tasks, unless the engine is to choose.
    pub traversal: Option<Traversal>,
    /// Set if its plan is deterministic.
    pub determinism: Option<Determinism>,
}

/// How a deterministic job keeps its order.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct Determinism {
    /// Whether stateful bundles run before the watermark allows, to be undone if they are overtaken.
    pub speculates: bool,
    /// Where late elements go, in place of being processed.
    pub late_data_dir: Option<std::path::PathBuf>,
}

impl Settings {
    /// With a latency target of a second, and no limits or retries.
    pub fn for_slots(slots: usize) -> Self {
        Self {
            slots,
            latency_target: Duration::from_secs(1),
            max_bundle_size: usize::MAX,
            bundle_retries: 0,
            outage_timeout: Duration::ZERO,
            bundle_timeout: None,
            utility_curve: None,
            traversal: None,
            determinism: None,
        }
    }

    fn curve(&self) -> Curve {
        self.utility_curve.clone().unwrap_or_else(|| Curve::for_target(self.latency_target.as_secs_f64()))
    }
}

/// What a job runs with.
pub struct Job {
    /// Its settings.
    pub settings: Settings,
    /// The executors of each environment.
    pub executors: Vec<Vec<Arc<dyn Executor>>>,
    /// Where further executors join, if the job is elastic.
    pub functions: Option<Arc<Functions>>,
    /// Where workers join, if the job may have any.
    pub workers: Option<Arc<Workers>>,
    /// Its share of the slots of this process.
    pub tenant: Tenant,
    /// Its memory and disk.
    pub space: Arc<Space>,
    /// Where its metrics go.
    pub metrics: Arc<Metrics>,
    /// Where its warnings go.
    pub warn: Box<dyn Fn(String) + Send + Sync>,
    /// Ends its sources, so that it finishes what it has read.
    pub drain: CancellationToken,
}

/// Why a job failed, for its user.
#[derive(Debug, thiserror::Error)]
pub enum JobError {
    /// Its code or its SDK has failed.
    #[error("{0}")]
    Failed(String),
    /// Its checkpoints cannot be used. They are as they were.
    #[error(transparent)]
    Store(StoreError),
    /// A worker has gone with a part of the job, which has no checkpoint to go back to.
    #[error("{0}. Only a job with checkpoints survives that; see --store.")]
    Lost(String),
    /// Sponge has panicked.
    #[error("Sponge has a bug; please report it: {0}")]
    Bug(#[from] JoinError),
}

impl From<DiskError> for JobError {
    fn from(error: DiskError) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Runs `plan` to its end. Dropping the future cancels the job.
pub async fn run(plan: Plan, job: Job, durability: Option<Durability>) -> Result<(), JobError> {
    schedule::run(plan, Arc::new(job), durability).await
}
