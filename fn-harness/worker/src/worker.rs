//! One worker in one job: it follows the commands of the coordinator, over all of the job's returns to a checkpoint.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::{FutureExt, Stream, StreamExt};
use sponge_exchange::{Endpoint, Exchange};
use sponge_operator::JobError;
use sponge_operators::{FunctionPool, JobContext, MeteredExecutor, Settings, Warn, WorkerMetrics};
use sponge_plan::{EnvironmentId, Plan};
use sponge_proto::control::command::Kind as Command;
use sponge_proto::control::{Event, Start, event};
use sponge_sdk_host::Executor;
use sponge_state::{Files, Space};
use sponge_store::{FileStore, Log};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;

use crate::checkpoint::{Checkpoints, Finalizers, Storage};
use crate::flow::{Dataflow, Script};
use crate::handover;
use crate::handover::CatchUp;
use crate::runtime::{Runtime, read_assignment};
use crate::tenants::Tenant;

/// How long the bundles that a checkpoint covers have to be finalized, when the job goes back to that.
const FINALIZE_PATIENCE: Duration = Duration::from_secs(1);

/// What a worker runs a job with.
pub struct WorkerSetup {
    /// What it runs.
    pub plan: Arc<Plan>,
    /// The job's, with the slots of this worker.
    pub settings: Settings,
    /// The executors of each environment.
    pub executors: Vec<Vec<Arc<dyn Executor>>>,
    /// Where further executors join, if the job is elastic.
    pub functions: Option<Arc<FunctionPool>>,
    /// The job's share of the slots of this process.
    pub tenant: Arc<Tenant>,
    /// Its memory and disk.
    pub space: Arc<Space>,
    /// Where its metrics go.
    pub metrics: Arc<WorkerMetrics>,
    /// Where its warnings go.
    pub warn: Warn,
    /// Its place on the network.
    pub endpoint: Endpoint,
    /// Where its state files go. `None` if the job has no checkpoints.
    pub store: Option<Arc<dyn FileStore>>,
    /// The state files on this machine of the job that it updates.
    pub predecessor: Option<Arc<Files>>,
    /// For the service's own worker, which hands out the checkpoint that the job starts from.
    pub log: Option<Arc<tokio::sync::Mutex<Log>>>,
}

/// Runs its share of a job. In the service and on any other VM, it is the same.
pub struct Worker {
    setup: WorkerSetup,
    executors: Vec<Vec<Arc<MeteredExecutor>>>,
    files: Arc<Files>,
    storage: Option<Arc<Storage>>,
    /// Ends the waits of its steps for files.
    _closes: DropGuard,
}

impl Worker {
    /// It does nothing until it is told to start.
    pub fn new(mut setup: WorkerSetup) -> Self {
        let metered = |(environment, all): (EnvironmentId, &Vec<Arc<dyn Executor>>)| {
            all.iter().map(|executor| MeteredExecutor::new(environment, executor.clone(), false)).collect()
        };
        let (files, closed) = (Files::new(setup.space.clone()), CancellationToken::new());
        let storage = setup
            .store
            .clone()
            .map(|store| Arc::new(Storage::new(files.clone(), store, closed.clone(), setup.warn.clone())));
        if let (Some(storage), Some(predecessor)) = (&storage, setup.predecessor.take()) {
            storage.inherit(&predecessor);
        }
        let executors = setup.executors.iter().enumerate().map(metered).collect();
        Self { setup, executors, files, storage, _closes: closed.drop_guard() }
    }

    /// Its state files, for a job that updates this one.
    pub fn files(&self) -> Weak<Files> {
        Arc::downgrade(&self.files)
    }

    /// Follows `commands` until they end, or the job fails.
    pub async fn serve(
        self,
        mut commands: impl Stream<Item = Command> + Unpin,
        tell: impl Fn(Event) + Sync,
    ) -> Result<(), JobError> {
        let mut finalizers = Finalizers::default();
        let mut next = commands.next().await;
        while let Some(command) = next {
            let Command::Start(start) = command else {
                return Err(JobError::Bug("a worker was not told to start".into()));
            };
            _ = timeout(FINALIZE_PATIENCE, std::mem::take(&mut finalizers).finish()).await;
            // The coordinator waits for an answer before it sends much more.
            let ((pass_on, mut passed_on), epoch) = (mpsc::unbounded_channel(), start.epoch);
            let until_next_start = async {
                loop {
                    match commands.next().await {
                        Some(command) if !matches!(command, Command::Start(_)) => {
                            drop(pass_on.send(command));
                            // It is followed even if a start is right behind it.
                            tokio::task::yield_now().await;
                        }
                        start_or_end => return start_or_end,
                    }
                }
            };
            let tell = |kind| tell(Event { epoch, kind: Some(kind) });
            let running = AssertUnwindSafe(self.run(start, &mut passed_on, &mut finalizers, &tell)).catch_unwind();
            next = tokio::select! {
                biased;
                next = until_next_start => next,
                failed = running => return Err(failed.unwrap_or_else(|_| JobError::Bug("a worker has panicked".into()))),
            };
        }
        Ok(())
    }

    async fn run(
        &self,
        start: Start,
        commands: &mut mpsc::UnboundedReceiver<Command>,
        finalizers: &mut Finalizers,
        tell: &(dyn Fn(event::Kind) + Sync),
    ) -> JobError {
        let span = tracing::debug_span!("migration", epoch = start.epoch);
        let (flow, catch_up) = match self.take_share(start).instrument(span).await {
            Ok(started) => started,
            Err(error) => return error,
        };
        let WorkerSetup { plan, tenant, .. } = &self.setup;
        let checkpoints = self.storage.clone().map(|storage| Checkpoints::new(plan, storage));
        Runtime::new(flow, Script::new(plan), catch_up, tenant.clone(), checkpoints, finalizers, tell)
            .run(commands)
            .await
    }

    /// Gets the worker's state, from a checkpoint or from the workers that are running.
    async fn take_share(&self, start: Start) -> Result<(Dataflow, CatchUp), JobError> {
        let WorkerSetup { plan, settings, functions, metrics, warn, endpoint, log, .. } = &self.setup;
        let remote = self.storage.as_ref().map(|storage| storage.remote.clone());
        metrics.roll_back();
        let blank = JobContext::new(plan, settings.clone(), self.files.clone());
        let mut job =
            JobContext { executors: self.executors.clone(), metrics: metrics.clone(), warn: warn.clone(), ..blank };
        if let Some(functions) = functions {
            job = job.with_functions(functions.clone());
        }
        if start.is_draining {
            job.drain.cancel();
        }
        let exchange = Exchange::new(endpoint.clone(), start.epoch, job.paged_groups.clone(), self.files.clone());
        let assignment = read_assignment(start.assignment)?;
        let mut flow = Dataflow::new(plan, Arc::new(job), exchange, assignment, endpoint.worker, remote.is_some());
        if start.previous.is_some() {
            handover::join(&mut flow, &read_assignment(start.previous)?, remote).await?;
            let catch_up = CatchUp::new(&mut flow, true);
            return Ok((flow, catch_up));
        }
        let mut checkpoint = None;
        if let Some(log) = log {
            let log = log.lock().await;
            checkpoint = Some((log.store().clone(), log.latest().clone()));
        }
        let is_reshaped = handover::restore(&mut flow, plan, checkpoint, remote).await?;
        let catch_up = CatchUp::new(&mut flow, is_reshaped);
        Ok((flow, catch_up))
    }
}
