//! What runs on the simulated hosts: the real coordinator, the real worker program, and the real end of a function.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use sponge_coordinator::{Durability, Functions, Identity, Job, Metrics, take_workers};
use sponge_function::{Deadlines, serve_bundles};
use sponge_link::{Invitation, Network};
use sponge_operators::Settings;
use sponge_sdk_host::{BundleError, Executor};
use sponge_state::{Memory, Space};
use sponge_store::{Store, StoreError};
use sponge_worker::program::{Config, Sdks};
use sponge_worker::{Policy, SharedSlots};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::job::{self, Sdk, Volume};
use crate::network::Simulated;

pub const SERVICE: &str = "service";

#[derive(Debug, Clone, Copy)]
pub struct Size {
    pub workers: usize,
    /// Of each worker.
    pub slots: usize,
    pub functions: usize,
    pub volume: Volume,
    /// `None` for a job without a store.
    pub checkpoint_interval: Option<Duration>,
    /// Whether workers reach the store, as they do S3. Otherwise their files go through the service.
    pub is_store_shared: bool,
}

/// What the test sees of the cluster, over all restarts.
#[derive(Default)]
pub struct World {
    pub service_network: Simulated,
    pub metrics: Arc<Metrics>,
    pub is_done: bool,
    /// By host, what has its worker leave.
    pub leaving: HashMap<String, CancellationToken>,
    /// The invocations that no sandbox has taken yet.
    invocations: VecDeque<Invitation>,
    working_functions: usize,
    pub most_functions: usize,
    pub most_offloading_workers: usize,
    pub most_workers: u64,
}

pub type Shared = Rc<RefCell<World>>;

struct SimulatedSdks(usize);

impl Sdks for SimulatedSdks {
    fn ready(&self) -> BoxFuture<'_, Result<(), BundleError>> {
        Box::pin(async { Ok(()) })
    }

    fn executors(&self) -> Vec<Vec<Arc<dyn Executor>>> {
        vec![(0..self.0).map(|_| Arc::new(Sdk) as _).collect()]
    }

    fn give_way(&self) -> CancellationToken {
        CancellationToken::new()
    }

    fn stop(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}

pub async fn service(size: Size, store: Store, world: Shared) -> turmoil::Result {
    let network = Arc::new(world.borrow().service_network.clone());
    let (listener, identity) = (network.listen("").await?, Identity { name: String::new(), build: String::new() });
    let registry = take_workers(listener.address, listener.cluster, network, identity);
    registry.gathered().await;
    let log = store.claim().await?;
    let (metrics, functions) = (Arc::new(Metrics::decode(log.latest().metrics.clone())?), Functions::new(None));
    (world.borrow_mut().metrics, world.borrow_mut().working_functions) = (metrics.clone(), 0);
    let (log, requests) = (Arc::new(log.into()), mpsc::unbounded_channel().1);
    let local = Job::local(
        job::plan(size.volume),
        Settings::for_slots(1),
        SimulatedSdks(1).executors(),
        Space::temporary(1 << 30)?,
    );
    let job = Job {
        durability: size.checkpoint_interval.map(|interval| Durability {
            log,
            interval,
            requests,
            placement: Default::default(),
            predecessor: None,
        }),
        functions: Some(functions.clone()),
        registry: Some(registry),
        // The service's one slot gets no keys while all workers are there.
        max_slots: Some(size.workers * size.slots),
        metrics: metrics.clone(),
        warn: Arc::new(|warning| println!("{:.1?} {warning}", turmoil::elapsed())),
        ..local
    };
    let watch = async {
        loop {
            sleep(Duration::from_millis(500)).await;
            let world = &mut *world.borrow_mut();
            world.most_functions = world.most_functions.max(world.working_functions);
            world.most_offloading_workers = world.most_offloading_workers.max(functions.offloading_workers());
            world.most_workers = world.most_workers.max(metrics.own("workers"));
        }
    };
    let invoke = join_all((0..size.functions).map(|_| keep_function(&functions, &world)));
    tokio::select! {
        ended = sponge_coordinator::run(job) => ended?,
        _ = async { tokio::join!(watch, invoke) } => {}
    }
    world.borrow_mut().is_done = true;
    std::future::pending().await
}

/// Has one function work for the job, and replaces it whenever it has gone.
async fn keep_function(functions: &Arc<Functions>, world: &Shared) {
    let invoke = async || {
        let mut expected = functions.expect(0).await.ok()?;
        world.borrow_mut().invocations.push_back(expected.invitation.clone());
        expected.dialled().await.then_some(expected)?.ready().await.ok()
    };
    loop {
        sleep(Duration::from_secs(1)).await;
        let Ok(Some(function)) = timeout(Duration::from_secs(5), invoke()).await else { continue };
        function.work();
        world.borrow_mut().working_functions += 1;
        while timeout(Duration::from_secs(1), function.status.leaving.cancelled()).await.is_err()
            && !function.is_misplaced()
        {}
        world.borrow_mut().working_functions -= 1;
    }
}

/// A worker that has left comes back.
pub async fn worker(name: String, size: Size, store: Store, world: Shared) -> turmoil::Result {
    loop {
        let (slots, reached) = (size.slots, size.is_store_shared.then(|| store.clone()));
        let config = Config {
            build: String::new(),
            coordinator: SERVICE.into(),
            listen: None,
            address: Some(name.clone()),
            network: Arc::new(Simulated::default()),
            open_store: Box::new(move |_| reached.clone().ok_or(StoreError::Unavailable("be reached".into()))),
            launcher: |_, config| Box::pin(async move { Ok(Box::new(SimulatedSdks(config.slots)) as _) }),
            slots,
            shared_slots: SharedSlots::new(slots, Policy::Utility),
            memory: Memory::new(1 << 30),
            directory: std::env::temp_dir(),
            machine: None,
            give_up_after: None,
            say: Box::new(drop),
        };
        let leaving = CancellationToken::new();
        world.borrow_mut().leaving.insert(name.clone(), leaving.clone());
        sponge_worker::program::work(config, leaving).await?;
        sleep(Duration::from_secs(1)).await;
    }
}

/// Takes up to `share` invocations at a time, and runs each until it is released.
pub async fn sandboxes(volume: Volume, share: usize, world: Shared) -> turmoil::Result {
    let functions =
        Arc::new(HashMap::from_iter(job::plan(volume).functions.into_iter().map(|it| (it.descriptor.id.clone(), it))));
    loop {
        sleep(Duration::from_millis(50)).await;
        for invitation in std::iter::from_fn(|| world.borrow_mut().invocations.pop_front()).take(share) {
            let functions = functions.clone();
            tokio::spawn(async move {
                let connection = Simulated::dial_as_function(&invitation.address).await.ok()?;
                let (sender, mut receiver) = sponge_link::join(connection, &invitation, true).await.ok()??;
                let far = Instant::now() + Duration::from_secs(900);
                let deadlines = Deadlines { notice_at: far, leave_at: far };
                Some(serve_bundles(&(Arc::new(Sdk) as _), &functions, &sender, &mut receiver, deadlines).await)
            });
        }
    }
}
