//! What the worker of an elastic job does besides: its routers send work to functions, and it measures its own load.

mod balance;
mod bounded;
mod load_meter;
mod route;

use std::sync::Arc;
use std::time::Duration;

use sponge_coders::time;
use sponge_coders::time::wall_clock;
use sponge_operator::{Step, WorkKind};
use sponge_operators::{FunctionPool, MeteredExecutor};
use sponge_plan::{Route, TaskId};
use sponge_proto::control;
use tokio::time::Instant;

use self::load_meter::LoadMeter;
use super::steps::{OpenStep, Steps};
use crate::flow::{Dataflow, Reading, Task, Verdict};

pub(crate) use self::route::StepPlan;

/// A source that has read nothing is not asked again sooner.
const POLL_EVERY: Duration = Duration::from_millis(50);

pub(crate) struct Offload {
    pool: Arc<FunctionPool>,
    /// Those that take bundles.
    functions: Vec<Arc<MeteredExecutor>>,
    /// When they last changed.
    changed_at: Instant,
    /// The sources that have a router.
    sources: Vec<TaskId>,
    pub meter: LoadMeter,
}

impl Offload {
    /// `None` unless the job is elastic.
    pub fn new(flow: &Dataflow) -> Option<Self> {
        let is_source = |task: &&Task| task.router.as_ref().is_some_and(|router| router.route == Route::Restrictions);
        Some(Self {
            pool: flow.job.functions.clone()?,
            functions: Vec::new(),
            changed_at: Instant::now(),
            sources: flow.tasks().iter().filter(is_source).map(|task| task.context.id).collect(),
            meter: LoadMeter::new(flow.job.executors.len()),
        })
    }

    /// Takes note of the functions that came or went, and moves restrictions.
    pub fn steer(&mut self, flow: &mut Dataflow, steps: &Steps, now: Instant) {
        let usable = self.pool.usable();
        let has_grown = usable.last().map(|it| it.id) > self.functions.last().map(|it| it.id);
        if has_grown || usable.len() != self.functions.len() {
            flow.functions = usable.len();
            (self.functions, self.changed_at) = (usable, now);
        }
        for &source in &self.sources {
            let functions = self.functions_for(flow.task(source));
            self.balance(flow.task_mut(source), &functions, now);
            if has_grown {
                for open in steps.running().filter(|open| open.partition.task == source && open.elements > 1) {
                    open.share.notify_one();
                }
            }
        }
    }

    /// The load, if it is time to report that.
    pub fn measure(&mut self, flow: &mut Dataflow, steps: &Steps, now: Instant) -> Option<control::Load> {
        (now >= self.meter.due(flow)).then(|| control::Load {
            offloaded: self.pool.take_offloaded(),
            ..self.meter.measure(flow, steps, &self.functions, now)
        })
    }

    /// The functions that `task` may use now. One that has ended keeps none from being released.
    fn functions_for(&self, task: &Task) -> Vec<Arc<MeteredExecutor>> {
        let Some(router) = task.router.as_ref().filter(|_| task.watermark != time::END && task.context.may_offload())
        else {
            return Vec::new();
        };
        self.functions.iter().filter(|it| it.environment == router.environment).cloned().collect()
    }

    /// Learns from a step. For a routed task of a stream, returns the time from its start to that of its partition's next.
    pub fn on_finished(&mut self, flow: &mut Dataflow, open: &OpenStep, step: &Step) -> Option<Duration> {
        let (tick, now, busy) = (flow.job.tick, Instant::now(), step.busy);
        let task = flow.task_mut(open.partition.task);
        if task.plan().bounded {
            bounded::on_finished(task.router.as_mut()?, open, busy.total());
            return None;
        } else if task.router.is_none() && task.plan().is_source() {
            self.meter.on_read(open.partition.task, step.read as f64, 0.0);
        }
        observe_cost(task, open.elements, busy.total(), tick);
        let router = task.router.as_mut()?;
        let speed = self.meter.speed(router.environment);
        let (mut work, mut elements) = (busy.on_vm + busy.in_functions * speed, open.elements as f64);
        let (mut rest, mut is_behind) = (if busy.total() > 0.0 { tick / 2 } else { Duration::ZERO }, false);
        if router.route == Route::Restrictions {
            elements = step.read as f64;

            let verdict = router.estimator.observe(&Reading::new(open.extent, step, work), tick, now, wall_clock());
            if verdict == Verdict::Waiting {
                (work, elements) = (work.min(router.estimator.work_of(step.read)), 0.0);
            }
            self.meter.on_read(open.partition.task, step.read as f64, work);
            if step.route.kind == WorkKind::Waiting {
                let executor = task.context.executors_for(&step.route, router.environment).swap_remove(0);
                executor.credit(if executor.is_function { work / speed } else { work });
            }
            is_behind = verdict == Verdict::Behind;
            rest = match verdict {
                Verdict::KeepingUp => tick.max(open.started.elapsed() + short_delay(step, tick)),
                _ if step.read == 0 => POLL_EVERY.min(tick),
                _ => Duration::ZERO,
            };
        }
        router.work.add(now, work);
        if elements > 0.0 && !step.route.is_source_alone && (busy.on_vm == 0.0) != (busy.in_functions == 0.0) {
            let cost = if busy.on_vm == 0.0 { &mut router.cost_in_function } else { &mut router.cost_on_vm };
            cost.add(now, busy.total(), elements);
        }
        task.partition_mut(open.partition.index).source.is_behind = is_behind;
        self.meter.has_news |= is_behind || busy.in_functions > 0.0;
        Some(rest)
    }
}

/// The longest of the short pauses that restrictions have asked for. One that missed the next bundle would wait a whole tick.
fn short_delay(step: &Step, tick: Duration) -> Duration {
    step.deferred.iter().map(|(_, delay)| *delay).filter(|delay| *delay <= tick / 2).max().unwrap_or_default()
}

/// Learns what an element costs from a step that has had `seconds` of a slot.
///
/// Bundles are sized by that cost, and a smaller bundle is more overhead. So a higher cost is believed only of a
/// bundle that was too long, or bundles would shrink until each held one element.
fn observe_cost(task: &mut Task, elements: usize, seconds: f64, tick: Duration) {
    let Some(router) = task.router.as_mut().filter(|_| elements > 0 && seconds > 0.0) else { return };
    let (cost, is_first) = (seconds / elements as f64, router.overhead.is_infinite());
    router.overhead = seconds.min(1.05 * router.overhead);
    if is_first || cost < task.activity.cost {
        task.activity.cost = cost;
    } else if seconds > tick.as_secs_f64().max(4.0 * router.overhead) {
        task.activity.cost = (task.activity.cost + cost) / 2.0;
    }
}
