//! The workers that are connected to a service.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use parking_lot::Mutex;
use prost::Message;
use sponge_link::{ClusterKey, Peer, Reply};
use sponge_proto::fn_api::LogEntry;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::messages::{Hello, ToService, ToWorker, VERSION};
use crate::staffing::Dossier;

/// The workers of a service that has restarted are back within this time.
const GATHERING: Duration = Duration::from_secs(2);

/// Takes workers in for as long as the program runs.
pub struct Roster {
    /// What it and its workers know each other by.
    pub key: ClusterKey,
    /// Where it listens.
    pub address: SocketAddr,
    since: Instant,
    pub(crate) members: watch::Sender<Vec<Arc<Member>>>,
    pub(crate) jobs: Mutex<HashMap<String, Arc<Dossier>>>,
    /// For each VM that is wanted, the job that it is for.
    rented: Mutex<HashMap<String, String>>,
    serial: AtomicU64,
}

pub(crate) struct Member {
    pub id: u64,
    pub hello: Hello,
    pub peer: Peer<ToWorker>,
    /// For a rented VM, the one job that it serves.
    pub job: Option<String>,
    pub leaving: CancellationToken,
    /// A task for each job that it has a part in.
    pub duties: TaskTracker,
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

impl Roster {
    /// Listens on `listen`, a `HOST:PORT`.
    pub async fn bind(listen: &str, key: ClusterKey) -> io::Result<Arc<Self>> {
        let listener = TcpListener::bind(listen).await?;
        // Counting from the clock keeps the names of VMs apart from those before a restart.
        let serial = UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64).into();
        let ((members, jobs, rented), address) = (Default::default(), listener.local_addr()?);
        let roster = Arc::new(Self { key, address, since: Instant::now(), members, jobs, rented, serial });
        let serving = roster.clone();
        tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => drop(tokio::spawn(serving.clone().attend(stream))),
                    Err(_) => sleep(Duration::from_millis(100)).await,
                }
            }
        });
        Ok(roster)
    }

    /// Waits until the workers that it had before a restart have had the time to come back.
    pub async fn gathered(&self) {
        sleep_until(self.since + GATHERING).await;
    }

    /// The slots of the workers that serve every job.
    pub fn slots(&self) -> usize {
        self.members.borrow().iter().filter(|member| member.job.is_none()).map(|member| member.hello.slots).sum()
    }

    /// The workers, in the order in which they joined.
    pub fn listings(&self) -> Vec<Listing> {
        let list = |member: &Arc<Member>| Listing {
            address: member.hello.address.clone(),
            slots: member.hello.slots,
            jobs: member.duties.len(),
            rented_by: member.job.clone(),
            leaving: member.leaving.is_cancelled(),
        };
        self.members.borrow().iter().map(list).collect()
    }

    /// Expects a VM that is to serve `job` alone.
    pub fn rent(self: &Arc<Self>, job: &str) -> Rental {
        let machine = format!("sponge-{}-{:x}", self.key.fingerprint(), self.serial());
        self.rented.lock().insert(machine.clone(), job.into());
        Rental { roster: self.clone(), machine }
    }

    /// Whether a [`Rental`] has this name.
    pub fn wants(&self, machine: &str) -> bool {
        self.rented.lock().contains_key(machine)
    }

    pub(crate) fn serial(&self) -> u64 {
        self.serial.fetch_add(1, Ordering::Relaxed)
    }

    fn on_machine(&self, machine: &str) -> Option<Arc<Member>> {
        self.members.borrow().iter().find(|member| member.hello.machine.as_deref() == Some(machine)).cloned()
    }

    async fn attend(self: Arc<Self>, stream: TcpStream) {
        let Ok(wire) = self.key.accept(stream).await else { return };
        let ((peer, calls), id, leaving) = (Peer::open(wire), self.serial(), CancellationToken::new());
        let dossier = |job: &str| self.jobs.lock().get(job).cloned();
        let handle = |call, reply: Reply| match call {
            ToService::Version => reply.send(&VERSION),
            ToService::Hello(hello) => reply.send(&self.admit(id, hello, &peer, &leaving).err()),
            ToService::File { job, file, offset } => {
                let dossier = dossier(&job).ok_or_else(|| "its job has ended".to_owned());
                tokio::task::spawn_blocking(move || reply.send(&dossier.and_then(|it| it.read(file, offset))));
            }
            ToService::Log { job, entry } => {
                dossier(&job).zip(LogEntry::decode(entry).ok()).into_iter().for_each(|(job, entry)| (job.log)(entry));
            }
            ToService::Warning { job, text } => dossier(&job).into_iter().for_each(|job| (job.warn)(text.clone())),
            ToService::Leaving => leaving.cancel(),
        };
        calls.serve(handle).await;
        self.members.send_modify(|members| members.retain(|member| member.id != id));
        leaving.cancel();
    }

    fn admit(&self, id: u64, hello: Hello, peer: &Peer<ToWorker>, leaving: &CancellationToken) -> Result<(), String> {
        let job = match &hello.machine {
            Some(machine) if self.on_machine(machine).is_some() => return Err(format!("{machine} has already joined")),
            Some(machine) => Some(self.rented.lock().get(machine).cloned().ok_or("no job wants this VM any more")?),
            None => None,
        };
        let member = Arc::new(Member {
            id,
            hello,
            peer: peer.clone(),
            job,
            leaving: leaving.clone(),
            duties: TaskTracker::new(),
        });
        self.members.send_modify(|members| members.push(member.clone()));
        tokio::spawn(async move {
            member.leaving.cancelled().await;
            member.duties.close();
            member.duties.wait().await;
            member.peer.tell(&ToWorker::Dismiss);
        });
        Ok(())
    }
}

/// A VM that a job wants. Dropping this dismisses its worker.
pub struct Rental {
    roster: Arc<Roster>,
    /// What its worker is to call itself.
    pub machine: String,
}

impl Rental {
    /// Waits until its worker has connected.
    pub async fn joined(&self) {
        let mut members = self.roster.members.subscribe();
        while self.roster.on_machine(&self.machine).is_none() && members.changed().await.is_ok() {}
    }

    /// Waits until its worker wants to leave, or is lost.
    pub async fn leaving(&self) {
        if let Some(member) = self.roster.on_machine(&self.machine) {
            member.leaving.cancelled().await;
        }
    }

    /// Moves the work of its worker elsewhere, and waits until that is done.
    pub async fn vacate(&self) {
        if let Some(member) = self.roster.on_machine(&self.machine) {
            member.leaving.cancel();
            member.duties.wait().await;
        }
    }
}

impl Drop for Rental {
    fn drop(&mut self) {
        self.roster.rented.lock().remove(&self.machine);
        self.roster.on_machine(&self.machine).inspect(|member| member.leaving.cancel());
    }
}
