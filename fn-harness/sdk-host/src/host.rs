//! The SDK workers of one job, and the Fn API endpoint that they connect to.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use prost::Message;
use sponge_plan::{Environment, EnvironmentId, Function, Plan};
use sponge_proto::fn_api::{LogEntry, ProcessBundleDescriptor, RemoteGrpcPort};
use sponge_proto::pipeline::ApiServiceDescriptor;
use sponge_proto::urns::protocol;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use crate::bundle::Route;
use crate::slot::Slot;
use crate::worker::Worker;
use crate::{BundleError, Executor, Secrets, launch, native, server};

/// Receives what SDK workers log.
pub type LogSink = Box<dyn Fn(LogEntry) + Send + Sync>;

/// How long workers have to send their last logs.
const LOG_FLUSH: Duration = Duration::from_secs(2);

/// What a host needs to know about its job.
pub struct HostConfig {
    /// Starts the ids of its workers.
    pub job_id: String,
    /// The pipeline options that workers get.
    pub options: prost_types::Struct,
    /// The number of cores to use.
    pub slots: usize,
    /// How long a worker has to connect.
    pub start_timeout: Duration,
    /// A folder for the workers' files.
    pub directory: PathBuf,
    /// Where their logs go.
    pub log: LogSink,
}

/// What the server, the workers' supervisors and the running bundles share.
pub(crate) struct Shared {
    pub config: HostConfig,
    pub secrets: Arc<Secrets>,
    pub endpoint: ApiServiceDescriptor,
    pub environments: Vec<Environment>,
    pub descriptors: HashMap<String, ProcessBundleDescriptor>,
    /// The payloads of the artifacts that may be fetched.
    pub artifacts: HashSet<bytes::Bytes>,
    pub workers: Mutex<HashMap<String, Arc<Worker>>>,
    /// By instruction id. Not every SDK says which worker a state stream belongs to.
    pub routes: Mutex<HashMap<String, Arc<Route>>>,
    pub supervisors: TaskTracker,
    pub log_streams: TaskTracker,
    /// Tells the workers to leave the processor to others.
    pub giving_way: CancellationToken,
    /// Tells the workers to go.
    pub stopping: CancellationToken,
    /// Ends the streams that are left.
    pub stopped: CancellationToken,
    serial: AtomicU64,
    /// In the id of every bundle, which is all that a state request has to show.
    pub password: u64,
}

impl Shared {
    /// A number that this host has not given before.
    pub fn serial(&self) -> u64 {
        self.serial.fetch_add(1, Ordering::Relaxed)
    }
}

/// Starts, replaces and stops the SDK workers of a job.
pub struct Host {
    shared: Arc<Shared>,
    executors: Vec<Vec<Arc<dyn Executor>>>,
    /// Those of the environments that have something to run.
    needed: Vec<Arc<Slot>>,
}

impl Host {
    /// Serves the Fn API on a free loopback port, and starts the first workers.
    ///
    /// The dependencies of the plan's environments must be files that the job owns: workers can read them.
    pub async fn start(plan: &Plan, config: HostConfig) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let endpoint = ApiServiceDescriptor { url: listener.local_addr()?.to_string(), authentication: None };
        let choices = plan.environments.iter().flat_map(|environment| &environment.choices);
        let shared = Arc::new(Shared {
            secrets: Secrets::among(&config.options).into(),
            config,
            descriptors: plan.functions.iter().map(|f| (f.descriptor.id.clone(), addressed(f, &endpoint))).collect(),
            endpoint,
            artifacts: choices.flat_map(|choice| &choice.dependencies).map(|each| each.type_payload.clone()).collect(),
            environments: plan.environments.clone(),
            workers: Mutex::default(),
            routes: Mutex::default(),
            supervisors: TaskTracker::new(),
            log_streams: TaskTracker::new(),
            giving_way: CancellationToken::new(),
            stopping: CancellationToken::new(),
            stopped: CancellationToken::new(),
            serial: AtomicU64::new(1),
            password: Uuid::new_v4().as_u64_pair().1,
        });
        tokio::spawn(server::serve(shared.clone(), listener));

        let (mut executors, mut needed) = (Vec::new(), Vec::new());
        for (id, environment) in plan.environments.iter().enumerate() {
            if environment.is_native() {
                executors.push(vec![native::executor(shared.config.slots)]);
                continue;
            }
            let slots = slots(&shared, id);
            if plan.functions.iter().any(|function| function.environment == id) {
                // Processes take long to start, so all start together. Threads are quick, and rarely needed.
                let at_once = if environment.choices.iter().all(launch::is_process) { slots.len() } else { 1 };
                slots[..at_once].iter().for_each(|slot| slot.warm_up());
                needed.extend(slots.iter().cloned());
            }
            executors.push(slots.into_iter().map(|slot| slot as _).collect());
        }
        Ok(Self { shared, executors, needed })
    }

    /// Starts all workers, and waits until they have connected.
    pub async fn ready(&self) -> Result<(), BundleError> {
        futures_util::future::try_join_all(self.needed.iter().map(|slot| slot.ready())).await.map(drop)
    }

    /// Returns once the program that has submitted the job is gone, if the job needs it for its workers.
    pub async fn abandoned(&self) {
        let mut choices = self.needed.iter().flat_map(|slot| &self.shared.environments[slot.environment].choices);
        match choices.find_map(launch::launcher_pool) {
            Some(url) => launch::pool_has_gone(&url).await,
            None => std::future::pending().await,
        }
    }

    /// The executors of each environment.
    pub fn executors(&self) -> Vec<Vec<Arc<dyn Executor>>> {
        self.executors.clone()
    }

    /// Once this is cancelled, its SDK processes get only the processor time that others leave. That cannot be undone.
    pub fn give_way(&self) -> CancellationToken {
        self.shared.giving_way.clone()
    }

    /// Lets the workers tear down, and waits until they are gone.
    pub async fn stop(self) {
        self.shared.stopping.cancel();
        self.shared.supervisors.close();
        self.shared.supervisors.wait().await;
        self.shared.log_streams.close();
        let _ = tokio::time::timeout(LOG_FLUSH, self.shared.log_streams.wait()).await;
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.shared.stopping.cancel();
        self.shared.stopped.cancel();
    }
}

/// One worker for all cores if the SDK can use them, else one for each.
fn slots(shared: &Arc<Shared>, environment: EnvironmentId) -> Vec<Arc<Slot>> {
    let cores = shared.config.slots;
    let each = if shared.environments[environment].supports(protocol::MULTI_CORE) { cores } else { 1 };
    (0..cores / each).map(|_| Arc::new(Slot::new(shared.clone(), environment, each))).collect()
}

/// The descriptor of `function`, with every stream pointing at `endpoint`.
fn addressed(function: &Function, endpoint: &ApiServiceDescriptor) -> ProcessBundleDescriptor {
    let mut descriptor = function.descriptor.clone();
    descriptor.state_api_service_descriptor = Some(endpoint.clone());
    descriptor.timer_api_service_descriptor = Some(endpoint.clone());
    for id in function.sinks.iter().chain([&function.source]) {
        if let Some(spec) = descriptor.transforms.get_mut(id).and_then(|port| port.spec.as_mut()) {
            let port = RemoteGrpcPort::decode(&*spec.payload).unwrap_or_default();
            spec.payload =
                RemoteGrpcPort { api_service_descriptor: Some(endpoint.clone()), ..port }.encode_to_vec().into();
        }
    }
    descriptor
}
