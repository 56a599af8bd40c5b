//! An executor that is an SDK worker on this machine, replaced whenever it dies.

use std::sync::Arc;

use parking_lot::Mutex;
use sponge_plan::EnvironmentId;
use tokio::sync::mpsc;
use uuid::Uuid;

use crate::shared::Shared;
use crate::worker::Worker;
use crate::{Bundle, BundleError, Executor, Session, bundle, launch};

pub(crate) struct Slot {
    shared: Arc<Shared>,
    pub environment: EnvironmentId,
    cores: usize,
    current: Mutex<Option<Arc<Worker>>>,
}

impl Slot {
    pub fn new(shared: Arc<Shared>, environment: EnvironmentId, cores: usize) -> Self {
        Self { shared, environment, cores, current: Mutex::default() }
    }

    /// A worker that never connected is kept, so that its bundles fail with the reason.
    fn worker(&self) -> Arc<Worker> {
        let mut current = self.current.lock();
        current.take_if(|worker| worker.gone.is_cancelled() && worker.connected.is_cancelled());
        let launch = || {
            // The id is all that a harness shows to the Fn API, so it cannot be guessed.
            let id = format!("{}-{}", self.shared.config.job_id, Uuid::new_v4().simple());
            let worker = Arc::new(Worker::new(id, self.environment, self.shared.stopping.child_token()));
            self.shared.workers.lock().insert(worker.id.clone(), worker.clone());
            self.shared.supervisors.spawn(launch::supervise(self.shared.clone(), worker.clone()));
            worker
        };
        current.get_or_insert_with(launch).clone()
    }

    /// Starts its worker at once.
    pub fn ready(&self) -> impl Future<Output = Result<(), BundleError>> + use<> {
        let worker = self.worker();
        async move { worker.unless_gone(worker.connected.cancelled()).await }
    }
}

impl Executor for Slot {
    fn slots(&self) -> usize {
        self.cores
    }

    fn is_warm(&self) -> bool {
        self.current
            .lock()
            .as_ref()
            .is_some_and(|worker| worker.connected.is_cancelled() && !worker.gone.is_cancelled())
    }

    fn warm_up(&self) {
        self.worker();
    }

    fn restart(&self) {
        if let Some(worker) = self.current.lock().as_ref() {
            worker.give_up("Its SDK process was restarted, because a bundle hung in it.".into());
        }
    }

    fn start(&self, bundle: Bundle) -> Session {
        let ((report, events), (commands, orders)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        tokio::spawn(bundle::drive(self.shared.clone(), self.worker(), bundle, report, orders));
        Session { events, commands }
    }
}
