//! A service, its workers and their functions on a simulated network, under seeded faults.

#![allow(clippy::unwrap_used)]

mod hosts;
mod job;
mod network;

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use sponge_store::Store;
use turmoil::Sim;

use crate::hosts::{SERVICE, Shared, Size};
use crate::job::Volume;

const SANDBOX_HOSTS: usize = 4;

const SMALL: Size = Size {
    workers: 3,
    slots: 2,
    functions: 6,
    volume: Volume { restrictions: 3, bundles: 80, elements: 10, bytes: 3000 },
    checkpoint_interval: Some(Duration::from_millis(300)),
    is_store_shared: false,
};

const FULL: Size = Size {
    workers: 50,
    slots: 8,
    functions: 500,
    volume: Volume { restrictions: 50, bundles: 160, elements: 20, bytes: 30_000 },
    checkpoint_interval: Some(Duration::from_secs(10)),
    is_store_shared: true,
};

/// What a run has shown, besides that its results are exact.
#[derive(Debug)]
struct Outcome {
    seconds: f64,
    /// All bytes on the service's sockets.
    service_bytes: u64,
    moved_partitions: i64,
    rollbacks: i64,
    most_workers: u64,
    most_functions: usize,
    most_offloading_workers: usize,
}

fn pass(sim: &mut Sim, millis: u64) {
    let until = sim.elapsed() + Duration::from_millis(millis);
    while sim.elapsed() < until {
        sim.step().unwrap();
    }
}

fn strike(sim: &mut Sim, rng: &mut fastrand::Rng, size: Size, world: &Shared) {
    let (worker, sandboxes) =
        (format!("worker{}", rng.usize(..size.workers)), format!("sandboxes{}", rng.usize(..SANDBOX_HOSTS)));
    let others = [format!("worker{}", rng.usize(..size.workers)), sandboxes.clone(), SERVICE.into()];
    let other = rng.choice(Vec::from_iter(others.into_iter().filter(|other| *other != worker))).unwrap();
    let (worker, other, millis) = (worker.as_str(), other.as_str(), rng.u64(..7000));
    let fault = rng.choice([
        "crash",
        "crash",
        "service crashes",
        "functions crash",
        "leave",
        "leave",
        "leave",
        "stall",
        "stall",
        "partition",
    ]);
    println!("{:.1?} {}: {worker}, {other}, {millis} ms", sim.elapsed(), fault.unwrap());
    match fault.unwrap() {
        "crash" => sim.bounce(worker),
        "service crashes" if !world.borrow().is_done => sim.bounce(SERVICE),
        "functions crash" => sim.bounce(sandboxes),
        "leave" => world.borrow().leaving[worker].cancel(),
        "stall" => {
            sim.hold(worker, other);
            pass(sim, millis);
            sim.release(worker, other);
        }
        "partition" => {
            sim.partition(worker, other);
            pass(sim, millis);
            sim.repair(worker, other);
        }
        _ => {}
    }
}

/// The faults come within `gap` of each other.
fn simulate(size: Size, seed: u64, faults: usize, gap: Duration) -> Outcome {
    println!("seed {seed}");
    let mut sim = turmoil::Builder::new()
        .rng_seed(seed)
        .simulation_duration(Duration::from_secs(900))
        .tick_duration(Duration::from_millis(5))
        .max_message_latency(Duration::from_millis(20))
        .tcp_capacity(10_000)
        .build();
    let (store, world, mut rng) = (Store::in_memory(), Shared::default(), fastrand::Rng::with_seed(seed));
    store.begin(Default::default(), &store).now_or_never().unwrap().unwrap();
    let (shown, served) = (world.clone(), store.clone());
    sim.host(SERVICE, move || hosts::service(size, served.clone(), shown.clone()));
    for name in (0..size.workers).map(|index| format!("worker{index}")) {
        let (store, world) = (store.clone(), world.clone());
        sim.host(name.clone(), move || hosts::worker(name.clone(), size, store.clone(), world.clone()));
    }
    for index in 0..SANDBOX_HOSTS {
        let world = world.clone();
        sim.host(format!("sandboxes{index}"), move || {
            hosts::sandboxes(size.volume, size.functions.div_ceil(SANDBOX_HOSTS), world.clone())
        });
    }
    pass(&mut sim, 2000);
    for _ in 0..faults {
        pass(&mut sim, rng.u64(..gap.as_millis() as u64));
        strike(&mut sim, &mut rng, size, &world);
    }
    while !world.borrow().is_done {
        assert!(
            sim.elapsed() < Duration::from_secs(400),
            "seed {seed} is stuck: {:#?}",
            world.borrow().metrics.status.tasks()
        );
        pass(&mut sim, 100);
    }

    let world = world.borrow();
    let counter = |name| job::counter(&world.metrics, name);
    assert_eq!(counter("tally"), size.volume.expected_tally(), "seed {seed}");
    assert_eq!(["misplaced", "side input was empty"].map(counter), [0, 0], "seed {seed}");
    assert!(counter("side input had changed") > 0, "seed {seed}");
    Outcome {
        seconds: sim.elapsed().as_secs_f64(),
        service_bytes: world.service_network.bytes.load(Ordering::Relaxed),
        moved_partitions: counter("lanes_moved"),
        rollbacks: counter("rollbacks"),
        most_workers: world.most_workers,
        most_functions: world.most_functions,
        most_offloading_workers: world.most_offloading_workers,
    }
}

/// `SPONGE_SEEDS` asks for more.
#[test]
fn no_fault_loses_doubles_or_reorders_an_element() {
    let seeds = std::env::var("SPONGE_SEEDS").map_or(12, |seeds| seeds.parse().unwrap());
    let size = |seed| Size { is_store_shared: seed % 2 == 1, ..SMALL };
    let outcomes = Vec::from_iter((0..seeds).map(|seed| simulate(size(seed), seed, 12, Duration::from_secs(2))));
    assert!(outcomes.iter().any(|it| it.moved_partitions > 0) && outcomes.iter().any(|it| it.rollbacks > 0));
    assert!(outcomes.iter().any(|it| it.most_offloading_workers == SMALL.workers));
}

/// The service's bytes in a second, without faults or checkpoints, at a tenth of the event rate and at all of it.
fn traffic_by_rate(size: Size) -> [f64; 2] {
    [size.volume.elements / 10, size.volume.elements].map(|elements| {
        let volume = Volume { elements, bundles: 40, ..size.volume };
        let outcome = simulate(Size { volume, checkpoint_interval: None, ..size }, 0, 0, Duration::ZERO);
        println!("{} bytes of data: {outcome:?}", volume.total_bytes());
        outcome.service_bytes as f64 / outcome.seconds
    })
}

#[test]
fn the_traffic_of_the_service_does_not_grow_with_the_event_rate() {
    let [slow, fast] = traffic_by_rate(Size { volume: Volume { elements: 100, ..SMALL.volume }, ..SMALL });
    assert!(fast < 1.5 * slow, "{slow} and {fast} bytes a second");
}

#[test]
#[ignore = "takes minutes; see `make simulation`"]
fn fifty_workers_and_five_hundred_functions_leave_the_service_alone() {
    let outcome = simulate(FULL, 1, 6, Duration::from_secs(12));
    let share = outcome.service_bytes as f64 / FULL.volume.total_bytes() as f64;
    println!("{outcome:?}\nThe service's sockets have carried {:.2} % of the data's bytes.", 100.0 * share);
    assert_eq!((outcome.most_workers, outcome.most_functions), (FULL.workers as u64, FULL.functions));
    assert!(share < 0.01);
}

#[test]
#[ignore = "takes minutes; see `make simulation`"]
fn the_traffic_of_a_service_with_fifty_workers_does_not_grow_with_the_event_rate() {
    let [slow, fast] = traffic_by_rate(FULL);
    println!("{slow:.0} bytes a second, and {fast:.0} at ten times the events.");
    assert!(fast < 1.5 * slow);
}
