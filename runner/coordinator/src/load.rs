//! Adds up the loads that the workers of an elastic job report.

use sponge_plan::EnvironmentId;
use sponge_proto::control;
use sponge_proto::control::EnvironmentLoad;
use tokio::time::Instant;

/// How hard one environment of a job is working. Work is in seconds of one slot of a VM.
#[derive(Debug, Clone, Copy)]
pub struct Load {
    /// When this was measured.
    pub at: Instant,
    /// The slots of the VMs that the job has.
    pub slots: usize,
    /// How many of those are rented for a burst.
    pub rented_slots: usize,
    /// The work done so far, on VMs and in functions.
    pub work: f64,
    /// The elements that the job's sources have read so far.
    pub elements: f64,
    /// The work that arrives each second, if a source has fallen behind and its watermark tells.
    pub demand: Option<f64>,
    /// The work that is waiting.
    pub backlog: f64,
    /// For how many seconds the oldest of that has been waiting.
    pub lag: f64,
    /// The most functions that the work could be spread over.
    pub useful_functions: usize,
    /// The work that a function does in a second.
    pub function_speed: f64,
    /// The bundles of the job that have run in functions and committed.
    pub offloaded: u64,
}

/// What all workers have reported so far.
#[derive(Default)]
pub(crate) struct Totals {
    /// By environment.
    work: Vec<f64>,
    elements: f64,
    offloaded: u64,
}

impl Totals {
    pub fn add(&mut self, load: &control::Load) {
        self.work.resize(self.work.len().max(load.environments.len()), 0.0);
        for (total, environment) in self.work.iter_mut().zip(&load.environments) {
            *total += environment.work;
        }
        self.elements += load.elements;
        self.offloaded += load.offloaded;
    }

    /// The load of each environment, given the `latest` report of each worker.
    pub fn loads(&self, latest: &[&control::Load], slots: usize, rented_slots: usize, at: Instant) -> Vec<Load> {
        let load = |(environment, &work): (EnvironmentId, &f64)| {
            let all = || latest.iter().filter_map(move |load| load.environments.get(environment));
            let sum = |of: fn(&EnvironmentLoad) -> f64| all().map(of).sum::<f64>();
            // What follows a source grows with it.
            let reading = sum(|it| it.reading);
            let whole = if reading > 0.0 { 1.0 + sum(|it| it.other) / reading } else { 1.0 };
            // Each worker knows the speed of its own functions.
            let functions = sum(|it| it.functions.into());
            let function_speed = if functions > 0.0 {
                sum(|it| it.function_speed * f64::from(it.functions)) / functions
            } else {
                all().next().map_or(1.0, |it| it.function_speed)
            };
            Load {
                at,
                slots,
                rented_slots,
                work,
                elements: self.elements,
                demand: all().any(|it| it.knows_demand).then(|| sum(|it| it.arriving) * whole),
                backlog: sum(|it| it.unread) * whole + sum(|it| it.queued),
                lag: all().map(|it| it.lag_seconds).fold(0.0, f64::max),
                useful_functions: sum(|it| it.useful_functions).round() as usize,
                function_speed,
                offloaded: self.offloaded,
            }
        };
        self.work.iter().enumerate().map(load).collect()
    }
}
