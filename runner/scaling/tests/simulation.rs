//! The controller against a model of a job: a queue of work, noisy measurements, and functions that take time to come.

use std::collections::VecDeque;

use sponge_coordinator::{Load, SourceLoad};
use sponge_scaling::{Controller, Policy, Sample};

const TICK: f64 = 0.1;
const SLOTS: usize = 20;

#[derive(Clone, Copy)]
struct World {
    most: usize,
    /// The seconds from invoking a function until it works.
    delay: f64,
    speed: f64,
    /// Whether the work is behind its source, in a stage that queues up to a second of it.
    queues: bool,
    /// The seconds for which everything stands still, at the start of every ten.
    stall: f64,
    useful: usize,
    /// The work in a second that something which all share allows.
    ceiling: f64,
}

const WORLD: World =
    World { most: 1000, delay: 0.3, speed: 0.8, queues: false, stall: 0.0, useful: usize::MAX, ceiling: f64::INFINITY };

#[derive(Default)]
struct Trace {
    /// When it decided, from what and to what.
    decisions: Vec<(f64, usize, usize)>,
    /// For each tick: the working functions, the use and the lag.
    ticks: Vec<(usize, f64, f64)>,
}

impl Trace {
    fn at(&self, seconds: f64) -> (usize, f64, f64) {
        self.ticks[(seconds / TICK) as usize]
    }

    fn between(&self, from: f64, to: f64) -> Vec<(f64, usize, usize)> {
        self.decisions.iter().copied().filter(|(at, ..)| (from..to).contains(at)).collect()
    }

    /// At the lower edge of the band, noise may bring one late step in. Nothing else happens.
    fn is_settled(&self, from: f64, to: f64) -> bool {
        match self.between(from, to)[..] {
            [] => true,
            [(_, before, after)] => after < before,
            _ => false,
        }
    }

    /// How often it went from scaling out to scaling in, or back.
    fn reversals(&self) -> usize {
        self.decisions.windows(2).filter(|pair| (pair[0].2 > pair[0].1) != (pair[1].2 > pair[1].1)).count()
    }
}

/// `load` gives the work that arrives in a second, in slots.
fn simulate(seed: u64, world: World, seconds: f64, load: impl Fn(f64) -> f64) -> Trace {
    let mut rng = fastrand::Rng::with_seed(seed);
    let policy = Policy { most: world.most, warm: 100, latency_target: 1.0, recovery_deadline: 5.0 };
    let (mut controller, mut trace) = (Controller::new(policy), Trace::default());
    let (mut work, mut elements, mut backlog, mut ready, mut coming) = (0.0, 0.0, 0.0_f64, 0, VecDeque::new());
    let mut read = 0.0_f64;
    for tick in 0..(seconds / TICK) as usize {
        let now = tick as f64 * TICK;
        let mut noisy = |value: f64| value * (0.8 + 0.4 * rng.f64());
        let (arriving, capacity) = (load(now), SLOTS as f64 + ready.min(world.useful) as f64 * world.speed);
        backlog += noisy(arriving) * TICK;
        // Waiting for what is shared looks like work.
        let slowdown = (capacity / world.ceiling).max(1.0);
        let is_stalled = now % 10.0 < world.stall;
        let done = if is_stalled { 0.0 } else { backlog.min(capacity / slowdown * TICK) };
        (backlog, elements) = (backlog - done, elements + done);
        work += if is_stalled { capacity * TICK } else { done * slowdown };
        let lag = backlog / arriving.max(1.0);
        let source = SourceLoad { task: 0, elements, work, arrival_rate: noisy(arriving), unread: backlog };
        let mut load = Load {
            work,
            sources: vec![source],
            lag,
            useful_functions: world.useful,
            function_speed: world.speed,
            ..Load::default()
        };
        if world.queues {
            let queued = backlog.min(capacity / slowdown);
            read = read.max(elements + queued);
            load.sources = vec![SourceLoad { elements: read, work: 0.0, unread: elements + backlog - read, ..source }];
            (load.other_work, load.queued) = (work, (read - elements) * slowdown);
        }
        let sample = Sample { now, slots: SLOTS, ready, load };
        let change = controller.decide(&sample).filter(|decision| decision.from != decision.to);
        trace.decisions.extend(change.map(|decision| (now, decision.from, decision.to)));
        trace.ticks.push((ready, arriving / capacity, lag));

        let target = controller.target();
        ready = ready.min(target);
        coming.resize(target - ready, now + world.delay);
        while coming.pop_front_if(|at| *at <= now).is_some() {
            ready += 1;
        }
    }
    trace
}

const STEADY: f64 = 0.7 * SLOTS as f64;

fn step(factor: f64) -> impl Fn(f64) -> f64 {
    move |now| if (20.0..320.0).contains(&now) { factor * STEADY } else { STEADY }
}

#[test]
fn a_step_up_to_a_thousand_functions_goes_out_once_settles_and_comes_in_once() {
    for seed in 0..60 {
        let factor = [2.0, 5.0, 10.0, 25.0, 40.0][seed as usize % 5];
        let world = World { delay: [0.1, 1.0, 5.0][seed as usize % 3], queues: seed % 2 == 0, ..WORLD };
        let trace = simulate(seed, world, 400.0, step(factor));
        let context = format!("seed {seed}: {:?}", trace.decisions);
        assert_eq!(trace.reversals(), 1, "{context}");
        assert_eq!(trace.between(0.0, 20.0), [], "{context}");
        assert!(trace.is_settled(100.0, 320.0), "{context}");
        let (functions, usage, lag) = trace.at(319.0);
        assert!((0.55..0.95).contains(&usage) && lag < 0.5, "{usage} and {lag} s, {context}");
        assert!(factor < 40.0 || functions > 800, "{context}");
        assert_eq!(trace.at(330.0).0, 0, "{context}");
    }
}

#[test]
fn a_stall_whose_backlog_the_vm_can_clear_in_time_needs_no_function() {
    for (seed, stall) in [0.2, 0.4, 0.6, 0.9].repeat(6).into_iter().enumerate() {
        let world = World { stall, queues: seed >= 12, ..WORLD };
        let trace = simulate(seed as u64, world, 100.0, |_| 0.55 * SLOTS as f64);
        assert_eq!(trace.decisions, [], "seed {seed}");
    }
}

#[test]
fn a_backlog_is_gone_by_the_recovery_deadline() {
    for seed in 0..10 {
        let trace = simulate(seed, World { delay: 1.0, ..WORLD }, 40.0, step(10.0));
        assert!(trace.at(21.0).2 > 0.5 && trace.at(26.5).2 < 0.05, "seed {seed}: {:?}", trace.decisions);
    }
}

#[test]
fn no_constant_load_makes_it_flap() {
    for (seed, percent) in (50..130).chain((130..4000).step_by(97)).enumerate() {
        let trace = simulate(seed as u64, WORLD, 500.0, |_| SLOTS as f64 * f64::from(percent) / 100.0);
        // Just above the band, it tries once whether the VM can do without its last functions.
        assert!(trace.reversals() <= 4, "{percent} %: {:?}", trace.decisions);
        assert!(trace.is_settled(200.0, 500.0), "{percent} %: {:?}", trace.decisions);
    }
}

#[test]
fn a_slow_wave_is_followed_with_one_turn_at_each_crest_and_trough() {
    for seed in 0..10 {
        let wave = |now: f64| STEADY * (20.0 - 18.0 * (now * std::f64::consts::TAU / 300.0).cos());
        let trace = simulate(seed, WORLD, 900.0, wave);
        assert!(trace.reversals() <= 7, "seed {seed}: {:?}", trace.decisions);
        assert!(trace.ticks.iter().all(|(.., lag)| *lag < 1.0), "seed {seed}");
    }
}

#[test]
fn bursts_in_quick_succession_teach_it_to_wait() {
    let trace = simulate(0, WORLD, 600.0, |now| if now % 8.0 < 3.0 { 5.0 * STEADY } else { STEADY });
    assert!(trace.between(120.0, 600.0).len() <= 2, "{:?}", trace.decisions);
}

#[test]
fn two_stumbles_do_not_keep_a_function_for_good() {
    for second in (25..50).map(|tenths| 10.0 + f64::from(tenths) * TICK) {
        let is_stumbling = |now: f64| [10.0, second].iter().any(|start| (*start..start + 0.3).contains(&now));
        let trace = simulate(0, WORLD, 60.0, |now| if is_stumbling(now) { 3.0 * STEADY } else { STEADY });
        assert_eq!(trace.at(59.0).0, 0, "{:?}", trace.decisions);
    }
}

#[test]
fn it_asks_for_no_more_than_the_cap_or_than_the_work_can_use() {
    for world in [World { most: 30, ..WORLD }, World { useful: 30, ..WORLD }] {
        let trace = simulate(0, world, 300.0, step(40.0));
        assert_eq!(trace.decisions.iter().map(|(.., to)| *to).collect::<Vec<_>>(), [30]);
    }
}

#[test]
fn it_does_not_run_up_to_the_cap_where_functions_do_not_help() {
    for queues in [true, false] {
        let trace = simulate(0, World { ceiling: 30.0, queues, ..WORLD }, 34.0, step(3.0));
        assert!((1..300).contains(&trace.at(33.0).0), "{:?}", trace.decisions);
    }
}

#[test]
fn it_stops_asking_for_functions_that_never_came() {
    let trace =
        simulate(
            0,
            World { delay: f64::INFINITY, ..WORLD },
            400.0,
            |now| if now < 10.0 { 3.0 * STEADY } else { STEADY },
        );
    assert_eq!((trace.reversals(), trace.decisions.last().map(|(.., to)| *to)), (1, Some(0)), "{:?}", trace.decisions);
}
