//! The VMs that a service may start, and the sweep that leaves none behind.

use std::sync::Arc;
use std::time::Duration;

use sponge_coordinator::{Registry, Rental};
use sponge_link::{JoinToken, KeyServer};
use sponge_provider::{Boot, Machines};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

const SWEEP_EVERY: Duration = Duration::from_secs(60);
/// How often the provider is asked about a VM that has not joined.
const ASK_EVERY: Duration = Duration::from_secs(10);
/// By then, the provider lists a VM that it has started.
const LISTED_WITHIN: Duration = Duration::from_secs(60);

/// A provider of VMs, and the registry that their workers join.
pub struct VmPool {
    /// Where they come from.
    pub provider: Arc<dyn Machines>,
    /// Where they join.
    pub registry: Arc<Registry>,
    /// Gives them the key that they show there.
    pub keys: Arc<KeyServer>,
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

    /// The VM can join for as long as its token is held.
    pub(crate) async fn launch(&self, rental: &Rental) -> Result<JoinToken, String> {
        let (name, coordinator, token) = (rental.machine.clone(), self.coordinator.clone(), self.keys.issue());
        self.provider.launch(&Boot { name, coordinator, join_token: token.reveal(), slots: self.slots }).await?;
        Ok(token)
    }

    /// Waits until the provider no longer lists a VM that has just been launched.
    pub(crate) async fn has_ended(&self, rental: &Rental) {
        let (launched_at, mut was_listed) = (Instant::now(), false);
        loop {
            // The sweep complains if the provider cannot be asked.
            if let Ok(machines) = self.provider.list().await {
                let is_listed = machines.iter().any(|machine| machine.name == rental.machine);
                if !is_listed && (was_listed || launched_at.elapsed() >= LISTED_WITHIN) {
                    return;
                }
                was_listed |= is_listed;
            }
            sleep(ASK_EVERY).await;
        }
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
