//! The SDK workers of one job, and the Fn API endpoint that they connect to.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use sponge_plan::{EnvironmentId, Plan};
use sponge_proto::pipeline::ApiServiceDescriptor;
use sponge_proto::urns::protocol;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::shared::Shared;
use crate::slot::Slot;
use crate::{BundleError, Executor, HostConfig, launch, native, server};

/// How long workers have to send their last logs.
const LOG_FLUSH: Duration = Duration::from_secs(2);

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
        let shared = Arc::new(Shared::new(plan, config, endpoint));
        tokio::spawn(server::serve(shared.clone(), listener));

        let (mut executors, mut needed) = (Vec::new(), Vec::new());
        for (id, environment) in plan.environments.iter().enumerate() {
            if environment.is_native() {
                executors.push(vec![native::executor(shared.config.slots, shared.config.space.clone())]);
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
