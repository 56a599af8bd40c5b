//! The controller against the loads of real runs, which `make burst BURST="--traces runner/scaling/tests/traces"` records.
//!
//! Their schedules are in `nexmark/sponge_bench/burst/plan.py`. At rest a slot is 55 to 70 % busy, and a burst begins 8 s
//! after the first event. A replay cannot change what happened, so it is the first answer to each event that counts.

#![allow(clippy::unwrap_used)]

use sponge_coordinator::{Load, SourceLoad};
use sponge_scaling::{Controller, Policy, Sample};

const POLICY: Policy = Policy { most: 100, warm: 7, latency_target: 1.0, recovery_deadline: 5.0 };
const BURST_AT: f64 = 8.0;

/// The functions that are asked for at the time of each sample.
struct Replay(Vec<(f64, usize)>);

impl Replay {
    fn of(name: &str) -> Self {
        let path = format!("{}/tests/traces/{name}.csv", env!("CARGO_MANIFEST_DIR"));
        let (text, mut controller) = (std::fs::read_to_string(path).unwrap(), Controller::new(POLICY));
        let (names, rows) = text.split_once('\n').unwrap();
        let replay = |row: &str| {
            let sample = parse(names, row);
            controller.decide(&sample);
            (sample.now, controller.target())
        };
        Self(rows.lines().map(replay).collect())
    }

    fn most_before(&self, seconds: f64) -> usize {
        self.0.iter().filter(|(now, _)| *now < seconds).map(|(_, functions)| *functions).max().unwrap()
    }

    fn most(&self) -> usize {
        self.most_before(f64::INFINITY)
    }

    fn at(&self, seconds: f64) -> usize {
        self.0.iter().rfind(|(now, _)| *now <= seconds).unwrap().1
    }

    fn last(&self) -> usize {
        self.at(f64::INFINITY)
    }
}

fn parse(names: &str, row: &str) -> Sample {
    let field = |wanted: &str| -> f64 {
        names.split(',').zip(row.split(',')).find(|(name, _)| *name == wanted).unwrap().1.parse().unwrap()
    };
    let source = SourceLoad {
        task: 0,
        elements: field("source_elements"),
        work: field("source_work"),
        arrival_rate: field("source_arrival_rate"),
        unread: field("source_unread"),
    };
    let load = Load {
        work: field("work"),
        other_work: field("other_work"),
        sources: vec![source],
        queued: field("queued"),
        lag: field("lag"),
        useful_functions: field("useful_functions") as usize,
        function_speed: field("function_speed"),
        ..Load::default()
    };
    Sample { now: field("now"), slots: field("slots") as usize, ready: field("ready") as usize, load }
}

#[test]
fn stalls_gc_pauses_and_a_slow_start_get_no_function() {
    for name in ["stalls", "gc-pauses", "start"] {
        assert_eq!(Replay::of(name).most(), 0, "{name}");
    }
}

#[test]
fn a_step_to_five_times_is_sized_within_a_second_and_let_go_afterwards() {
    let replay = Replay::of("step");
    assert_eq!(replay.most_before(BURST_AT - 0.5), 0);
    assert!(replay.at(BURST_AT + 1.0) >= 3 && replay.most() <= 8, "{:?}", replay.0);
    assert_eq!(replay.last(), 0);
}

#[test]
fn a_sine_is_followed_up_and_down() {
    let replay = Replay::of("sine");
    let [crest, trough, next_crest] = [7.5, 16.0, 22.5].map(|seconds| replay.at(BURST_AT + seconds));
    assert!(crest >= 3 && trough < crest && next_crest >= 3 && replay.most() <= 7, "{:?}", replay.0);
    assert_eq!(replay.last(), 0);
}

#[test]
fn a_backfill_gets_functions_until_it_has_caught_up() {
    let replay = Replay::of("backfill");
    assert!(replay.at(3.0) >= 4 && replay.most() <= 20, "{:?}", replay.0);
    assert_eq!(replay.last(), 0);
}

#[test]
fn a_database_that_stays_slow_is_told_from_a_stall_by_lasting() {
    let replay = Replay::of("slow-database");
    assert_eq!(replay.most_before(BURST_AT + 0.8), 0);
    assert!(replay.at(BURST_AT + 3.0) >= 3 && replay.most() <= 10 && replay.last() <= 1, "{:?}", replay.0);
}

#[test]
fn functions_that_a_hot_key_cannot_use_are_mostly_let_go() {
    let replay = Replay::of("hot-key");
    let seconds: f64 = replay.0.windows(2).map(|pair| (pair[1].0 - pair[0].0) * pair[0].1 as f64).sum();
    assert!(seconds < 30.0 && replay.last() == 0, "{:?}", replay.0);
}

#[test]
fn a_source_whose_watermark_follows_the_clock_scales_by_its_backlog() {
    let replay = Replay::of("clock-watermark");
    assert_eq!(replay.most_before(BURST_AT - 0.5), 0);
    assert!(replay.at(BURST_AT + 5.0) >= 3 && replay.most() <= 12, "{:?}", replay.0);
    assert_eq!(replay.last(), 0);
}
