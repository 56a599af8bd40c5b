//! The workers that are connected to a service.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use parking_lot::Mutex;
use sponge_exchange::{Destination, Dialer, Directory, Inboxes};
use sponge_link::Network;
use sponge_progress::WorkerId;
use sponge_proto::control::Hello;
use sponge_store::Store;
use sponge_worker::NetworkDialer;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// The workers of a service that has restarted are back within this time.
const GATHERING: Duration = Duration::from_secs(2);

/// What a service tells its [`Registry`] of itself.
pub struct Identity {
    /// Tells its VMs from those of other clusters.
    pub name: String,
    /// The release and build of its program. A worker must have the same.
    pub build: String,
}

/// Takes workers in for as long as the program runs.
pub struct Registry {
    /// Where it listens.
    pub address: SocketAddr,
    identity: Identity,
    pub(crate) dialer: Arc<dyn Dialer>,
    since: Instant,
    pub(crate) members: watch::Sender<Vec<Arc<Registered>>>,
    /// By their runs.
    pub(crate) jobs: Mutex<HashMap<String, Deployment>>,
    /// For each VM that is wanted, the job that it is for.
    rented: Mutex<HashMap<String, String>>,
    serial: AtomicU64,
}

/// What workers may reach of a job.
pub(crate) struct Deployment {
    /// The paths of its staged files.
    pub files: HashSet<String>,
    /// Those of the service's own worker.
    pub inboxes: Arc<Inboxes>,
    /// Its folder of the store, if it has checkpoints.
    pub store: Option<Store>,
}

/// A worker that is in the cluster.
pub(crate) struct Registered {
    pub id: u64,
    pub hello: Hello,
    /// For a rented VM, the one job that it serves.
    pub job: Option<String>,
    pub leaving: CancellationToken,
    /// A task for each job that it has a part in.
    pub sessions: TaskTracker,
}

/// A worker, as an operator sees it.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct Listing {
    /// Where it is dialled.
    pub address: String,
    /// Its cores.
    pub slots: usize,
    /// The number of jobs that it has a part in.
    pub jobs: usize,
    /// For a rented VM, the job that has rented it.
    pub rented_by: Option<String>,
    /// Whether its work is moving elsewhere.
    pub leaving: bool,
}

impl Registry {
    pub(super) fn new(address: SocketAddr, identity: Identity, network: Arc<dyn Network>) -> Arc<Self> {
        // Counting from the clock keeps the names of VMs apart from those before a restart.
        let serial = UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64).into();
        let ((members, jobs, rented), dialer) =
            (Default::default(), Arc::new(NetworkDialer { network, service: None }));
        Arc::new(Self { address, identity, dialer, since: Instant::now(), members, jobs, rented, serial })
    }

    /// Waits until the workers that it had before a restart have had the time to come back.
    pub async fn gathered(&self) {
        sleep_until(self.since + GATHERING).await;
    }

    /// The workers, in the order in which they joined.
    pub fn listings(&self) -> Vec<Listing> {
        let list = |member: &Arc<Registered>| Listing {
            address: member.hello.address.clone(),
            slots: member.hello.slots as usize,
            jobs: member.sessions.len(),
            rented_by: member.job.clone(),
            leaving: member.leaving.is_cancelled(),
        };
        self.members.borrow().iter().map(list).collect()
    }

    /// Expects a VM that is to serve `job` alone.
    pub fn rent(self: &Arc<Self>, job: &str) -> Rental {
        let machine = format!("sponge-{}-{:x}", self.identity.name, self.serial());
        self.rented.lock().insert(machine.clone(), job.into());
        Rental { registry: self.clone(), machine }
    }

    /// Whether a [`Rental`] has this name.
    pub fn wants(&self, machine: &str) -> bool {
        self.rented.lock().contains_key(machine)
    }

    fn serial(&self) -> u64 {
        self.serial.fetch_add(1, Ordering::Relaxed)
    }

    fn on_machine(&self, machine: &str) -> Option<Arc<Registered>> {
        self.members.borrow().iter().find(|member| member.hello.machine.as_deref() == Some(machine)).cloned()
    }

    /// Takes a worker in, or says why it is not wanted.
    pub(super) fn admit(&self, hello: Hello) -> Result<Arc<Registered>, String> {
        let (ours, theirs) = (&self.identity.build, &hello.version);
        if theirs != ours {
            return Err(format!("the service is Sponge {ours}, and the worker is {theirs}; they must be the same"));
        } else if hello.slots == 0 || hello.address.is_empty() {
            return Err("it has no slots, or no address".into());
        }
        let job = match &hello.machine {
            Some(machine) if self.on_machine(machine).is_some() => return Err(format!("{machine} has already joined")),
            Some(machine) => Some(self.rented.lock().get(machine).cloned().ok_or("no job wants this VM any more")?),
            None => None,
        };
        let member = Arc::new(Registered {
            id: self.serial(),
            hello,
            job,
            leaving: CancellationToken::new(),
            sessions: TaskTracker::new(),
        });
        self.members.send_modify(|members| members.push(member.clone()));
        Ok(member)
    }

    pub(super) fn remove(&self, gone: &Registered) {
        self.members.send_modify(|members| members.retain(|member| member.id != gone.id));
        gone.leaving.cancel();
    }
}

impl Directory for Registry {
    fn find(&self, run: &str, to: WorkerId) -> Option<Destination> {
        let inboxes = self.jobs.lock().get(run)?.inboxes.clone();
        Some(if to == WorkerId::EMBEDDED {
            Destination::Here(inboxes)
        } else {
            Destination::Relay(self.dialer.clone())
        })
    }
}

/// A VM that a job wants. Dropping this dismisses its worker.
pub struct Rental {
    registry: Arc<Registry>,
    /// What its worker is to call itself.
    pub machine: String,
}

impl Rental {
    /// Waits until its worker has connected.
    pub async fn joined(&self) {
        let mut members = self.registry.members.subscribe();
        while self.registry.on_machine(&self.machine).is_none() && members.changed().await.is_ok() {}
    }

    /// Waits until its worker wants to leave, or is lost.
    pub async fn leaving(&self) {
        if let Some(member) = self.registry.on_machine(&self.machine) {
            member.leaving.cancelled().await;
        }
    }

    /// Moves the work of its worker elsewhere, and waits until that is done.
    pub async fn vacate(&self) {
        if let Some(member) = self.registry.on_machine(&self.machine) {
            member.leaving.cancel();
            member.sessions.wait().await;
        }
    }
}

impl Drop for Rental {
    fn drop(&mut self) {
        self.registry.rented.lock().remove(&self.machine);
        self.registry.on_machine(&self.machine).inspect(|member| member.leaving.cancel());
    }
}
