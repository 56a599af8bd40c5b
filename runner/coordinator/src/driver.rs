//! Connects the decisions of a coordinator to its workers, its store and its clock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::OptionFuture;
use sponge_coders::time::wall_clock;

use sponge_operator::JobError;
use sponge_operators::Warn;
use sponge_plan::TaskName;
use sponge_progress::WorkerId;
use sponge_proto::control;
use sponge_proto::control::command::Kind as Command;
use sponge_proto::control::event::Kind as Event;
use sponge_proto::control::{Failure, failure};
use sponge_store::StoreError;

use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;

use crate::functions::Functions;
use crate::job::{Durability, Job, Request};
use crate::machine::{Action, CheckpointSchedule, Coordinator, Input, Membership, PauseTerms};
use crate::member::{WorkerHandle, WorkerNews, name_of};
use crate::metrics::Metrics;

use crate::snapshots::combine;
use crate::status::Checkpoint;

/// How often the store is checked for files that somebody has removed.
const AUDIT_EVERY: Duration = Duration::from_secs(60);

/// How a job that starts reaches its workers.
pub(crate) struct Workers {
    pub embedded: WorkerHandle,
    pub embedded_events: mpsc::UnboundedReceiver<control::Event>,
    /// Of all others.
    pub news: mpsc::Receiver<WorkerNews>,
    /// Whether there can be any.
    pub has_cluster: bool,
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

pub(crate) struct Driver {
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
    /// `saved_metrics` are those of the checkpoint that the job starts from.
    pub fn new(job: &Job, durability: Option<Durability>, saved_metrics: Bytes, workers: Workers) -> Self {
        let latency_target = job.settings.latency_target;
        let schedule =
            durability.as_ref().map(|it| CheckpointSchedule::new(it.interval, latency_target, Instant::now()));
        Self {
            coordinator: Coordinator::new(Membership::new(job.settings.slots, job.max_slots), schedule),
            workers: BTreeMap::from([(WorkerId::EMBEDDED, workers.embedded)]),
            announced: BTreeSet::from([WorkerId::EMBEDDED]),
            has_cluster: workers.has_cluster,
            news: workers.news,
            embedded_events: workers.embedded_events,
            task_names: job.plan.task_names(),
            is_stream: job.plan.is_stream(),
            durability,
            snapshots: BTreeMap::new(),
            writing: JoinSet::new(),
            has_strays: false,
            audited_at: Instant::now(),
            saved_metrics,
            pausing: Pausing::No,
            drain: Some(job.drain.clone()),
            functions: job.functions.clone(),
            metrics: job.metrics.clone(),
            warn: job.warn.clone(),
            say: job.news.clone(),
        }
    }

    /// Takes in workers until they have `gathered`.
    pub async fn gather(&mut self, gathered: impl Future) -> Result<(), JobError> {
        if let Some(functions) = &self.functions {
            functions.set_workers(self.workers.get(&WorkerId::EMBEDDED).into_iter());
        }
        let mut gathered = std::pin::pin!(gathered);
        loop {
            tokio::select! {
                biased;
                Some(news) = self.news.recv() => self.on_news(news)?,
                _ = &mut gathered => return Ok(()),
            }
        }
    }

    /// Has each key group start on the worker that has had it in the job which this one updates.
    fn follow_predecessor(&mut self) {
        let Some(predecessor) = self.durability.as_ref().and_then(|it| it.predecessor.as_ref()) else { return };
        let ids = BTreeMap::from_iter(self.workers.iter().map(|(&id, worker)| (&worker.member.address, id)));
        let owners = predecessor.owners.iter().map(|address| ids.get(address).copied().unwrap_or(WorkerId::EMBEDDED));
        self.coordinator.prefer_owners(owners.collect());
    }

    pub async fn run(&mut self) -> Result<(), JobError> {
        self.follow_predecessor();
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
            let request =
                OptionFuture::from(self.durability.as_mut().filter(|_| may_pause).map(|it| it.requests.recv()));
            let drain = OptionFuture::from(self.drain.clone().map(CancellationToken::cancelled_owned));
            tokio::select! {
                Some(event) = self.embedded_events.recv() => self.on_event(WorkerId::EMBEDDED, event)?,
                Some(news) = self.news.recv() => self.on_news(news)?,
                Some(written) = self.writing.join_next() => self.on_written(written??),
                Some(Some(request)) = request => self.on_request(request),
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
    pub async fn wind_up(&mut self) {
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

    fn on_request(&mut self, request: Request) {
        match request {
            Request::Pause(terms, reply) => {
                self.pausing = Pausing::Asked(reply);
                // A batch has no moment at which nothing is on its way.
                let at_once = PauseTerms { is_urgent: true, patience: Duration::ZERO };
                self.tell(Input::Pause(if self.is_stream { terms } else { at_once }));
            }
            Request::StoreAgain(files) => self.store_again(&files),
        }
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
            "The store has lost or damaged {} of the files of the job's checkpoint, such as state/{first}. The next \
             checkpoint stores those again that a worker has. Check that nothing removes old files from the store.",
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
        if let Some(durability) = &self.durability {
            let address = |id| self.workers.get(id).map(|it| it.member.address.clone()).unwrap_or_default();
            durability.placement.send_modify(|it| it.owners = self.coordinator.owners().iter().map(address).collect());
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
