//! This machine's part in one job: its files, its SDKs and its worker.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use prost::Message;
use sponge_exchange::{Destination, Directory, Endpoint, Inboxes};
use sponge_link::{Gateway, SILENCE, next_within};
use sponge_operator::JobError;
use sponge_operators::{FunctionPool, Settings};
use sponge_plan::Plan;
use sponge_progress::WorkerId;
use sponge_proto::control::event::Kind;
use sponge_proto::control::{Command, Deploy, Empty, Event, Failure, failure};
use sponge_proto::fn_api::LogEntry;
use sponge_sdk_host::HostConfig;
use sponge_state::{Files, Space};
use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio_stream::wrappers::{ReceiverStream, UnboundedReceiverStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::Streaming;

use super::config::{Config, Sdks};
use super::staged_files::fetch_staged_files;
use super::state_files::StateFiles;
use crate::dialer::NetworkDialer;
use crate::hosting::FunctionHost;
use crate::worker::{Worker, WorkerSetup};

/// The lines of SDK logs that wait for the network. Beyond that they are dropped, so that they cannot hold up the job.
const WAITING_LOG_LINES: usize = 10_000;

/// What others can reach of a job that runs here.
pub(super) struct Session {
    worker: WorkerId,
    inboxes: Arc<Inboxes>,
    files: Weak<Files>,

    pub functions: Option<FunctionHost>,
    /// Set when the first function has joined.
    pub has_had_function: AtomicBool,
    pub ended: CancellationToken,
}

/// What the jobs of this process share.
pub(super) struct Machine {
    pub config: Arc<Config>,
    pub gateway: Arc<Gateway>,
    /// See [`sponge_proto::control::Hello::instance`].
    pub instance: String,
    /// By their runs.
    sessions: Mutex<HashMap<String, Weak<Session>>>,
    running: TaskTracker,
    stopping: CancellationToken,
}

/// Where the events of a session go. The protocol bounds how many wait, except for log lines.
#[derive(Clone)]
struct Outbox {
    events: mpsc::UnboundedSender<Event>,
    logs: mpsc::Sender<Event>,
}

impl Outbox {
    fn tell(&self, kind: Kind) {
        drop(self.events.send(Event { epoch: 0, kind: Some(kind) }));
    }

    fn log(&self) -> impl Fn(LogEntry) + Send + Sync + use<> {
        let logs = self.logs.clone();
        move |entry| drop(logs.try_send(Event { epoch: 0, kind: Some(Kind::Log(Box::new(entry))) }))
    }
}

impl Machine {
    pub fn new(config: Arc<Config>, gateway: Gateway) -> Arc<Self> {
        let (sessions, running, stopping) = Default::default();
        Arc::new(Self {
            config,
            gateway: Arc::new(gateway),
            instance: uuid::Uuid::new_v4().to_string(),
            sessions,
            running,
            stopping,
        })
    }

    pub fn session(&self, run: &str) -> Option<Arc<Session>> {
        self.sessions.lock().get(run)?.upgrade()
    }

    /// Returns once nothing is left of any job.
    pub async fn end_sessions(&self) {
        self.stopping.cancel();
        self.running.close();
        self.running.wait().await;
    }

    /// Takes part in a job for as long as its `commands` last. Returns its events.
    pub fn deploy(self: &Arc<Self>, deploy: Deploy, commands: Streaming<Command>) -> BoxStream<'static, Event> {
        let ((events, told), (logs, logged)) = (mpsc::unbounded_channel(), mpsc::channel(WAITING_LOG_LINES));
        self.running.spawn(self.clone().take_part(deploy, commands, Outbox { events, logs }));
        stream::select(UnboundedReceiverStream::new(told), ReceiverStream::new(logged)).boxed()
    }

    async fn take_part(self: Arc<Self>, deploy: Deploy, mut commands: Streaming<Command>, outbox: Outbox) {
        let ((pass_on, passed_on), ended, mut started) = (mpsc::unbounded_channel(), self.stopping.child_token(), None);
        let listen = async {
            while let Ok(Command { kind: Some(command) }) = next_within(&mut commands, SILENCE).await {
                drop(pass_on.send(command));
            }
        };
        let work = async {
            match self.prepare(deploy, &outbox, ended.clone(), &mut started).await {
                Err(error) => outbox.tell(Kind::Unable(format!("{error:#}"))),
                Ok((worker, _session)) => {
                    outbox.tell(Kind::Ready(Empty {}));
                    let served =
                        worker.serve(UnboundedReceiverStream::new(passed_on), |event| drop(outbox.events.send(event)));
                    if let Err(error) = served.await {
                        outbox.tell(Kind::Failure(describe(error)));
                    }
                }
            }
        };
        tokio::select! {
            () = listen => {}
            () = work => {}
            () = ended.cancelled() => {}
        }
        ended.cancel();
        if let Some((sdks, _directory)) = started {
            sdks.stop().await;
        }
    }

    /// Leaves the SDKs in `started`, so that they are stopped even if this is dropped.
    async fn prepare(
        &self,
        deploy: Deploy,
        outbox: &Outbox,
        ended: CancellationToken,
        started: &mut Option<(Box<dyn Sdks>, TempDir)>,
    ) -> Result<(Worker, Arc<Session>)> {
        ensure!(deploy.instance == self.instance, "Another worker answers at that address. Check its --address.");
        let config = &self.config;
        let directory = tempfile::Builder::new().prefix("job-").tempdir_in(&config.directory);
        let directory =
            directory.with_context(|| format!("It cannot create a folder in {}", config.directory.display()))?;
        let dialer =
            Arc::new(NetworkDialer { network: config.network.clone(), service: Some(config.coordinator.clone()) });
        let mut plan = Plan::decode(&deploy.plan).context("It cannot read the job's plan")?;
        let fetching = fetch_staged_files(&mut plan, &deploy.run, dialer.as_ref(), directory.path());
        fetching.await.context("It cannot store the job's staged files")?;
        let settings = Settings { slots: config.slots, ..postcard::from_bytes(&deploy.settings)? };
        let (options, start_timeout) =
            (prost_types::Struct::decode(deploy.options)?, Duration::from_millis(deploy.start_timeout_millis));
        let space = Space::new(config.memory.clone(), directory.path())?;

        let for_sdks = HostConfig {
            job_id: format!("{}-{}-{}", deploy.job, deploy.run, deploy.worker),
            options: options.clone(),
            slots: config.slots,
            start_timeout,
            directory: directory.path().into(),
            space: space.clone(),
            log: Arc::new(outbox.log()),
        };
        let (sdks, _) = started
            .insert(((config.launcher)(&plan, for_sdks).await.context("It cannot serve the Fn API")?, directory));
        sdks.ready().await?;

        let pool = deploy.is_elastic.then(Arc::<FunctionPool>::default);
        let host = |pool| {
            FunctionHost::new(
                (&deploy.job, &plan),
                self.gateway.clone(),
                pool,
                &options,
                start_timeout,
                Arc::new(outbox.log()),
            )
        };
        let (functions, inboxes) = (pool.clone().map(host), Arc::<Inboxes>::default());
        let warnings = outbox.clone();
        let opened = deploy.store.as_deref().map(&config.open_store);
        let store = Arc::new(StateFiles::new(deploy.run.clone(), opened, dialer.clone()));
        let setup = WorkerSetup {
            tenant: Arc::new(config.shared_slots.admit(&plan, &settings, sdks.give_way())),
            plan: Arc::new(plan),
            settings,
            executors: sdks.executors(),
            functions: pool,
            space,
            metrics: Arc::default(),
            warn: Arc::new(move |text| warnings.tell(Kind::Warning(text))),
            endpoint: Endpoint {
                run: deploy.run.clone(),
                worker: WorkerId(deploy.worker),
                inboxes: inboxes.clone(),
                dialer: Some(dialer),
            },
            store: deploy.has_checkpoints.then_some(store),
            predecessor: deploy.predecessor.and_then(|run| self.session(&run)?.files.upgrade()),
            log: None,
        };
        let worker = Worker::new(setup);
        let session = Arc::new(Session {
            worker: WorkerId(deploy.worker),
            inboxes,
            files: worker.files(),
            functions,
            has_had_function: AtomicBool::new(false),
            ended,
        });
        let mut sessions = self.sessions.lock();
        sessions.retain(|_, session| session.strong_count() > 0);
        sessions.insert(deploy.run, Arc::downgrade(&session));
        Ok((worker, session))
    }
}

impl Directory for Machine {
    fn find(&self, run: &str, to: WorkerId) -> Option<Destination> {
        self.session(run)
            .filter(|session| session.worker == to)
            .map(|session| Destination::Here(session.inboxes.clone()))
    }
}

fn describe(error: JobError) -> Failure {
    let (class, cause) = match error {
        JobError::User(cause) => (failure::Class::User, cause),
        JobError::External(cause) => (failure::Class::External, cause),
        JobError::Store(error) => (failure::Class::Store, error.to_string()),
        JobError::Lost(cause) => (failure::Class::Lost, cause),
        JobError::Bug(cause) => (failure::Class::Bug, cause),
    };
    Failure { class: class.into(), cause }
}
