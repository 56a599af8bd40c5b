//! Chooses the steps to start, and learns from those that finish.

mod catching_up;
mod lending;
mod offload;
mod priority;
mod slot_pool;
mod steps;

use std::sync::Arc;
use std::time::Duration;

use sponge_coders::time::{self, Millis, wall_clock};
use sponge_operator::{Collector, Health, SplitOff, Step, StepRoute, WorkKind};
use sponge_plan::TaskId;
use sponge_sdk_host::CoreMeter;
use sponge_state::{KeyGroups, Transaction};
use tokio::time::Instant;

use self::lending::Lending;
use self::offload::{Offload, StepPlan};
use self::priority::{Priorities, train_length};
use self::slot_pool::{Allocation, SlotPool};
use self::steps::{StepId, Work};
use crate::flow::{Dataflow, Extent, Now, PacedBundle, PartitionId, Read, Routing, Task};
use crate::tenants::Tenant;

pub(crate) use self::steps::{Finished, OpenStep, StepNews, Steps};

/// The most input for a bundle of a stateless stage.
const BUNDLE_BYTES: usize = 4 << 20;
/// The most input for any other step.
const STEP_BYTES: usize = 16 << 20;
/// Each row of a stream may open a window. So a step takes one for this many bytes of its allowance.
const ALLOWANCE_OF_A_ROW: usize = 128;
/// Less input than this waits for the rest that the worker is about to produce.
const SMALL_BYTES: usize = 1 << 20;
/// A bundle is asked to share its work once it is this old, and less often as it ages.
const SHARE_AFTER: Duration = Duration::from_millis(100);
const SHARE_AT_LEAST_EVERY: Duration = Duration::from_secs(1);
/// How often waiting work looks for an executor that has become warm.
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// What may start in one turn of the loop.
pub(crate) struct Admission<'a> {
    pub allows: &'a dyn Fn(&Task) -> bool,
    /// Whether the tasks that are allowed start even if their readers are full.
    pub ignores_backpressure: bool,
    /// Whether the worker is about to leave, and so gives bounded work away.
    pub is_leaving: bool,
}

pub(crate) struct Dispatcher {
    pub steps: Steps,
    pub priorities: Priorities,
    pub lending: Lending,
    /// For an elastic job.
    pub offload: Option<Offload>,
    slots: SlotPool,
    cores: CoreMeter,
    /// Whether checkpoints need the input of running steps.
    keeps_input: bool,
}

impl Dispatcher {
    pub fn new(flow: &Dataflow, tenant: Arc<Tenant>, keeps_input: bool) -> Self {
        Self {
            steps: Steps::new(tenant),
            priorities: Priorities::new(flow),
            lending: Lending::default(),
            offload: Offload::new(flow),
            slots: SlotPool::new(flow.job.clone()),
            cores: CoreMeter::start(),
            keeps_input,
        }
    }

    /// Starts what can start. Returns when to come back, if that is before the next commit.
    pub fn dispatch(&mut self, flow: &mut Dataflow, now: Now, admission: &Admission<'_>) -> Option<Instant> {
        let mut candidates =
            Vec::from_iter(flow.active().filter(|task| (admission.allows)(task)).map(|task| task.context.id));
        if flow.job.lockstep {
            let first = candidates.iter().copied().find(|&id| !flow.task(id).plan().is_source());
            candidates.retain(|&id| Some(id) == first || flow.task(id).plan().is_source());
        }
        self.priorities.sort(flow, &mut candidates);
        for id in candidates {
            if !admission.ignores_backpressure && self.should_wait(flow, id) {
                continue;
            }
            let layout = &flow.task(id).layout;
            let (may_lend, is_pool) = (layout.may_lend(), layout.routing == Routing::Pool);
            if !(admission.is_leaving && is_pool) {
                self.start_steps(flow, id, now);
            }
            if let Some(stage) = flow.task(id).plan().stage().filter(|_| may_lend) {
                let environment = stage.function.environment;
                self.lending.lend(flow, id, environment);
            }
        }
        if !flow.share.is_alone() {
            self.lending.announce(flow, &self.slots, !admission.is_leaving);
        }
        let look_again = self.share_work(flow, now.instant, admission.is_leaving);
        look_again.into_iter().chain(catching_up::next_overrun(flow, &self.steps)).min()
    }

    /// Whether a task has to wait for its readers, or had better wait for more input.
    pub fn should_wait(&self, flow: &Dataflow, id: TaskId) -> bool {
        let task = flow.task(id);
        let may_push_back = !flow.job.lockstep || task.plan().is_source();
        let is_firing = |&writer: &TaskId| flow.task(writer).is_active() && flow.task(writer).plan().stage().is_none();
        let more_is_coming = || task.backlog().1 < SMALL_BYTES && task.layout.writers.iter().any(is_firing);
        (may_push_back && flow.has_backpressure(id))
            || (task.layout.routing == Routing::Pool && self.slots.has_busy_threads() && more_is_coming())
    }

    fn start_steps(&mut self, flow: &mut Dataflow, task: TaskId, now: Now) {
        flow.set_clocks(task, now);
        for index in flow.task(task).ready_in_turn() {
            let id = PartitionId { task, index };
            while flow.task(task).can_start(index, now)
                && !catching_up::has_to_wait(flow, &self.steps, id)
                && let Some(plan) = self.plan_step(flow, id)
            {
                self.start(flow, id, plan);
            }
        }
    }

    fn plan_step(&self, flow: &mut Dataflow, id: PartitionId) -> Option<StepPlan> {
        let task = flow.task(id.task);
        let local = match task.plan().stage().map(|stage| stage.function.environment) {
            None => self.slots.thread(),
            Some(_) if task.plan().is_source() => Some(Allocation::Nothing),
            Some(environment) if task.layout.routing == Routing::Pool => self.slots.any(environment),
            Some(environment) => self.slots.pinned(environment, id.index),
        };
        match self.offload.as_ref().filter(|_| task.router.is_some()) {
            Some(offload) => offload.route(flow, id, local, &self.slots, &self.steps),
            None => local.map(StepPlan::from),
        }
    }

    fn start(&mut self, flow: &mut Dataflow, id: PartitionId, plan: StepPlan) {
        let StepPlan { allocation, executors, booking, most_elements, keys, is_source_alone } = plan;
        let most = most_elements.min(train_length(flow, id)).min(share_of_restrictions(flow, id));
        let bundle_size = flow.job.settings.max_bundle_size.min(most);
        let (task, partition) = (flow.task(id.task), flow.partition(id));
        let allowance = flow.job.space.allowance();
        let step_bytes = STEP_BYTES.min(2 * allowance);
        let limits = match task.plan().stage() {
            None if task.has_cache() && !task.plan().bounded => (allowance / ALLOWANCE_OF_A_ROW, step_bytes),
            None => (usize::MAX, step_bytes),
            Some(_) if !task.plan().is_stateful() => (bundle_size, BUNDLE_BYTES),
            Some(_) if task.timers_go_first(partition) => (0, 0),
            Some(_) => (bundle_size, step_bytes),
        };
        let (context, clocks, passes_on) = (task.context.clone(), task.clocks_of(partition), task.passes_on(partition));
        let kind = task.router.as_ref().map_or(WorkKind::Other, |router| router.work_kind());

        let task = flow.task_mut(id.task);
        if task.layout.routing != Routing::Spread {
            task.turn = id.index;
        }
        if context.plan.is_source() && task.router.is_none() {
            task.partition_mut(id.index).queue_mut().favour_earliest();
        }
        let (channel, overlaps) = (task.clocks.watermark, task.overlaps());
        let Some(taken) = task.partition_mut(id.index).begin_step(&context, limits, channel, overlaps) else { return };
        task.activity.on_start();

        let output = Collector::new(task.outputs.clone(), context.space().clone());
        let mut step =
            Step::new(clocks, taken.watermark_after, Transaction::blank(&context.job.files, KeyGroups::ALL), output);
        let (state, has_cache) = (task.partitions()[id.index].state().cloned(), task.has_cache());
        let slot = if let Allocation::Bulk(_, slot) = allocation { slot } else { id.index };
        step.route = StepRoute { slot, executors: executors.iter().map(|it| it.id).collect(), kind, is_source_alone };
        step.health = task.health;

        let (started, input) = (Instant::now(), taken.input);
        let born =
            input.iter().map(|item| item.batch.born).min().filter(|_| !context.plan.is_source()).unwrap_or(started);
        let mut extent = if kind == WorkKind::Other { Extent::default() } else { Extent::of(input.iter()) };
        extent.is_portion = taken.elements == most_elements && flow.partition(id).queue().has_input();
        let is_here = !executors.iter().any(|it| it.is_function);
        let latency = self.priorities.expected_latency(flow, id, born, taken.elements).filter(|_| is_here);
        let local = context.plan.stage().map(|stage| context.local_executor(stage.function.environment, slot));
        let is_cold = is_here && local.is_some_and(|executor| !executor.is_warm());
        let open = OpenStep {
            partition: id,
            allocation,
            booking,
            hold: taken.hold,
            elements: taken.elements,
            given: 0,
            bytes: input.iter().map(|item| item.batch.bytes()).sum(),
            born,
            started,
            is_cold,
            input: if self.keeps_input && !has_cache { input.clone() } else { Vec::new() },
            keys,
            extent,
            share: Arc::default(),
            share_at: started + SHARE_AFTER,
            progress: step.sharing.progress.clone(),
        };
        self.slots.occupy(allocation);
        self.steps
            .start(open, Work { task: context, step, input, state, operator: taken.operator, passes_on, latency });
    }

    /// Where an executor is left idle, asks a bounded bundle that has run for a while to give up half of its work.
    /// One whose function is leaving gives up all of it.
    fn share_work(&mut self, flow: &Dataflow, now: Instant, is_leaving: bool) -> Option<Instant> {
        let can_share = |open: &&mut OpenStep| {
            let task = flow.task(open.partition.task);
            let Some(stage) = task.plan().stage().filter(|_| is_divisible(flow, open) && open.share_at <= now) else {
                return false;
            };
            let environment = stage.function.environment;
            let is_wanted_elsewhere = || task.layout.may_lend() && self.lending.idle_in(environment).next().is_some();
            let has_idle_function = || self.offload.as_ref().is_some_and(|it| it.idle_function(task).is_some());
            let is_wanted = || {
                task.backlog().0 == 0
                    && (self.slots.any(environment).is_some() || is_wanted_elsewhere() || has_idle_function())
            };
            is_leaving || open.booking.as_ref().is_some_and(|booking| !booking.is_usable()) || is_wanted()
        };
        if let Some(open) = self.steps.running_mut().filter(can_share).min_by_key(|open| open.share_at) {
            open.share.notify_one();
            open.share_at = now + ((now - open.started) / 4).clamp(SHARE_AFTER, SHARE_AT_LEAST_EVERY);
        }
        self.steps.running().any(|open| is_divisible(flow, open)).then(|| now + LOOK_EVERY)
    }

    /// Queues what a bounded bundle has split off.
    pub fn on_split(&mut self, flow: &mut Dataflow, id: StepId, SplitOff { given, kept }: SplitOff) {
        let Some(open) = self.steps.get_mut(id) else { return };
        for item in given {
            open.given += item.batch.rows();
            flow.partition_mut(open.partition).queue_mut().push(item);
        }
        if self.keeps_input {
            open.input = kept;
        }
    }

    /// Frees the slot of a step, and learns from it. Returns the steps that can now commit, in their order.
    pub fn on_finished(
        &mut self,
        flow: &mut Dataflow,
        id: StepId,
        mut finished: Finished,
    ) -> Vec<(OpenStep, Finished)> {
        let Some(mut open) = self.steps.close(id) else { return Vec::new() };
        self.slots.vacate(open.allocation);
        open.booking = None;
        self.learn(flow, &open, &mut finished);
        let routed = self.offload.as_mut().and_then(|offload| offload.on_finished(flow, &open, &finished.step));
        let rest = routed.unwrap_or_else(|| pace(flow, &open, &finished.step));
        flow.partition_mut(open.partition).rests_until = open.started + rest;
        if flow.task(open.partition.task).overlaps() {
            self.steps.in_order(id, open, finished)
        } else {
            vec![(open, finished)]
        }
    }

    fn learn(&mut self, flow: &mut Dataflow, open: &OpenStep, Finished { step, output, .. }: &mut Finished) {
        let (task, took) = (flow.task_mut(open.partition.task), open.started.elapsed());
        let unread: usize = step.unread.iter().map(|item| item.batch.rows()).sum();
        let kept = open.elements.saturating_sub(unread + open.given) as u64;
        let elements = if task.plan().is_splittable() { step.read } else { kept };
        task.activity.on_finish(elements, took);
        task.activity.was_last_step_cold = open.is_cold;
        task.activity.on_volume(open.elements, open.bytes, &output.produced);
        if task.router.is_none() || task.plan().bounded || step.busy.total() == 0.0 {
            task.activity.observe_cost(open.elements, took);
        }
        let has_more = step.read > 0 && step.deferred.iter().any(|(_, delay)| delay.is_zero());
        let takes_turns = has_more && catching_up::is_shown_by(task, step, &mut self.cores);
        let source = &mut task.partition_mut(open.partition.index).source;
        (source.has_more, source.takes_turns) = (has_more, takes_turns);
        if task.plan().is_source() && task.context.job.is_live {
            let wait = observe_source(task, open, step, has_more);
            if !open.is_cold {
                self.priorities.waits.add(wait + took.as_secs_f64(), step.read as f64);
            }
        }

        // The start of an SDK says nothing of the job's latency.
        let born = if open.is_cold { Instant::now() } else { open.born };
        for produced in &mut output.produced {
            produced.batch.born = born;
        }
        if output.produced.is_empty() && !task.plan().bounded {
            let elements = if task.plan().is_source() { step.read as f64 } else { open.elements as f64 };
            self.priorities.latencies.add(born.elapsed().as_secs_f64(), elements);
        }
        let tail = task.layout.tail.filter(|_| !step.route.is_source_alone);
        if elements > 0 && task.health != Health::Working {
            task.health = Health::Working;
            flow.announce(open.partition.task);
        } else if task.plan().is_splittable() {
            task.health = task.health.max(Health::Polled);
        }
        // The step has done the work of that task too.
        if let Some(tail) = tail {
            let activity = &mut flow.task_mut(tail).activity;
            activity.elements += elements;
            // Once the source is cut off, its whole backlog arrives there. With no cost known, one bundle would take it all.
            if has_more && !open.is_cold {
                activity.observe_cost(elements as usize, took);
            }
        }
    }
}

/// Learns from a bundle of a source. Returns the seconds for which its last element had waited to be read.
fn observe_source(task: &mut Task, open: &OpenStep, step: &Step, has_more: bool) -> f64 {
    let finished = Instant::now();
    for (_, delay) in &step.deferred {
        task.activity.on_pause(*delay, finished);
    }
    let going_on = step.deferred.iter().filter(|(_, delay)| delay.is_zero() || !has_more);
    let read = Read {
        started: open.started,
        finished,
        clock: wall_clock() - (finished - open.started).as_millis() as Millis,
        watermark: going_on.map(|(item, _)| item.stamp).min().unwrap_or(time::MAX),
        has_more,
        is_exact: task.context.is_native,
    };
    task.on_read(open.partition.index, read)
}

/// The most restrictions for a bundle of a bounded native source. Such a bundle may fill its output before it is old
/// enough to be split, so it leaves the other slots their share from the start.
fn share_of_restrictions(flow: &Dataflow, id: PartitionId) -> usize {
    let task = flow.task(id.task);
    if task.layout.routing == Routing::Pool && task.plan().is_splittable() && task.context.is_native {
        task.backlog().0.div_ceil(flow.job.settings.slots).max(1)
    } else {
        usize::MAX
    }
}

/// Whether it is a bundle of a bounded stage that keeps no state.
fn is_divisible(flow: &Dataflow, open: &OpenStep) -> bool {
    flow.task(open.partition.task).layout.routing == Routing::Pool
}

/// The time from the start of a step that has finished to the start of the next of its partition.
fn pace(flow: &mut Dataflow, open: &OpenStep, step: &Step) -> Duration {
    let task = flow.task(open.partition.task);
    let (context, took) = (task.context.clone(), open.started.elapsed());
    if context.plan.is_source() && (context.job.is_live || step.read == 0) {
        let partitions = task.partitions().iter().filter(|it| it.restrictions() > 0).count() as u32;
        let partition = flow.partition_mut(open.partition);
        // A native source asks for a pause whenever it has caught up. An SDK's need not.
        let has_more = (context.is_native && partition.source.has_more)
            || !step.unread.is_empty()
            || partition.queue().has_input();
        // An SDK's poll costs milliseconds, so it also has some of the time that the stages behind it leave.
        let for_sdk = context.job.stage_budget.min(context.job.settings.latency_target / 2) + context.job.tick / 2;
        let longest_rest = if context.is_native { context.job.tick } else { for_sdk };
        let bundle = PacedBundle { took, partitions, longest_rest };
        partition.pacer.after_source(bundle, step.read, has_more && step.read > 0, Instant::now())
    } else if context.job.is_live && !context.plan.bounded && context.plan.stage().is_some() && !context.is_native {
        let bundle = PacedBundle { took, partitions: task.own_partitions() as u32, longest_rest: context.job.tick / 2 };
        flow.partition_mut(open.partition).pacer.after_stage(bundle)
    } else {
        Duration::ZERO
    }
}
