//! The state of a host that its server, its workers' supervisors and its running bundles share.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use prost::Message;
use sponge_plan::{Environment, Function, Plan};
use sponge_proto::fn_api::{ProcessBundleDescriptor, RemoteGrpcPort};
use sponge_proto::pipeline::ApiServiceDescriptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use crate::route::Route;
use crate::worker::Worker;
use crate::{HostConfig, Secrets};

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
    /// For a host that serves the Fn API at `endpoint`.
    pub fn new(plan: &Plan, config: HostConfig, endpoint: ApiServiceDescriptor) -> Self {
        let choices = plan.environments.iter().flat_map(|environment| &environment.choices);
        Self {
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
        }
    }

    /// A number that this host has not given before.
    pub fn serial(&self) -> u64 {
        self.serial.fetch_add(1, Ordering::Relaxed)
    }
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
