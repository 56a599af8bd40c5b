//! Chooses where the next step of a routed task runs, and how much input it takes.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;
use sponge_coders::Batch;
use sponge_coders::time::wall_clock;
use sponge_operators::{Booking, MeteredExecutor};
use sponge_plan::Route;
use tokio::time::Instant;

use super::Offload;
use crate::dispatch::slot_pool::{Allocation, SlotPool};
use crate::dispatch::steps::Steps;
use crate::flow::{Dataflow, PartitionId, Task};

/// A step with less work than this share of a tick is not worth a trip.
const SMALL: f64 = 0.1;
/// How much busier the VM may be than a function and still get the next bundle.
const HOME_ADVANTAGE: f64 = 0.3;
/// The running steps of stateless stages that a function has room for.
const BOOKINGS: usize = 2;
/// A task that divides its steps stays on the VM below this many slots of work, and gives each part about as much.
const PART: f64 = 0.25;
/// The most bundles that the late restrictions of a partition are divided among.
const PORTIONS: usize = 16;

/// How a step is to start.
pub(crate) struct StepPlan {
    pub allocation: Allocation,
    /// Where its bundles run; empty for the executor of its slot.
    pub executors: Vec<Arc<MeteredExecutor>>,
    pub booking: Option<Booking>,
    pub most_elements: usize,
    /// The hashes of its keys, if no step that overlaps it may have them.
    pub keys: Option<HashSet<u64>>,
    pub is_source_alone: bool,
}

impl From<Allocation> for StepPlan {
    fn from(allocation: Allocation) -> Self {
        Self {
            allocation,
            executors: Vec::new(),
            booking: None,
            most_elements: usize::MAX,
            keys: None,
            is_source_alone: false,
        }
    }
}

impl Offload {
    /// `local` is the room that the worker has for the step. `None` if it cannot start now.
    pub fn route(
        &self,
        flow: &mut Dataflow,
        id: PartitionId,
        local: Option<Allocation>,
        slots: &SlotPool,
        steps: &Steps,
    ) -> Option<StepPlan> {
        match flow.task(id.task).router.as_ref()?.route {
            _ if flow.task(id.task).plan().bounded => self.route_bounded(flow, id, local),
            Route::Restrictions => self.route_source(flow, id),
            Route::Bundles => self.route_bundle(flow, id, local, slots),
            Route::BundlesByKey => keep_keys_apart(self.route_bundle(flow, id, local, slots)?, flow, id, steps),
            Route::KeyGroups | Route::Questions => {
                let plan = StepPlan::from(local?);
                Some(StepPlan { executors: self.divide_among(flow.task_mut(id.task), id.index), ..plan })
            }
        }
    }

    fn route_source(&self, flow: &Dataflow, id: PartitionId) -> Option<StepPlan> {
        let (task, partition, tick) = (flow.task(id.task), flow.partition(id), flow.job.tick);
        let estimator = &task.router.as_ref()?.estimator;
        // Elements that are still on their way to the rest of the stage must not be overtaken.
        if !estimator.is_split && task.layout.tail.is_some_and(|tail| flow.task(tail).is_active()) {
            return None;
        }
        // Restrictions that are late go a few at a time, which leaves the others free to move to functions.
        let first = partition.queue().items().next();
        let is_late = first.is_some_and(|item| estimator.lag(item.stamp, wall_clock()) > 1.5 * tick.as_secs_f64());
        let is_sparing = is_late && (partition.source.is_behind || self.changed_at.elapsed() < 4 * tick);
        Some(StepPlan {
            executors: partition.source.function.iter().cloned().collect(),
            most_elements: if is_sparing { partition.queue().elements().div_ceil(PORTIONS) } else { usize::MAX },
            is_source_alone: estimator.is_split,
            ..Allocation::Nothing.into()
        })
    }

    fn route_bundle(
        &self,
        flow: &Dataflow,
        id: PartitionId,
        local: Option<Allocation>,
        slots: &SlotPool,
    ) -> Option<StepPlan> {
        let (task, partition, tick) = (flow.task(id.task), flow.partition(id), flow.job.tick.as_secs_f64());
        let (functions, cost) = (self.functions_for(task), task.activity.cost);
        if functions.is_empty() || (partition.queue().elements() as f64 * cost) < SMALL * tick {
            // Short enough that the rest can go to functions, should any come.
            let most_elements = ((2.0 * tick / cost) as usize).max(1);
            return local.filter(|_| partition.running() == 0).map(|local| StepPlan { most_elements, ..local.into() });
        }
        if partition.running() > BOOKINGS * (functions.len() + 1) {
            return None;
        }
        let free = functions.into_iter().filter(|function| function.booked() < BOOKINGS);
        let best = free
            .map(|function| (function.booked() as f64 + function.usage(), function))
            .min_by(|a, b| a.0.total_cmp(&b.0));
        let plan = match best {
            Some((wait, function)) if local.is_none_or(|local| wait < slots.pressure(local) - HOME_ADVANTAGE) => {
                StepPlan { booking: Some(function.book()), executors: vec![function], ..Allocation::Nothing.into() }
            }
            _ => local?.into(),
        };
        Some(StepPlan { most_elements: ((tick / 2.0 / cost) as usize).max(1), ..plan })
    }

    /// The executors among which a partition divides a step. They change seldom, since each change empties the SDKs'
    /// caches.
    fn divide_among(&self, task: &mut Task, index: usize) -> Vec<Arc<MeteredExecutor>> {
        let (functions, partitions, now) = (self.functions_for(task), task.partitions().len(), Instant::now());
        let is_late = task.partitions()[index].queue().waited(now) > 2.0 * task.context.job.tick.as_secs_f64();
        let Some(router) = &mut task.router else { return Vec::new() };
        // Like a slot of the VM, a function serves two partitions.
        let most = (2 * functions.len()).div_ceil(partitions);
        let parts = router.work.rate(now) / PART;
        let wanted = if parts < 1.0 {
            0
        } else if is_late {
            most + 1
        } else {
            ((parts / partitions as f64).ceil() as usize).next_power_of_two()
        };
        if functions.is_empty() || parts < 0.5 {
            router.width = 0;
        } else if wanted > router.width || (wanted > 0 && 4 * wanted <= router.width) {
            router.width = wanted.min(most + 1);
        }
        let first = index * functions.len() / partitions;
        let mut executors = Vec::from_iter(functions.iter().cycle().skip(first).take(router.width.min(most)).cloned());
        // With many functions to serve, the VM would be the slowest of them all.
        if router.width > most && most < 3 {
            executors.push(task.context.local_executor(router.environment, index).clone());
        }
        executors
    }
}

/// Ends the input of a step before the first key that another step of its partition has.
fn keep_keys_apart(plan: StepPlan, flow: &Dataflow, id: PartitionId, steps: &Steps) -> Option<StepPlan> {
    let (queue, others) = (flow.partition(id).queue(), steps.running().filter(|open| open.partition == id));
    let taken: Vec<_> = others.map(|open| open.keys.as_ref()).collect::<Option<_>>()?;
    if queue.items().next()?.batch.at_hand().is_none() {
        // Its keys are not known, so it has the partition to itself.
        return taken.is_empty().then_some(plan);
    }
    let keys = |batch: Batch| (0..batch.len()).map(move |row| FixedState::default().hash_one(batch.key(row)));
    let hashes = queue.items().map_while(|item| item.batch.at_hand()).flat_map(keys).take(plan.most_elements);
    let free = Vec::from_iter(hashes.take_while(|key| !taken.iter().any(|keys| keys.contains(key))));
    (!free.is_empty()).then(|| StepPlan { most_elements: free.len(), keys: Some(free.into_iter().collect()), ..plan })
}
