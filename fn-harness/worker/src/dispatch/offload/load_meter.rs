//! Measures the load of each environment on this worker, for whoever scales the job.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sponge_coders::time;
use sponge_coders::time::wall_clock;
use sponge_operators::{Busy, Fading, MeteredExecutor};
use sponge_plan::{EnvironmentId, Route, TaskId};
use sponge_progress::WorkerId;
use sponge_proto::control::{EnvironmentLoad, Load, SourceLoad};
use tokio::time::Instant;

use super::bounded;
use crate::dispatch::steps::Steps;
use crate::flow::{Dataflow, Partition, Router, Task};

const EVERY: Duration = Duration::from_millis(100);
/// In the service, a source that has fallen behind, or a function that has delivered, is reported this soon.
const SOONEST: Duration = Duration::from_millis(30);
/// The speed of a function against a VM's slot is believed within these bounds, and over about this many seconds.
const SPEEDS: (f64, f64) = (0.25, 2.0);
const SPEED_SECONDS: f64 = 2.0;

/// What one source has read.
#[derive(Default)]
struct Reads {
    /// Since the last measurement.
    elements: f64,
    work: f64,
    lately: Fading<1000>,
}

pub(crate) struct LoadMeter {
    /// By environment, the work that a function does in a second.
    speeds: Vec<f64>,
    at: Instant,
    pub(super) has_news: bool,
    reads: BTreeMap<TaskId, Reads>,
    /// By bounded task, the elements that have been reported as produced.
    produced: BTreeMap<TaskId, f64>,
}

impl LoadMeter {
    pub(super) fn new(environments: usize) -> Self {
        let (reads, produced) = Default::default();
        Self { speeds: vec![1.0; environments], at: Instant::now(), has_news: false, reads, produced }
    }

    pub(super) fn speed(&self, environment: EnvironmentId) -> f64 {
        self.speeds[environment]
    }

    /// Counts a bundle of a source.
    pub fn on_read(&mut self, source: TaskId, elements: f64, work: f64) {
        let reads = self.reads.entry(source).or_default();
        reads.elements += elements;
        reads.work += work;
        reads.lately.add(Instant::now(), elements);
    }

    /// When the next measurement is due.
    pub fn due(&self, flow: &Dataflow) -> Instant {
        self.at + if self.has_news && flow.share.me == WorkerId::EMBEDDED { SOONEST } else { EVERY }
    }

    pub(super) fn measure(
        &mut self,
        flow: &mut Dataflow,
        steps: &Steps,
        functions: &[Arc<MeteredExecutor>],
        now: Instant,
    ) -> Load {
        let mut environments = vec![EnvironmentLoad::default(); self.speeds.len()];
        let is_routed = |task: &&Task| task.router.is_some() && task.watermark != time::END;
        for id in Vec::from_iter(flow.unfinished().filter(is_routed).map(|task| task.context.id)) {
            let remaining = flow.task(id).plan().bounded.then(|| bounded::remaining(flow.task_mut(id), steps));
            let task = flow.task(id);
            let Some(router) = &task.router else { continue };
            let load = &mut environments[router.environment];
            let useful = match remaining {
                Some(remaining) => self.add_bounded(load, task, steps, &remaining),
                None if router.route == Route::Restrictions => add_source(load, task, router),
                None => add_stage(load, task, router, now),
            };
            load.useful_functions += if task.context.may_offload() { useful } else { 0.0 };
        }
        for (environment, load) in environments.iter_mut().enumerate() {
            let own = Vec::from_iter(functions.iter().filter(|function| function.environment == environment));
            let on_vm = flow.job.executors[environment].iter().map(|executor| (executor, 1.0));
            for (executor, speed) in on_vm.chain(own.iter().map(|&function| (function, self.speeds[environment]))) {
                let Busy { all, not_reading } = executor.take_busy();
                load.work += speed * all;
                load.other_work += speed * not_reading;
            }
            (load.function_speed, load.functions) = (self.follow_speed(flow, environment, now), own.len() as u32);
        }
        let sources = self.reads.iter_mut().map(|(&id, reads)| source_load(flow.task(id), reads, now)).collect();
        (self.at, self.has_news) = (now, false);
        Load { environments, sources, offloaded: 0 }
    }

    /// Moves the speed of a function towards that for the busiest task that has run on both sides.
    fn follow_speed(&mut self, flow: &Dataflow, environment: EnvironmentId, now: Instant) -> f64 {
        let routers = flow.unfinished().filter_map(|task| task.router.as_ref());
        let seen = routers.filter(|router| router.environment == environment).filter_map(|router| {
            Some((router.work.rate(now), router.cost_on_vm.get()? / router.cost_in_function.get()?))
        });
        let latest = seen.max_by(|a, b| a.0.total_cmp(&b.0)).map_or(1.0, |(_, speed)| speed);
        let (speed, weight) = (&mut self.speeds[environment], ((now - self.at).as_secs_f64() / SPEED_SECONDS).min(1.0));
        *speed += weight * (latest.clamp(SPEEDS.0, SPEEDS.1) - *speed);
        *speed
    }

    /// Returns the number of functions that the stage could use.
    fn add_bounded(
        &mut self,
        load: &mut EnvironmentLoad,
        task: &Task,
        steps: &Steps,
        remaining: &bounded::Remaining,
    ) -> f64 {
        let (produced, reported) = (bounded::produced(task, steps), self.produced.entry(task.context.id).or_default());
        load.bounded_elements += (produced - std::mem::replace(reported, produced)).max(0.0);
        load.bounded_backlog += remaining.work;
        (remaining.pieces.min(remaining.work) - task.context.job.settings.slots as f64).max(0.0)
    }
}

fn restrictions_of(task: &Task) -> f64 {
    task.partitions().iter().map(Partition::restrictions).sum::<usize>() as f64
}

fn behind(task: &Task) -> impl Iterator<Item = &Partition> {
    task.partitions().iter().filter(|it| it.source.is_behind && it.restrictions() > 0)
}

/// Returns the number of functions that the stage could use.
fn add_stage(load: &mut EnvironmentLoad, task: &Task, router: &Router, now: Instant) -> f64 {
    let (work, tick) = (router.work.rate(now), task.context.job.tick.as_secs_f64());
    let queued = task.backlog().0 as f64 * task.activity.cost;
    let waited = task.partitions().iter().map(|partition| partition.queue().waited(now)).fold(0.0, f64::max);
    load.queued += queued;
    load.lag_seconds = load.lag_seconds.max(waited - tick);
    // It can use twice what it has used, until its keys or its elements run out.
    2.0 * work + queued / (2.0 * tick)
}

/// Returns the number of functions that the source could use.
fn add_source(load: &mut EnvironmentLoad, task: &Task, router: &Router) -> f64 {
    let (clock, tick, restrictions) = (wall_clock(), task.context.job.tick.as_secs_f64(), restrictions_of(task));
    for partition in behind(task) {
        load.lag_seconds = load.lag_seconds.max(router.estimator.lag(partition.input_hold(), clock) - 2.0 * tick);
    }
    // A function to spare is what lets it try running apart from the rest of its stage.
    restrictions + f64::from(task.layout.tail.is_some() && !router.estimator.rejects_split() && restrictions > 0.0)
}

fn source_load(task: &Task, reads: &mut Reads, now: Instant) -> SourceLoad {
    let (read_rate, clock) = (reads.lately.rate(now), wall_clock());
    let mut load = SourceLoad {
        task: task.context.id as u32,
        environment: task.router.as_ref().map_or(0, |router| router.environment as u32),
        elements: std::mem::take(&mut reads.elements),
        work: std::mem::take(&mut reads.work),
        arrival_rate: read_rate,
        unread: 0.0,
    };
    let Some(Router { estimator, .. }) = &task.router else { return load };
    if let Some(each) = estimator.arrival_rate(now, task.context.job.tick) {
        let unread = |it: &Partition| estimator.unread_seconds(it.input_hold(), clock) * it.restrictions() as f64;
        (load.arrival_rate, load.unread) = (each * restrictions_of(task), each * behind(task).map(unread).sum::<f64>());
    } else if estimator.has_long_been_behind() {
        // Nothing tells how much arrives, so the job finds out by doubling.
        (load.arrival_rate, load.unread) = (2.0 * read_rate, read_rate);
    }
    load
}
