//! Puts a job's coordinator, its recruiting and the service's own worker together.

use std::sync::Arc;
use std::time::Duration;

use sponge_exchange::Member;
use sponge_operator::JobError;
use sponge_operators::FunctionPool;
use sponge_progress::WorkerId;
use sponge_proto::control;
use sponge_proto::control::command::Kind as Command;
use sponge_worker::{FunctionHost, Worker, WorkerSetup};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::driver::{Driver, Workers};
use crate::job::Job;
use crate::member::{EmbeddedCalls, WorkerHandle};
use crate::recruiting::Recruiting;

/// A job starts without the workers that are not ready by then. They join it later.
const START_PATIENCE: Duration = Duration::from_secs(20);
/// The news that wait for the coordinator. Beyond that, they wait on the network.
const WAITING_NEWS: usize = 1024;

/// Runs a job to its end. Dropping the future cancels it.
pub async fn run(job: Job) -> Result<(), JobError> {
    Engine::new(job).await?.run().await
}

/// A job whose workers are getting ready. It reads its checkpoint only once it runs. Dropping it lets them go.
pub struct Engine {
    driver: Driver,
    recruiting: Recruiting,
    /// The service's own, with the ends of its channels.
    worker: Worker,
    commands: mpsc::UnboundedReceiver<Command>,
    events: mpsc::UnboundedSender<control::Event>,
}

impl Engine {
    /// Offers the job to the workers of the cluster.
    pub async fn new(mut job: Job) -> Result<Self, JobError> {
        let log = job.durability.as_ref().map(|durability| durability.log.clone());
        let (mut saved_metrics, mut store) = Default::default();
        if let Some(log) = &log {
            let log = log.lock().await;
            (saved_metrics, store) = (log.latest().metrics.clone(), Some(log.store().clone()));
        }
        let (tell, news) = mpsc::channel(WAITING_NEWS);
        let recruiting = Recruiting::start(&job, store.clone(), tell)?;
        job.metrics.status.describe(&job.plan, job.settings.latency_target.as_secs_f64());

        let pool = job.functions.as_ref().map(|_| Arc::<FunctionPool>::default());
        let ((command, commands), (events, embedded_events)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let embedded = embedded_handle(&job, pool.clone(), command);
        let durability = job.durability.take();
        let predecessor = durability.as_ref().and_then(|it| it.predecessor.as_ref()?.files.upgrade());
        let placement = durability.as_ref().map(|it| it.placement.clone());
        let workers = Workers { embedded, embedded_events, news, has_cluster: recruiting.has_cluster() };
        let driver = Driver::new(&job, durability, saved_metrics, workers);

        let worker = Worker::new(WorkerSetup {
            plan: Arc::new(job.plan),
            settings: job.settings,
            executors: job.executors,
            functions: pool,
            tenant: Arc::new(job.tenant),
            space: job.space,
            metrics: job.metrics.embedded.clone(),
            warn: job.warn,
            endpoint: recruiting.endpoint(),
            store: store.map(|store| Arc::new(store) as _),
            predecessor,
            log,
        });
        if let Some(placement) = placement {
            placement.send_modify(|it| (it.run, it.files) = (recruiting.endpoint().run, worker.files()));
        }
        Ok(Self { driver, recruiting, worker, commands, events })
    }

    /// Waits until each worker that was already connected is ready, or has failed to become so.
    pub async fn gather_all(&mut self) -> Result<(), JobError> {
        self.driver.gather(self.recruiting.gathered()).await
    }

    /// Runs the job to its end, from its latest checkpoint.
    pub async fn run(mut self) -> Result<(), JobError> {
        // So that the job need not move state to them.
        self.driver.gather(timeout(START_PATIENCE, self.recruiting.gathered())).await?;
        let Self { mut driver, recruiting: _recruiting, worker, commands, events, .. } = self;
        let serving = worker.serve(UnboundedReceiverStream::new(commands), |event| drop(events.send(event)));
        let ended = tokio::select! {
            // A busy worker must not use up the turn that the two share.
            biased;
            ended = driver.run() => ended,
            failed = serving => failed,
        };
        driver.wind_up().await;
        ended
    }
}

fn embedded_handle(
    job: &Job,
    pool: Option<Arc<FunctionPool>>,
    commands: mpsc::UnboundedSender<Command>,
) -> WorkerHandle {
    let (sdks, slots) = (&job.sdks, job.settings.slots);
    let host = |(gateway, pool)| {
        let (options, log) = (&sdks.options, sdks.log.clone());
        Arc::new(FunctionHost::new((&job.id, &job.plan), gateway, pool, options, sdks.start_timeout, log))
    };
    let functions = job.functions.as_ref().and_then(|it| it.gateway.clone()).zip(pool).map(host);
    let member = Member { id: WorkerId::EMBEDDED, slots, keyed_slots: slots, address: String::new() };
    WorkerHandle { member, is_rented: false, commands, calls: Arc::new(EmbeddedCalls { functions }), _release: None }
}
