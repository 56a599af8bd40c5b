//! Adds up the loads that the workers of an elastic job report.

use std::collections::BTreeMap;

use serde::Serialize;
use sponge_plan::{EnvironmentId, TaskId};
use sponge_proto::control;
use sponge_proto::control::EnvironmentLoad;
use tokio::time::Instant;

/// The load of a job at one moment.
#[derive(Debug, Clone)]
pub struct JobLoad {
    /// When this was measured.
    pub at: Instant,
    /// The slots of the VMs that the job has.
    pub slots: usize,
    /// How many of those are rented for a burst.
    pub rented_slots: usize,
    /// The bundles that have run in functions and committed.
    pub offloaded: u64,
    /// That of each environment.
    pub environments: Vec<Load>,
}

/// How hard one environment of a job is working. Work is in seconds of one slot of a VM.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Load {
    /// The work done so far, on VMs and in functions.
    pub work: f64,
    /// The part of that which is not in the bundles of sources.
    pub other_work: f64,
    /// All unbounded sources of the job. Those of other environments have no work here.
    pub sources: Vec<SourceLoad>,
    /// The work that waits in the queues of a stream.
    pub queued: f64,
    /// For how many seconds the oldest input of a stream has been waiting.
    pub lag: f64,
    /// The work that bounded stages have left.
    pub bounded_backlog: f64,
    /// The elements that their transforms have produced so far.
    pub bounded_elements: f64,
    /// The most functions that the work could be spread over.
    pub useful_functions: usize,
    /// The work that a function does in a second.
    pub function_speed: f64,
}

/// One unbounded source.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct SourceLoad {
    /// Which.
    pub task: TaskId,
    /// The elements that it has read so far.
    pub elements: f64,
    /// What they have taken, with all that is fused to it.
    pub work: f64,
    /// The elements that arrive in a second, be they read or not.
    pub arrival_rate: f64,
    /// Those that wait to be read.
    pub unread: f64,
}

/// What all workers have reported so far.
#[derive(Default)]
pub(crate) struct Totals {
    /// By environment. Only their sums over time are kept.
    environments: Vec<Load>,
    /// The same, each with its environment.
    sources: BTreeMap<TaskId, (EnvironmentId, SourceLoad)>,
    pub offloaded: u64,
}

impl Totals {
    pub fn add(&mut self, load: &control::Load) {
        self.environments.resize(self.environments.len().max(load.environments.len()), Load::default());
        for (total, environment) in self.environments.iter_mut().zip(&load.environments) {
            total.work += environment.work;
            total.other_work += environment.other_work;
            total.bounded_elements += environment.bounded_elements;
        }
        for source in &load.sources {
            let (task, environment) = (source.task as TaskId, source.environment as EnvironmentId);
            let (_, total) = self.sources.entry(task).or_insert((environment, SourceLoad::default()));
            total.elements += source.elements;
            total.work += source.work;
        }
        self.offloaded += load.offloaded;
    }

    /// The load of each environment, given the `latest` report of each worker.
    pub fn loads(&self, latest: &[&control::Load]) -> Vec<Load> {
        let load = |(environment, total): (EnvironmentId, &Load)| {
            let all = || latest.iter().filter_map(move |load| load.environments.get(environment));
            let sum = |of: fn(&EnvironmentLoad) -> f64| all().map(of).sum::<f64>();
            // Each worker knows the speed of its own functions.
            let functions = sum(|it| it.functions.into());
            let function_speed = if functions > 0.0 {
                sum(|it| it.function_speed * f64::from(it.functions)) / functions
            } else {
                all().next().map_or(1.0, |it| it.function_speed)
            };
            Load {
                sources: self.sources_for(environment, latest),
                queued: sum(|it| it.queued),
                lag: all().map(|it| it.lag_seconds).fold(0.0, f64::max),
                bounded_backlog: sum(|it| it.bounded_backlog),
                useful_functions: sum(|it| it.useful_functions).round() as usize,
                function_speed,
                ..total.clone()
            }
        };
        self.environments.iter().enumerate().map(load).collect()
    }

    fn sources_for(&self, environment: EnvironmentId, latest: &[&control::Load]) -> Vec<SourceLoad> {
        let source = |(&task, &(own, total)): (&TaskId, &(EnvironmentId, SourceLoad))| {
            let shares = || latest.iter().flat_map(|load| &load.sources).filter(move |it| it.task as TaskId == task);
            SourceLoad {
                task,
                elements: total.elements,
                work: if own == environment { total.work } else { 0.0 },
                arrival_rate: shares().map(|it| it.arrival_rate).sum(),
                unread: shares().map(|it| it.unread).sum(),
            }
        };
        self.sources.iter().map(source).collect()
    }
}
