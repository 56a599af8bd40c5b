//! The real coordinator and real workers on a simulated network, under seeded faults.
#![allow(clippy::unwrap_used)]

mod job;

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sponge_engine::{Durability, Enlistment, Job, Metrics, Network, Offer, Worker, Workers};
use sponge_link::Wire;
use sponge_store::Store;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use turmoil::Sim;
use turmoil::net::{TcpListener, TcpStream};

const COORDINATOR: &str = "coordinator";
const WORKERS: [&str; 3] = ["one", "two", "three"];
const PORT: u16 = 7000;
const FAULTS: usize = 12;

struct Simulated;

impl Network for Simulated {
    fn dial(&self, address: &str) -> BoxFuture<'static, io::Result<Wire>> {
        TcpStream::connect((address.to_owned(), PORT)).map(|stream| stream.map(Wire::new)).boxed()
    }
}

/// What the test sees of the coordinator, over all its restarts.
#[derive(Default)]
struct Seen {
    enlistments: Vec<Enlistment>,
    metrics: Arc<Metrics>,
    is_done: bool,
}

async fn coordinate(store: Store, seen: Rc<RefCell<Seen>>) -> turmoil::Result {
    let (listener, workers, log) = (TcpListener::bind(("0.0.0.0", PORT)).await?, Workers::new(4), store.claim().await?);
    let metrics = Arc::new(Metrics::decode(log.latest().metrics.clone())?);
    *seen.borrow_mut() = Seen { metrics: metrics.clone(), ..Seen::default() };
    let job = Job { workers: Some(workers.clone()), ..job::job(1, metrics) };
    let (log, interval) = (Arc::new(log.into()), Duration::from_millis(300));
    let running =
        sponge_engine::run(job::plan(), job, Some(Durability { log, interval, pauses: mpsc::unbounded_channel().1 }));
    let admit = async {
        while let Ok((stream, from)) = listener.accept().await {
            let name = turmoil::reverse_lookup(from.ip()).unwrap();
            let offer = Offer { address: name.clone(), name, slots: 2, is_rented: false };
            seen.borrow_mut().enlistments.push(workers.join(Wire::new(stream), offer));
        }
    };
    tokio::select! {
        ended = running => ended?,
        () = admit => panic!("the listener has closed"),
    }
    seen.borrow_mut().is_done = true;
    std::future::pending().await
}

async fn work() -> turmoil::Result {
    let listener = TcpListener::bind(("0.0.0.0", PORT)).await?;
    loop {
        sleep(Duration::from_millis(200)).await;
        let Ok(Ok(wire)) = timeout(Duration::from_secs(1), Simulated.dial(COORDINATOR)).await else { continue };
        let worker = Arc::new(Worker::new(job::plan(), job::job(2, Arc::default()), Box::new(Simulated)));
        let supply = async {
            while let Ok((stream, _)) = listener.accept().await {
                let worker = worker.clone();
                tokio::spawn(async move { worker.supply(Wire::new(stream)).await });
            }
        };
        tokio::select! {
            _ = worker.serve(wire) => {}
            () = supply => {}
        }
    }
}

fn pass(sim: &mut Sim, millis: u64) {
    let until = sim.elapsed() + Duration::from_millis(millis);
    while sim.elapsed() < until {
        sim.step().unwrap();
    }
}

fn strike(sim: &mut Sim, rng: &mut fastrand::Rng, seen: &RefCell<Seen>) {
    let worker = rng.choice(WORKERS).unwrap();
    let other = rng
        .choice(WORKERS.into_iter().filter(|other| *other != worker).chain([COORDINATOR; 2]).collect::<Vec<_>>())
        .unwrap();
    match rng.u8(..9) {
        0..=1 => sim.bounce(worker),
        2 => sim.bounce(COORDINATOR),
        3..=5 => seen.borrow().enlistments.iter().rev().take(3).filter(|_| rng.bool()).for_each(Enlistment::leave),
        6..=7 => {
            sim.hold(worker, other);
            pass(sim, rng.u64(..7000));
            sim.release(worker, other);
        }
        _ => {
            sim.partition(worker, other);
            pass(sim, rng.u64(..7000));
            sim.repair(worker, other);
        }
    }
}

/// Returns how many lanes have moved, and how often the job has gone back.
fn simulate(seed: u64) -> [i64; 2] {
    println!("seed {seed}");
    let mut sim = turmoil::Builder::new()
        .rng_seed(seed)
        .simulation_duration(Duration::from_secs(600))
        .tick_duration(Duration::from_millis(5))
        .max_message_latency(Duration::from_millis(30))
        .tcp_capacity(10_000)
        .build();
    let (store, seen, mut rng) = (Store::in_memory(), Rc::<RefCell<Seen>>::default(), fastrand::Rng::with_seed(seed));
    store.begin(Default::default(), &store).now_or_never().unwrap().unwrap();
    let shown = seen.clone();
    sim.host(COORDINATOR, move || coordinate(store.clone(), shown.clone()));
    WORKERS.into_iter().for_each(|name| sim.host(name, work));
    for _ in 0..FAULTS {
        pass(&mut sim, rng.u64(..2000));
        strike(&mut sim, &mut rng, &seen);
    }
    while !seen.borrow().is_done {
        assert!(sim.elapsed() < Duration::from_secs(300), "seed {seed} is stuck");
        pass(&mut sim, 100);
    }
    let metrics = seen.borrow().metrics.clone();
    assert_eq!(job::totals(&metrics), job::expected(), "seed {seed}");
    ["lanes_moved", "rollbacks"].map(|name| job::counter(&metrics, name))
}

/// `SPONGE_SEEDS` asks for more.
#[test]
fn no_fault_loses_or_doubles_an_element() {
    let seeds = std::env::var("SPONGE_SEEDS").map_or(20, |seeds| seeds.parse().unwrap());
    let [moved, rollbacks] = (0..seeds).map(simulate).fold([0; 2], |sum, each| [sum[0] + each[0], sum[1] + each[1]]);
    println!("{moved} lanes moved, {rollbacks} rollbacks");
    assert!(moved > 0 && rollbacks > 0);
}
