//! The functions that work for one worker in one job.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use sponge_operator::ExecutorId;
use sponge_plan::EnvironmentId;
use sponge_sdk_host::Executor;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::metered::MeteredExecutor;

/// The routers of the worker choose among these.
#[derive(Default)]
pub struct FunctionPool {
    /// Oldest first.
    joined: Mutex<Vec<Arc<MeteredExecutor>>>,
    changed: Notify,
    offloaded: AtomicU64,
}

/// Keeps an executor in its pool. Once this is dropped, the executor gets no more bundles, and is dropped after its last.
pub struct PoolEntry {
    pool: Arc<FunctionPool>,
    dismissed: CancellationToken,
}

impl FunctionPool {
    /// Adds a warm executor.
    pub fn join(self: &Arc<Self>, environment: EnvironmentId, executor: Arc<dyn Executor>) -> PoolEntry {
        let function = MeteredExecutor::new(environment, executor, true);
        let dismissed = function.dismissed.clone();
        self.joined.lock().push(function);
        self.changed.notify_one();
        PoolEntry { pool: self.clone(), dismissed }
    }

    /// Those that take bundles, oldest first.
    pub fn usable(&self) -> Vec<Arc<MeteredExecutor>> {
        let mut joined = self.joined.lock();
        joined.retain(|function| function.is_usable());
        joined.clone()
    }

    /// Waits until one has come or gone.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// The bundles that functions have completed since the last call.
    pub fn take_offloaded(&self) -> u64 {
        self.offloaded.swap(0, Ordering::Relaxed)
    }

    pub(crate) fn find(&self, id: ExecutorId) -> Option<Arc<MeteredExecutor>> {
        self.joined.lock().iter().find(|function| function.id == id && function.is_usable()).cloned()
    }

    pub(crate) fn count_offloaded(&self) {
        self.offloaded.fetch_add(1, Ordering::Relaxed);
    }
}

impl PoolEntry {
    /// Waits until the job has given up on the executor, because it was too slow.
    pub async fn dismissed(&self) {
        self.dismissed.cancelled().await;
    }
}

impl Drop for PoolEntry {
    fn drop(&mut self) {
        self.dismissed.cancel();
        self.pool.joined.lock().retain(|function| function.is_usable());
        self.pool.changed.notify_one();
    }
}
