//! The VMs of one job.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use sponge_coordinator::Metrics;
use sponge_coordinator::Rental;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::{Notice, RentalPolicy, Terms, VmPool};

/// How long a VM has to boot and to join.
const BOOT_PATIENCE: Duration = Duration::from_secs(900);
/// The first and the longest wait after a VM could not be had.
const RETRY: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(300));

struct Vm {
    unwanted: CancellationToken,
    task: AbortOnDropHandle<Result<(), String>>,
}

/// Dropping it gives them all back.
pub(crate) struct Rentals {
    vm_pool: Arc<VmPool>,
    job: String,
    policy: RentalPolicy,
    terms: Terms,
    wanted: usize,
    /// Oldest first.
    vms: Vec<Vm>,
    /// When the next may be started, and the wait after the next failure.
    retry: (Instant, Duration),
    since: Instant,
    billed_to: Instant,
}

/// Has the VM swept away, however its task ends.
struct ReturnOnDrop(Option<Rental>, Arc<VmPool>);

impl Drop for ReturnOnDrop {
    fn drop(&mut self) {
        self.0 = None;
        self.1.returned.notify_one();
    }
}

impl Rentals {
    pub fn new(vm_pool: Arc<VmPool>, job: String, most: usize) -> Self {
        let (terms, now) =
            (Terms { slots: vm_pool.slots, price: vm_pool.dollars_per_hour / 3600.0, most }, Instant::now());
        let (policy, retry) = (RentalPolicy::new(terms), (now, RETRY.0));
        Self { vm_pool, job, policy, terms, wanted: 0, vms: Vec::new(), retry, since: now, billed_to: now }
    }

    /// What the VMs that it has, or is about to start, cost in an hour.
    pub fn dollars_per_hour(&self) -> f64 {
        self.vms.len().max(self.wanted) as f64 * self.vm_pool.dollars_per_hour
    }

    /// Starts or gives back VMs, for a job that needs `slots` of help. See [`RentalPolicy::decide`].
    ///
    /// One is started only if all then cost no more than `budget` dollars an hour.
    pub fn steer(&mut self, slots: f64, rival: Option<f64>, budget: f64, tell: &dyn Fn(Notice)) {
        let now = Instant::now();
        let wanted = self.policy.decide((now - self.since).as_secs_f64(), slots, rival);
        let before = std::mem::replace(&mut self.wanted, wanted);
        if wanted != before {
            let reason = match rival {
                Some(_) if wanted > before => "the burst has lasted so long that they are cheaper than functions",
                None if wanted > before => "the job needs help, and has no functions",
                _ => "they no longer pay",
            };
            let dollars = wanted as f64 * self.vm_pool.dollars_per_hour;
            tell(Notice::Decision(format!(
                "Going from {before} to {wanted} VMs: {reason}. These cost ${dollars:.2} an hour."
            )));
        }

        for Vm { task, .. } in self.vms.extract_if(.., |vm| vm.task.is_finished()) {
            match task.now_or_never() {
                Some(Ok(Err(cause))) if now >= self.retry.0 => {
                    tell(Notice::Warning(format!("No further VM can be had, so the job goes on without. {cause}")));
                    self.retry = (now + self.retry.1, RETRY.1.min(2 * self.retry.1));
                }
                Some(Ok(Ok(()))) => self.retry.1 = RETRY.0,
                _ => {}
            }
        }
        let kept: Vec<_> = self.vms.iter().filter(|vm| !vm.unwanted.is_cancelled()).collect();
        kept.iter().skip(wanted).for_each(|vm| vm.unwanted.cancel());
        let room = self.vm_pool.affordable(budget).saturating_sub(self.vms.len());
        for _ in (kept.len()..wanted).take(room).filter(|_| now >= self.retry.0) {
            let (guard, unwanted) = (
                ReturnOnDrop(Some(self.vm_pool.registry.rent(&self.job)), self.vm_pool.clone()),
                CancellationToken::new(),
            );
            self.vms.push(Vm {
                unwanted: unwanted.clone(),
                task: AbortOnDropHandle::new(tokio::spawn(keep(guard, unwanted))),
            });
        }
    }

    pub fn report(&mut self, metrics: &Metrics) {
        let passed = std::mem::replace(&mut self.billed_to, Instant::now()).elapsed();
        let seconds = passed.as_secs_f64() * self.vms.len() as f64;
        metrics.count("vm_milliseconds", (seconds * 1e3).round() as u64);
        metrics.count("vm_microdollars", (seconds * self.terms.price * 1e6).round() as u64);
        metrics.gauge("vms", self.vms.len() as u64);
    }
}

/// From the launch of a VM until it holds nothing of the job.
async fn keep(guard: ReturnOnDrop, unwanted: CancellationToken) -> Result<(), String> {
    let ReturnOnDrop(Some(rental), vm_pool) = &guard else { return Ok(()) };
    let _token = vm_pool.launch(rental).await?;
    let serve = async {
        let failure = tokio::select! {
            biased;
            () = rental.joined() => None,
            () = vm_pool.has_ended(rental) => Some("has ended before it joined".into()),
            () = sleep(BOOT_PATIENCE) => Some(format!("has not joined within {BOOT_PATIENCE:?}")),
        };
        if let Some(failure) = failure {
            return Err(format!("The VM {} {failure}; its log or its console output may say why.", rental.machine));
        }
        rental.leaving().await;
        Ok(())
    };
    let served = unwanted.run_until_cancelled(serve).await;
    // After a Spot notice, this has its successor started while it is still handing over.
    unwanted.cancel();
    rental.vacate().await;
    served.unwrap_or(Ok(()))
}
