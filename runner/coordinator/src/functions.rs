//! Gives each function of a job to the worker that needs it most.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use sponge_link::{Gateway, Invitation};
use sponge_plan::EnvironmentId;
use sponge_progress::WorkerId;
use sponge_proto::control;
use sponge_proto::control::function_event::Kind as FunctionEvent;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::load::{JobLoad, Totals};
use crate::member::{WorkerCalls, WorkerHandle};

/// A worker that a function has failed to reach gets no other for this long.
const AVOID_FOR: Duration = Duration::from_secs(60);
/// A worker that has offloaded within this time counts as offloading.
const LATELY: Duration = Duration::from_secs(2);
/// The functions that a slot is taken to need when no worker needs any, as while they are kept warm.
const IDLE_NEED: f64 = 0.01;
/// A function is given up for one on another worker if that needs it this many times as much.
const MOVE_FACTOR: f64 = 3.0;

/// The functions of an elastic job. Whoever scales the job reads its load here, and asks for places.
pub struct Functions {
    /// Where functions dial the service's own worker. `None` if the job gets VMs alone.
    pub(crate) gateway: Option<Arc<Gateway>>,
    hosts: watch::Sender<BTreeMap<WorkerId, Host>>,
    totals: Mutex<Totals>,
    loads: watch::Sender<Option<JobLoad>>,
}

/// A worker that takes functions.
struct Host {
    calls: Arc<dyn WorkerCalls>,
    slots: usize,
    is_rented: bool,
    latest: control::Load,
    /// By environment, the functions that it has or expects.
    places: HashMap<EnvironmentId, usize>,
    avoided_until: Option<Instant>,
    offloaded_at: Option<Instant>,
}

impl Host {
    fn places(&self, environment: EnvironmentId) -> f64 {
        self.places.get(&environment).map_or(0.0, |&count| count as f64)
    }

    fn need(&self, environment: EnvironmentId) -> f64 {
        let useful = self.latest.environments.get(environment).map_or(0.0, |load| load.useful_functions);
        let is_avoided = self.avoided_until.is_some_and(|until| Instant::now() < until);
        if is_avoided { 0.0 } else { useful + IDLE_NEED * self.slots as f64 }
    }

    /// Its need for each of its functions, if it had one more.
    fn claim(&self, environment: EnvironmentId) -> f64 {
        self.need(environment) / (self.places(environment) + 1.0)
    }
}

impl Functions {
    /// With no workers until the job runs.
    pub fn new(gateway: Option<Arc<Gateway>>) -> Arc<Self> {
        let (hosts, totals, loads) = Default::default();
        Arc::new(Self { gateway, hosts, totals, loads })
    }

    /// Ten times a second or more, once the job runs.
    pub fn loads(&self) -> watch::Receiver<Option<JobLoad>> {
        self.loads.subscribe()
    }

    /// The number of workers whose functions have lately completed bundles.
    pub fn offloading_workers(&self) -> usize {
        self.hosts.borrow().values().filter(|host| host.offloaded_at.is_some_and(|at| at.elapsed() < LATELY)).count()
    }

    /// Has a worker get ready for one function.
    pub async fn expect(self: &Arc<Self>, environment: EnvironmentId) -> Result<ExpectedFunction, String> {
        drop(self.hosts.subscribe().wait_for(|hosts| !hosts.is_empty()).await);
        let mut chosen = None;
        self.hosts.send_modify(|hosts| {
            if let Some((&worker, host)) =
                hosts.iter_mut().max_by(|a, b| a.1.claim(environment).total_cmp(&b.1.claim(environment)))
            {
                *host.places.entry(environment).or_default() += 1;
                chosen = Some((worker, host.calls.clone()));
            }
        });
        let (worker, calls) = chosen.ok_or("The job has no worker.")?;
        let (place, (orders, ordered)) = (Place { functions: self.clone(), worker, environment }, mpsc::channel(1));
        let mut events = calls.host_function(environment, ordered);
        match events.next().await {
            Some(FunctionEvent::Invitation(control::Invitation { address, certificate, token, workload })) => {
                Ok(ExpectedFunction {
                    invitation: Invitation { address, certificate, token, workload },
                    place,
                    orders,
                    events,
                })
            }
            other => Err(cause_of(other)),
        }
    }

    /// From now on, functions go to these workers.
    pub(crate) fn set_workers<'a>(&self, workers: impl Iterator<Item = &'a WorkerHandle>) {
        self.hosts.send_modify(|hosts| {
            let mut known = std::mem::take(hosts);
            for worker in workers {
                let new = || Host {
                    calls: worker.calls.clone(),
                    slots: worker.member.slots,
                    is_rented: worker.is_rented,
                    latest: control::Load::default(),
                    places: HashMap::new(),
                    avoided_until: None,
                    offloaded_at: None,
                };
                hosts.insert(worker.member.id, known.remove(&worker.member.id).unwrap_or_else(new));
            }
        });
    }

    /// The sum is published at the pace of the service's own worker, however many others there are.
    pub(crate) fn on_load(&self, worker: WorkerId, load: control::Load) {
        let (mut totals, now) = (self.totals.lock(), Instant::now());
        totals.add(&load);
        self.change(worker, |host| {
            host.offloaded_at = if load.offloaded > 0 { Some(now) } else { host.offloaded_at };
            host.latest = load;
        });
        if worker == WorkerId::EMBEDDED {
            let hosts = self.hosts.borrow();
            let latest = Vec::from_iter(hosts.values().map(|host| &host.latest));
            self.loads.send_replace(Some(JobLoad {
                at: now,
                slots: hosts.values().map(|host| host.slots).sum(),
                rented_slots: hosts.values().filter(|host| host.is_rented).map(|host| host.slots).sum(),
                offloaded: totals.offloaded,
                environments: totals.loads(&latest),
            }));
        }
    }

    fn change(&self, worker: WorkerId, change: impl FnOnce(&mut Host)) {
        self.hosts.send_modify(|hosts| {
            if let Some(host) = hosts.get_mut(&worker) {
                change(host);
            }
        });
    }
}

fn cause_of(event: Option<FunctionEvent>) -> String {
    match event {
        Some(FunctionEvent::Unable(cause)) => cause,
        _ => "Its worker has left the job.".into(),
    }
}

/// Counts a function with its worker, until it is dropped.
struct Place {
    functions: Arc<Functions>,
    worker: WorkerId,
    environment: EnvironmentId,
}

impl Drop for Place {
    fn drop(&mut self) {
        self.functions.change(self.worker, |host| {
            host.places.entry(self.environment).and_modify(|count| *count = count.saturating_sub(1));
        });
    }
}

/// A function that a worker is waiting for. Dropping this withdraws the invitation.
pub struct ExpectedFunction {
    /// What to invoke it with.
    pub invitation: Invitation,
    place: Place,
    orders: mpsc::Sender<()>,
    events: BoxStream<'static, FunctionEvent>,
}

impl ExpectedFunction {
    /// Waits until it has dialled, and returns false if the worker has gone first. Safe to cancel.
    pub async fn dialled(&mut self) -> bool {
        matches!(self.events.next().await, Some(FunctionEvent::Dialled(_)))
    }

    /// Takes note that it ran and did not dial, so that the next ones go to other workers.
    pub fn on_unreachable(self) {
        if self.place.worker != WorkerId::EMBEDDED {
            self.place
                .functions
                .change(self.place.worker, |host| host.avoided_until = Some(Instant::now() + AVOID_FOR));
        }
    }

    /// Waits until one that has dialled has set up its SDK.
    pub async fn ready(self) -> Result<HostedFunction, String> {
        let Self { place, orders, mut events, .. } = self;
        match events.next().await {
            Some(FunctionEvent::Ready(_)) => {}
            other => return Err(cause_of(other)),
        }
        let status = FunctionStatus::default();
        let told = status.clone();
        tokio::spawn(async move {
            while let Some(event) = events.next().await {
                if let FunctionEvent::Dismissed(_) = event {
                    told.dismissed.cancel();
                }
                told.leaving.cancel();
            }
            told.leaving.cancel();
            told.closed.cancel();
        });
        Ok(HostedFunction { status, place, orders, since: Instant::now() })
    }
}

/// What becomes of a function. It can be watched without keeping the function.
#[derive(Clone, Default)]
pub struct FunctionStatus {
    /// Set once it takes no more bundles.
    pub leaving: CancellationToken,
    /// Set if that is because the job has given up on it, for being too slow.
    pub dismissed: CancellationToken,
    /// Set once its connection has ended.
    pub closed: CancellationToken,
}

/// A function that is ready for bundles. Dropping this releases it, after its last.
pub struct HostedFunction {
    /// What becomes of it.
    pub status: FunctionStatus,
    place: Place,
    orders: mpsc::Sender<()>,
    since: Instant,
}

impl HostedFunction {
    /// Has its worker give it bundles.
    pub fn work(&self) {
        let _ = self.orders.try_send(());
    }

    /// Whether its worker has little for it to do, while another lacks a function.
    pub fn is_misplaced(&self) -> bool {
        let Place { functions, worker, environment } = &self.place;
        let hosts = functions.hosts.borrow();
        let Some(own) = hosts.get(worker).filter(|_| self.since.elapsed() > LATELY) else { return false };
        let least = (MOVE_FACTOR * own.need(*environment) / own.places(*environment)).max(1.0);
        hosts.values().any(|host| host.claim(*environment) >= least)
    }
}
