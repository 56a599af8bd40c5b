//! Connects the decisions of a coordinator to its workers, its store and its clock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::OptionFuture;
use sponge_coders::time::wall_clock;
use sponge_exchange::Member;
use sponge_operator::JobError;
use sponge_operators::{FunctionPool, Warn};
use sponge_plan::TaskName;
use sponge_progress::WorkerId;
use sponge_proto::control;
use sponge_proto::control::command::Kind as Command;
use sponge_proto::control::event::Kind as Event;
use sponge_proto::control::{Failure, failure};
use sponge_store::StoreError;
use sponge_worker::{FunctionHost, Worker, WorkerSetup};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;

use crate::functions::Functions;
use crate::job::{Durability, Job, Pause};
use crate::machine::{Action, CheckpointSchedule, Coordinator, Input, Membership};
use crate::member::{EmbeddedCalls, WorkerHandle, WorkerNews, name_of};
use crate::metrics::Metrics;
use crate::recruiting::Recruiting;
use crate::snapshots::combine;
use crate::status::Checkpoint;

/// A job starts without the workers that are not ready by then. They join it later.
const START_PATIENCE: Duration = Duration::from_secs(20);
/// The news that wait for the coordinator. Beyond that, they wait on the network.
const WAITING_NEWS: usize = 1024;

/// How often the store is checked for files that somebody has removed.
const AUDIT_EVERY: Duration = Duration::from_secs(60);

/// Runs a job to its end. Dropping the future cancels it.
pub async fn run(job: Job) -> Result<(), JobError> {
    let (tell, news) = mpsc::channel(WAITING_NEWS);
    let (mut saved_metrics, mut store) = (Bytes::new(), None);
    let log = job.durability.as_ref().map(|durability| durability.log.clone());
    if let Some(log) = &log {
        let log = log.lock().await;
        (saved_metrics, store) = (log.latest().metrics.clone(), Some(log.store().clone()));
    }
    let mut recruiting = Recruiting::start(&job, store.clone(), tell)?;
    let Job {
        id,
        plan,
        settings,
        executors,
        tenant,
        space,
        sdks,
        durability,
        functions,
        max_slots,
        metrics,
        warn,
        news: say,
        drain,
        ..
    } = job;
    metrics.status.describe(&plan, settings.latency_target.as_secs_f64());

    let pool = functions.as_ref().map(|_| Arc::<FunctionPool>::default());
    let host = |(gateway, pool)| {
        Arc::new(FunctionHost::new((&id, &plan), gateway, pool, &sdks.options, sdks.start_timeout, sdks.log.clone()))
    };
    let calls =
        EmbeddedCalls { functions: functions.as_ref().and_then(|it| it.gateway.clone()).zip(pool.clone()).map(host) };
    let ((commands, commanded), (events, told)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let member =
        Member { id: WorkerId::EMBEDDED, slots: settings.slots, keyed_slots: settings.slots, address: String::new() };
    let embedded = WorkerHandle { member, is_rented: false, commands, calls: Arc::new(calls), _release: None };

    let schedule =
        durability.as_ref().map(|it| CheckpointSchedule::new(it.interval, settings.latency_target, Instant::now()));
    let mut driver = Driver {
        coordinator: Coordinator::new(Membership::new(settings.slots, max_slots), schedule),
        workers: BTreeMap::from([(WorkerId::EMBEDDED, embedded)]),
        announced: BTreeSet::from([WorkerId::EMBEDDED]),
        has_cluster: recruiting.has_cluster(),
        news,
        embedded_events: told,
        task_names: plan.task_names(),
        is_stream: plan.is_stream(),
        durability,
        snapshots: BTreeMap::new(),
        writing: JoinSet::new(),
        has_strays: false,
        audited_at: Instant::now(),
        saved_metrics,
        pausing: Pausing::No,
        drain: Some(drain),
        functions,
        metrics: metrics.clone(),
        warn: warn.clone(),
        say,
    };
    let worker = Worker::new(WorkerSetup {
        plan: Arc::new(plan),
        settings,
        executors,
        functions: pool,
        tenant: Arc::new(tenant),
        space,
        metrics: metrics.embedded.clone(),
        warn,
        endpoint: recruiting.endpoint(),
        store: store.map(|store| Arc::new(store) as _),
        log,
    });
    driver.gather(&mut recruiting).await?;
    let serving = worker.serve(UnboundedReceiverStream::new(commanded), |event| drop(events.send(event)));
    let ended = tokio::select! {
        // A busy worker must not use up the turn that the two share.
        biased;
        ended = driver.run() => ended,
        failed = serving => failed,
    };
    driver.wind_up().await;
    ended
}

/// Where a request to stand still has got to.
enum Pausing {
    No,
    Asked(oneshot::Sender<DropGuard>),
    Paused(CancellationToken),
}

impl Pausing {
    /// Waits until the request is withdrawn, or the pause is over.
    async fn ended(&mut self) {
        match self {
            Self::No => std::future::pending().await,
            Self::Asked(reply) => reply.closed().await,
            Self::Paused(resume) => resume.cancelled().await,
        }
    }
}

/// A checkpoint that is stored.
struct Written {
    bytes: u64,
    /// Of the files that no earlier one has had.
    uploaded_bytes: u64,
    metrics: Bytes,
    /// Those of its files that the store was found to lack.
    lost_files: Vec<String>,
}

struct Driver {
    coordinator: Coordinator,
    workers: BTreeMap<WorkerId, WorkerHandle>,
    /// The workers that the job's log knows to have joined.
    announced: BTreeSet<WorkerId>,
    has_cluster: bool,
    news: mpsc::Receiver<WorkerNews>,
    embedded_events: mpsc::UnboundedReceiver<control::Event>,
    task_names: Vec<TaskName>,
    is_stream: bool,
    durability: Option<Durability>,
    snapshots: BTreeMap<WorkerId, control::Snapshot>,
    writing: JoinSet<Result<Written, JobError>>,
    /// Whether workers may have stored files for a checkpoint that was given up.
    has_strays: bool,
    audited_at: Instant,
    /// Those of the latest checkpoint.
    saved_metrics: Bytes,
    pausing: Pausing,
    /// `None` once the job drains.
    drain: Option<CancellationToken>,
    functions: Option<Arc<Functions>>,
    metrics: Arc<Metrics>,
    warn: Warn,
    say: Arc<dyn Fn(String) + Send + Sync>,
}

impl Driver {
    /// Waits a while for the workers that were already connected, so that the job need not move state to them.
    async fn gather(&mut self, recruiting: &mut Recruiting) -> Result<(), JobError> {
        if let Some(functions) = &self.functions {
            functions.set_workers(self.workers.values());
        }
        let mut gathered = std::pin::pin!(timeout(START_PATIENCE, recruiting.gathered()));
        loop {
            tokio::select! {
                biased;
                Some(news) = self.news.recv() => self.on_news(news)?,
                _ = &mut gathered => return Ok(()),
            }
        }
    }

    async fn run(&mut self) -> Result<(), JobError> {
        loop {
            if self.drain.take_if(|drain| drain.is_cancelled()).is_some() {
                self.tell(Input::Drain);
            }
            let wake_at = self.coordinator.poll(Instant::now())?;
            for action in self.coordinator.take_actions() {
                if action == Action::End {
                    return Ok(());
                }
                self.perform(action);
            }
            let may_pause = matches!(self.pausing, Pausing::No);
            let pause = OptionFuture::from(self.durability.as_mut().filter(|_| may_pause).map(|it| it.pauses.recv()));
            let drain = OptionFuture::from(self.drain.clone().map(CancellationToken::cancelled_owned));
            tokio::select! {
                Some(event) = self.embedded_events.recv() => self.on_event(WorkerId::EMBEDDED, event)?,
                Some(news) = self.news.recv() => self.on_news(news)?,
                Some(written) = self.writing.join_next() => self.on_written(written??),
                Some(Some(Pause { patience, reply })) = pause => {
                    self.pausing = Pausing::Asked(reply);
                    // A batch has no moment at which nothing is on its way.
                    self.tell(Input::Pause { until: Instant::now() + if self.is_stream { patience } else { Duration::ZERO } });
                }
                () = self.pausing.ended() => {
                    self.pausing = Pausing::No;
                    self.tell(Input::Resume);
                }
                Some(()) = drain => {}
                Some(()) = OptionFuture::from(wake_at.map(sleep_until)) => {}
            }
        }
    }

    /// Takes the last report of the service's own worker, and lets no write outlive the job.
    async fn wind_up(&mut self) {
        while let Ok(control::Event { kind, .. }) = self.embedded_events.try_recv() {
            if let Some(Event::Report(report)) = kind {
                self.metrics.on_report(WorkerId::EMBEDDED, report);
            }
        }
        self.writing.shutdown().await;
    }

    fn tell(&mut self, input: Input) {
        self.coordinator.on(input, Instant::now());
    }

    fn on_news(&mut self, news: WorkerNews) -> Result<(), JobError> {
        match news {
            WorkerNews::Ready(worker) => {
                self.tell(Input::Ready(worker.member.clone()));
                self.workers.insert(worker.member.id, worker);
            }
            WorkerNews::Event(worker, event) if self.workers.contains_key(&worker) => self.on_event(worker, *event)?,
            WorkerNews::Event(..) => {}
            WorkerNews::Leaving(worker) => self.tell(Input::Leaving(worker)),
            WorkerNews::Lost(worker, cause) => {
                // The log says that it is lost, and not that it has left.
                self.announced.remove(&worker);
                self.tell(Input::Lost(worker, cause));
            }
        }
        Ok(())
    }

    fn on_event(&mut self, worker: WorkerId, control::Event { epoch, kind }: control::Event) -> Result<(), JobError> {
        match kind {
            Some(Event::Failure(mut failure)) => {
                if let Some(on) = self.workers.get(&worker).filter(|_| failure.class() == failure::Class::External) {
                    failure.cause = format!("{} has failed. {}", name_of(&on.member.address), failure.cause);
                }
                return Err(error_of(failure));
            }
            _ if epoch != self.coordinator.epoch() => {}
            Some(Event::Running(_)) => self.tell(Input::Running(worker)),
            Some(Event::Finished(_)) => self.tell(Input::Finished(worker)),
            Some(Event::ProbeReply(reply)) => self.tell(Input::ProbeReply(worker, reply)),
            Some(Event::WantsCheckpoint(urgency)) => {
                self.tell(Input::WantsCheckpoint(urgency.try_into().unwrap_or_default()))
            }
            Some(Event::Snapshot(snapshot)) => {
                self.snapshots.insert(worker, snapshot);
                self.tell(Input::Snapshot(worker));
            }
            Some(Event::Report(report)) => self.metrics.on_report(worker, report),
            Some(Event::Load(load)) => {
                if let Some(functions) = &self.functions {
                    functions.on_load(worker, load);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn on_written(&mut self, Written { bytes, uploaded_bytes, metrics, lost_files }: Written) {
        self.store_again(&lost_files);
        self.saved_metrics = metrics;
        self.metrics.gauge("checkpoint_bytes", bytes);
        self.metrics.count("checkpoint_uploaded_bytes", uploaded_bytes);
        self.tell(Input::Written);
    }

    fn store_again(&self, lost_files: &[String]) {
        let Some(first) = lost_files.first() else { return };
        (self.warn)(format!(
            "The store has lost {} of the files of the job's checkpoint, such as state/{first}. The next checkpoint stores \
             those again that a worker has. Check that nothing removes old files from the store.",
            lost_files.len()
        ));
        for worker in self.coordinator.active_workers().iter().filter_map(|id| self.workers.get(id)) {
            for name in lost_files {
                drop(worker.commands.send(Command::StoreAgain(name.clone())));
            }
        }
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Send(worker, command) => {
                if let Some(worker) = self.workers.get(&worker) {
                    // That a worker is gone is for its session to report.
                    drop(worker.commands.send(command));
                }
            }
            Action::Release(worker) => {
                self.metrics.retire(worker);
                if let Some(gone) = self.workers.remove(&worker).filter(|_| self.announced.remove(&worker)) {
                    (self.say)(format!("{} has left the job.", name_of(&gone.member.address)));
                }
            }
            Action::Started(ids) => self.on_started(&ids),
            Action::RollBack(cause) => {
                (self.warn)(format!("{cause}. The job goes back to its latest checkpoint."));
                self.snapshots.clear();
                self.has_strays = true;
                self.metrics.roll_back(self.saved_metrics.clone());
                self.metrics.count("rollbacks", 1);
            }
            Action::Write { is_draining } => self.write(is_draining),
            Action::Stored { begun_at } => {
                let (took, bytes) = (begun_at.elapsed(), self.metrics.own("checkpoint_bytes"));
                self.metrics.count("checkpoints", 1);
                self.metrics.gauge("checkpoint_milliseconds", took.as_millis() as u64);
                self.metrics.status.add_checkpoint(Checkpoint { at: wall_clock(), bytes, seconds: took.as_secs_f64() });
            }
            Action::Paused => {
                let resume = CancellationToken::new();
                if let Pausing::Asked(reply) = std::mem::replace(&mut self.pausing, Pausing::Paused(resume.clone())) {
                    drop(reply.send(resume.drop_guard()));
                }
            }
            Action::End => {}
        }
    }

    fn on_started(&mut self, ids: &[WorkerId]) {
        let workers = || ids.iter().filter_map(|id| self.workers.get(id));
        if self.has_cluster {
            self.metrics.gauge("workers", ids.len() as u64 - 1);
        }
        if let Some(functions) = &self.functions {
            functions.set_workers(workers());
        }
        for worker in workers().filter(|worker| self.announced.insert(worker.member.id)) {
            (self.say)(format!("{} has joined the job.", name_of(&worker.member.address)));
        }
    }

    fn write(&mut self, is_draining: bool) {
        let Some(log) = self.durability.as_ref().map(|durability| durability.log.clone()) else { return };
        let snapshots = std::mem::take(&mut self.snapshots);
        let span = tracing::debug_span!(
            "checkpoint",
            id = snapshots.values().next().map(|it| it.id),
            workers = snapshots.len()
        );
        let metrics = self.metrics.for_checkpoint(snapshots.values().map(|snapshot| snapshot.metrics.clone()));
        let uploaded_bytes = snapshots.values().map(|snapshot| snapshot.uploaded_bytes).sum();
        let (whole, has_strays) =
            (combine(&self.task_names, snapshots.into_values()), std::mem::take(&mut self.has_strays));
        let audits = self.audited_at.elapsed() >= AUDIT_EVERY;
        if audits {
            self.audited_at = Instant::now();
        }
        let write = async move {
            let (mut manifest, mut log) = (whole?, log.lock().await);
            (manifest.metrics, manifest.draining) = (metrics.clone(), is_draining);
            if has_strays {
                log.expect_strays();
            }
            log.commit(manifest).await?;
            let lost_files = if audits { log.lost_files().await? } else { Vec::new() };
            Ok(Written { bytes: log.latest().bytes(), uploaded_bytes, metrics, lost_files })
        };
        self.writing.spawn(write.instrument(span));
    }
}

fn error_of(failure: Failure) -> JobError {
    match failure.class() {
        failure::Class::User => JobError::User(failure.cause),
        failure::Class::External => JobError::External(failure.cause),
        failure::Class::Lost => JobError::Lost(failure.cause),
        failure::Class::Store => JobError::Store(StoreError::Relayed(failure.cause)),
        failure::Class::Bug => JobError::Bug(failure.cause),
    }
}
