//! How the program that lends a machine is set up.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use sponge_link::Network;
use sponge_plan::Plan;
use sponge_sdk_host::{BundleError, Executor, Host, HostConfig};
use sponge_state::Memory;
use sponge_store::{Store, StoreError};
use tokio_util::sync::CancellationToken;

use crate::tenants::SharedSlots;

/// The SDKs of one job on this machine.
pub trait Sdks: Send + Sync {
    /// See [`Host::ready`].
    fn ready(&self) -> BoxFuture<'_, Result<(), BundleError>>;
    /// See [`Host::executors`].
    fn executors(&self) -> Vec<Vec<Arc<dyn Executor>>>;
    /// See [`Host::give_way`].
    fn give_way(&self) -> CancellationToken;
    /// See [`Host::stop`].
    fn stop(self: Box<Self>) -> BoxFuture<'static, ()>;
}

impl Sdks for Host {
    fn ready(&self) -> BoxFuture<'_, Result<(), BundleError>> {
        Box::pin(Host::ready(self))
    }

    fn executors(&self) -> Vec<Vec<Arc<dyn Executor>>> {
        Host::executors(self)
    }

    fn give_way(&self) -> CancellationToken {
        Host::give_way(self)
    }

    fn stop(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(Host::stop(*self))
    }
}

/// Opens the store at a location that the service has named.
pub type StoreOpener = Box<dyn Fn(&str) -> Result<Store, StoreError> + Send + Sync>;

/// Starts the SDKs of a job.
pub type Launcher = fn(&Plan, HostConfig) -> BoxFuture<'_, io::Result<Box<dyn Sdks>>>;

/// The [`Launcher`] of Beam's SDK harnesses.
pub fn launch_harnesses(plan: &Plan, config: HostConfig) -> BoxFuture<'_, io::Result<Box<dyn Sdks>>> {
    Box::pin(async move { Ok(Box::new(Host::start(plan, config).await?) as _) })
}

/// How a worker is set up.
pub struct Config {
    /// The release and build of this program, which must be those of the service.
    pub build: String,
    /// The `HOST:PORT` where the service takes workers.
    pub coordinator: String,
    /// Where the service, other workers and functions dial in; by default, a free port on the interface that reaches
    /// the service.
    pub listen: Option<String>,
    /// What they are told to dial; by default, where they dial in.
    pub address: Option<String>,
    /// How it reaches them.
    pub network: Arc<dyn Network>,
    /// How it reaches the store of a job. If that fails, its files go through the service.
    pub open_store: StoreOpener,
    /// How it starts SDKs.
    pub launcher: Launcher,
    /// The cores that a job uses.
    pub slots: usize,
    /// How its jobs share those.
    pub shared_slots: Arc<SharedSlots>,
    /// What its jobs share besides.
    pub memory: Arc<Memory>,
    /// Where they keep their files.
    pub directory: PathBuf,
    /// The name under which the service has started this VM.
    pub machine: Option<String>,
    /// It ends after this long without a service.
    pub give_up_after: Option<Duration>,
    /// Where its news go.
    pub say: Box<dyn Fn(String) + Send + Sync>,
}
