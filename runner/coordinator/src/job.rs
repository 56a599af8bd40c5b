//! What a job is run with.

use std::sync::{Arc, Weak};
use std::time::Duration;

use sponge_operators::{Settings, Warn};
use sponge_plan::Plan;
use sponge_sdk_host::{Executor, LogSink};
use sponge_state::{Files, Space};
use sponge_store::Log;
use sponge_worker::Tenant;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::cluster::Registry;
use crate::functions::Functions;
use crate::machine::PauseTerms;
use crate::metrics::Metrics;

/// A job that is about to run.
pub struct Job {
    /// Its id.
    pub id: String,
    /// What it runs. The dependencies of its environments must be files that the job owns.
    pub plan: Plan,
    /// With the slots of the service's own worker.
    pub settings: Settings,
    /// That worker's executors of each environment.
    pub executors: Vec<Vec<Arc<dyn Executor>>>,
    /// Its share of the slots of this process.
    pub tenant: Tenant,
    /// Its memory and disk in this process.
    pub space: Arc<Space>,
    /// How other workers and functions start its SDKs.
    pub sdks: SdkSetup,
    /// Where it keeps its checkpoints, if it has any.
    pub durability: Option<Durability>,
    /// Where its load is reported and functions are asked for, if it is elastic.
    pub functions: Option<Arc<Functions>>,
    /// Where further workers come from.
    pub registry: Option<Arc<Registry>>,
    /// The most slots that its keys are divided among.
    pub max_slots: Option<usize>,
    /// Where its metrics go.
    pub metrics: Arc<Metrics>,
    /// Where its warnings go.
    pub warn: Warn,
    /// Where it is said who comes and goes.
    pub news: Arc<dyn Fn(String) + Send + Sync>,
    /// Ends its sources, so that it finishes what it has read.
    pub drain: CancellationToken,
}

impl Job {
    /// On this machine alone, with no checkpoints, and with nobody to read its messages.
    pub fn local(plan: Plan, settings: Settings, executors: Vec<Vec<Arc<dyn Executor>>>, space: Arc<Space>) -> Self {
        Self {
            id: "local".into(),
            plan,
            settings,
            executors,
            tenant: Tenant::default(),
            space,
            sdks: SdkSetup { options: Default::default(), start_timeout: Duration::ZERO, log: Arc::new(drop) },
            durability: None,
            functions: None,
            registry: None,
            max_slots: None,
            metrics: Arc::default(),
            warn: Arc::new(drop),
            news: Arc::new(drop),
            drain: CancellationToken::new(),
        }
    }
}

/// What the SDKs of a job are started with.
pub struct SdkSetup {
    /// The pipeline options that they get.
    pub options: prost_types::Struct,
    /// How long one has to connect.
    pub start_timeout: Duration,
    /// Where their logs go.
    pub log: LogSink,
}

/// Where a job keeps its checkpoints, and how often.
pub struct Durability {
    /// The job starts from the latest checkpoint here. While the lock is held, it makes no other.
    pub log: Arc<tokio::sync::Mutex<Log>>,
    /// The time from one checkpoint to the next.
    pub interval: Duration,
    /// What a savepoint, an update or a shutdown wants of it.
    pub requests: mpsc::UnboundedReceiver<Request>,
    /// Where it says who has its state.
    pub placement: watch::Sender<Placement>,
    /// That of the job which it updates.
    pub predecessor: Option<Placement>,
}

/// What a job with checkpoints can be asked.
pub enum Request {
    /// To stop its sources, finish what is on its way, checkpoint, and then stand still. The sender gets what lets the job
    /// go on when it is dropped. Dropping the receiver withdraws the request.
    Pause(PauseTerms, oneshot::Sender<DropGuard>),
    /// To store the state files with these names again, with its next checkpoint.
    StoreAgain(Vec<String>),
}

/// Where the state of a running job is. A job that updates it puts the same keys there, and finds their files.
#[derive(Clone, Default)]
pub struct Placement {
    /// What workers know the job by.
    pub(crate) run: String,
    /// Those of the service's own worker.
    pub(crate) files: Weak<Files>,
    /// For each key group, the address of its worker.
    pub(crate) owners: Vec<String>,
}
