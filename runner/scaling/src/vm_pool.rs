//! The VMs that a service may start, and the sweep that leaves none behind.

use std::sync::Arc;
use std::time::Duration;

use sponge_coordinator::{Registry, Rental};
use sponge_link::ClusterKey;
use sponge_provider::{Boot, Machines};
use tokio::sync::Notify;
use tokio::time::timeout;

const SWEEP_EVERY: Duration = Duration::from_secs(60);

/// A provider of VMs, and the registry that their workers join.
pub struct VmPool {
    /// Where they come from.
    pub provider: Arc<dyn Machines>,
    /// Where they join.
    pub registry: Arc<Registry>,
    /// What they show there.
    pub key: ClusterKey,
    /// What they dial for that.
    pub coordinator: String,
    /// The slots of one.
    pub slots: usize,
    /// What one costs.
    pub dollars_per_hour: f64,
    /// Told when one is no longer wanted.
    pub returned: Notify,
}

impl VmPool {
    /// The VMs that a job may have for these `dollars_per_hour`.
    pub(crate) fn affordable(&self, dollars_per_hour: f64) -> usize {
        (dollars_per_hour / self.dollars_per_hour + 1e-9) as usize
    }

    pub(crate) async fn launch(&self, rental: &Rental) -> Result<(), String> {
        let (name, coordinator) = (rental.machine.clone(), self.coordinator.clone());
        self.provider.launch(&Boot { name, coordinator, key: self.key.reveal(), slots: self.slots }).await
    }

    /// Ends every VM of the service that no job wants, such as those from before a restart.
    pub async fn sweep(&self) -> Result<(), String> {
        let mut result = Ok(());
        for machine in self.provider.list().await?.iter().filter(|machine| !self.registry.wants(&machine.name)) {
            result = result.and(self.provider.terminate(machine).await);
        }
        result
    }

    /// Sweeps now and then, and whenever a VM is given back. Complains once of each failure.
    pub async fn keep_sweeping(&self, complain: impl Fn(&str)) {
        let mut last = None;
        loop {
            let failure = self.sweep().await.err();
            failure.iter().filter(|_| failure != last).for_each(|cause| complain(cause));
            last = failure;
            _ = timeout(SWEEP_EVERY, self.returned.notified()).await;
        }
    }
}
