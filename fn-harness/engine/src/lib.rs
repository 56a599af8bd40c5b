//! Runs a plan.
//!
//! One loop ([`schedule`]) owns every queue and watermark, and does no work per element. It cuts input from a lane
//! and hands it to a *step*, which runs beside the loop: one of the runner's [`operators`], or a bundle leased to an
//! executor. What a step produces stays in its outbox until the loop commits it, all at once.

mod context;
mod effect;
mod lease;
mod metrics;
mod operators;
mod outbox;
mod rate;
mod saved;
mod schedule;
mod sites;
mod state;
mod step;

use std::sync::Arc;
use std::time::Duration;

use sponge_plan::Plan;
use sponge_sdk_host::Executor;
use sponge_store::StoreError;
use tokio::task::JoinError;
use tokio_util::sync::CancellationToken;

pub use metrics::Metrics;
pub use schedule::{Durability, Pause};
pub use sites::{Functions, Load, Membership};

/// The settings of a job.
#[derive(Debug, Clone)]
pub struct Settings {
    /// The number of cores to use.
    pub slots: usize,
    /// How long an element of a stream should take from source to sink.
    pub latency_target: Duration,
    /// The most elements in a bundle.
    pub max_bundle_size: usize,
    /// How often a failed bundle is tried again.
    pub bundle_retries: usize,
}

/// What a job runs with.
pub struct Job {
    /// Its settings.
    pub settings: Settings,
    /// The executors of each environment.
    pub executors: Vec<Vec<Arc<dyn Executor>>>,
    /// Where further executors join, if the job is elastic.
    pub functions: Option<Arc<Functions>>,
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
    /// Sponge has panicked.
    #[error("Sponge has a bug; please report it: {0}")]
    Bug(#[from] JoinError),
}

/// Runs `plan` to its end. Dropping the future cancels the job.
pub async fn run(plan: Plan, job: Job, durability: Option<Durability>) -> Result<(), JobError> {
    schedule::Scheduler::new(plan, job, durability).run().await
}
