//! The router of a bounded stage. Its slots work as without one, and functions take what they leave.

use std::sync::Arc;

use sponge_operators::MeteredExecutor;
use sponge_plan::Route;
use tokio::time::Instant;

use super::{Offload, StepPlan};
use crate::dispatch::slot_pool::Allocation;
use crate::dispatch::steps::{OpenStep, Steps};
use crate::flow::{Dataflow, PartitionId, Router, Task};

/// A stage with less work than this, in seconds of a slot, stays on the VM.
const WORTHWHILE: f64 = 1.0;
/// A stateful step cannot split, so it takes about this many seconds of input for each executor.
const KEYED_STEP_SECONDS: f64 = 2.0;
/// The elements of one while their cost is unknown.
const FIRST_KEYED_STEP: usize = 16;

/// What a bounded stage has yet to do on this worker.
#[derive(Default)]
pub(super) struct Remaining {
    /// In seconds of a slot.
    pub work: f64,
    /// The most executors that it could be divided among.
    pub pieces: f64,
}

impl Offload {
    /// `local` is the room that the worker has for the step.
    pub(super) fn route_bounded(
        &self,
        flow: &Dataflow,
        id: PartitionId,
        local: Option<Allocation>,
    ) -> Option<StepPlan> {
        let task = flow.task(id.task);
        let router = task.router.as_ref()?;
        if router.route != Route::KeyGroups {
            let in_function = |function: Arc<MeteredExecutor>| StepPlan {
                booking: Some(function.book()),
                executors: vec![function],
                ..Allocation::Nothing.into()
            };
            return local.map(StepPlan::from).or_else(|| self.idle_function(task).map(in_function));
        }
        // Like a slot of the VM, a function serves two partitions.
        let seats = self.helpers(task).into_iter().flat_map(|function| [function.clone(), function]);
        let mut executors = Vec::from_iter(seats.skip(id.index).step_by(task.partitions().len().max(2)));
        executors.push(task.context.local_executor(router.environment, id.index).clone());
        let work = KEYED_STEP_SECONDS * executors.len() as f64;
        let most_elements = router.bounded_cost.get().map_or(FIRST_KEYED_STEP, |cost| (work / cost).ceil() as usize);
        Some(StepPlan { executors, most_elements, ..local?.into() })
    }

    /// One that could take a bundle of the bounded `task` now.
    pub fn idle_function(&self, task: &Task) -> Option<Arc<MeteredExecutor>> {
        self.helpers(task).into_iter().find(|function| function.booked() == 0)
    }

    fn helpers(&self, task: &Task) -> Vec<Arc<MeteredExecutor>> {
        let is_worthwhile = task.router.as_ref().is_some_and(|router| router.is_worthwhile);
        if is_worthwhile { self.functions_for(task) } else { Vec::new() }
    }
}

/// Learns what an element costs from a step that has finished, and has had `seconds` of a slot.
pub(super) fn on_finished(router: &mut Router, open: &OpenStep, seconds: f64) {
    let progress = *open.progress.borrow();
    let elements = if router.route == Route::KeyGroups { open.elements as f64 } else { progress.elements };
    if elements > 0.0 && seconds > 0.0 {
        router.bounded_cost.add(Instant::now(), seconds, elements);
    }
    router.produced += progress.produced.max(elements);
}

/// Also notes whether that is worth a function.
pub(super) fn remaining(task: &mut Task, steps: &Steps) -> Remaining {
    let (queued, is_splittable) = (task.backlog().0 as f64, task.plan().is_splittable());
    let (id, slots) = (task.context.id, task.context.job.settings.slots as f64);
    let Some(router) = &mut task.router else { return Remaining::default() };
    // A few small bundles are all overhead.
    let mut cost = router.bounded_cost.get().filter(|_| task.activity.seconds > WORTHWHILE);
    let mut remaining = Remaining { work: 0.0, pieces: queued };
    for open in steps.running().filter(|open| open.partition.task == id) {
        let progress = *open.progress.borrow();
        cost = progress.cost.or(cost);
        let left = progress.left.unwrap_or(open.elements as f64);
        let work = match progress.cost {
            Some(cost) => left * cost,
            // What tells nothing of itself is taken to go on for as long again.
            None if is_splittable && progress.produced > 0.0 => open.started.elapsed().as_secs_f64(),
            None => 0.0,
        };
        remaining.work += work;
        remaining.pieces += if is_splittable { work.max(left) } else { left };
    }
    if let Some(cost) = cost.filter(|_| queued > 0.0) {
        // So is a stage that has always had a queue, since that holds only a part of its input.
        let is_fed = task.clocks.watermark != sponge_coders::time::END;
        let unseen = if is_fed { task.activity.streak().as_secs_f64() * slots } else { 0.0 };
        remaining.work += (queued * cost).max(unseen);
    }
    router.is_worthwhile |= remaining.work > WORTHWHILE;
    remaining
}

/// The elements that the transforms of a bounded task have produced, in running steps too.
pub(super) fn produced(task: &Task, steps: &Steps) -> f64 {
    let running = steps.running().filter(|open| open.partition.task == task.context.id);
    task.router.as_ref().map_or(0.0, |router| router.produced)
        + running.map(|open| open.progress.borrow().produced).sum::<f64>()
}
