//! How the input of each task finds its partition. This follows from the plan alone, so all workers agree on it.

use std::collections::BTreeSet;

use sponge_plan::{Operator, Placement, Plan, TaskId};

/// One partition of this worker.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PartitionId {
    pub task: TaskId,
    pub index: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Routing {
    /// By the partition that has produced it, on the same worker. That keeps its order.
    Follow,
    /// By its key group.
    Key,
    /// Evenly, over all slots of the job.
    Spread,
    /// To the one partition of the same worker. Any number of bundles may be taken from that at once, and idle
    /// workers may borrow from it.
    Pool,
    /// To the one partition of every worker.
    Broadcast,
}

/// The tasks of one scheme divide their keys alike, so their input is divided once for all of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct KeyScheme {
    pub is_pinned: bool,
    /// A bounded group fires a partition at a time. With many, it needs only a small part of its input twice.
    pub is_fine: bool,
    /// Whether their input is packs, which are divided row by row.
    pub is_columnar: bool,
}

impl KeyScheme {
    pub const COUNT: usize = 8;

    pub fn index(self) -> usize {
        4 * usize::from(self.is_columnar) + 2 * usize::from(self.is_pinned) + usize::from(self.is_fine)
    }

    pub fn at(index: usize) -> Self {
        Self { is_columnar: index & 4 != 0, is_pinned: index & 2 != 0, is_fine: index & 1 != 0 }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct TaskLayout {
    pub routing: Routing,
    /// Whether it runs on the service's own worker alone.
    pub is_pinned: bool,
    is_fine: bool,
    is_columnar: bool,
    /// Whether its input must stay on the worker whose gate has let it through.
    pub stays_local: bool,
    /// For each output, the tasks that read it.
    pub readers: Vec<Vec<TaskId>>,
    /// The tasks that write its input.
    pub writers: Vec<TaskId>,
    /// For a task with triggers, those before it, back to the last groups.
    pub upstream: BTreeSet<TaskId>,
    /// For a source, the task behind its split.
    pub tail: Option<TaskId>,
    /// For a view, the gates and stages that read it.
    pub side_readers: Vec<TaskId>,
}

impl TaskLayout {
    /// One for each task of `plan`.
    pub fn all_of(plan: &Plan) -> Vec<Self> {
        let mut readers = vec![Vec::new(); plan.channels.len()];
        let mut writers = readers.clone();
        for (id, task) in plan.tasks.iter().enumerate() {
            if let Some(input) = task.input {
                readers[input].push(id);
            }
            for &output in &task.outputs {
                writers[output].push(id);
            }
        }
        let lockstep = plan.has_test_stream();
        let layout = |(id, task): (TaskId, &sponge_plan::Task)| Self {
            routing: routing_of(task, lockstep),
            is_pinned: task.placement == Placement::Service || task.input.is_none(),
            is_fine: task.bounded && matches!(&task.operator, Operator::Group(group) if group.merge_windows.is_none()),
            is_columnar: matches!(task.operator, Operator::Native(_)),
            stays_local: task.stage().is_some() && has_early_view(plan, task),
            readers: task.outputs.iter().map(|&output| readers[output].clone()).collect(),
            writers: task.input.map_or(Vec::new(), |input| writers[input].clone()),
            upstream: BTreeSet::new(),
            tail: plan.tail_of(id),
            side_readers: Vec::new(),
        };
        let mut all = Vec::from_iter(plan.tasks.iter().enumerate().map(layout));
        for (id, task) in plan.tasks.iter().enumerate() {
            for view in task.views() {
                all[view].side_readers.push(id);
            }
            if !task.bounded && (task.grouping().is_some() || matches!(task.operator, Operator::View(_))) {
                all[id].upstream = upstream_of(plan, &all, id);
            }
            match task.operator {
                Operator::View(_) => all[id].is_pinned = false,
                Operator::Gate(_)
                    if !lockstep && (has_early_view(plan, task) || feeds_keyed_stream(task, &all[id], &all)) =>
                {
                    keep_with_its_stage(&mut all, id)
                }
                _ => {}
            }
        }
        for view in (0..all.len()).filter(|&view| plan.group_before(view).is_some()) {
            keep_panes_behind_their_keys(plan, &mut all, view);
        }
        all
    }

    pub fn key_scheme(&self) -> Option<KeyScheme> {
        (self.routing == Routing::Key).then_some(KeyScheme {
            is_pinned: self.is_pinned,
            is_fine: self.is_fine,
            is_columnar: self.is_columnar,
        })
    }

    /// Whether idle workers may borrow its input.
    pub fn may_lend(&self) -> bool {
        self.routing == Routing::Pool && !self.is_pinned && !self.stays_local
    }
}

fn routing_of(task: &sponge_plan::Task, lockstep: bool) -> Routing {
    match &task.operator {
        Operator::Group(_) | Operator::Native(_) => Routing::Key,
        Operator::View(_) => Routing::Broadcast,
        Operator::Stage(_) if task.is_stateful() => Routing::Key,
        Operator::Stage(_) if task.bounded => Routing::Pool,
        Operator::Stage(_) if task.is_splittable() => Routing::Spread,
        Operator::Shuffle { .. } if task.bounded || lockstep => Routing::Follow,
        Operator::Shuffle { by_key: true } => Routing::Key,
        Operator::Shuffle { by_key: false } => Routing::Spread,
        _ => Routing::Follow,
    }
}

/// Whether it reads a side input that is ready with its first pane. That may have reached one worker and not another.
fn has_early_view(plan: &Plan, task: &sponge_plan::Task) -> bool {
    let is_early = |view: &sponge_plan::Task| matches!(&view.operator, Operator::View(it) if !view.bounded && it.strategy.trigger.fires_early());
    task.views().into_iter().any(|view| is_early(&plan.tasks[view]))
}

/// What such a gate has parked must move with its key, or later elements of the key would overtake it.
fn feeds_keyed_stream(task: &sponge_plan::Task, layout: &TaskLayout, all: &[TaskLayout]) -> bool {
    !task.bounded && layout.readers.iter().flatten().any(|&reader| all[reader].routing == Routing::Key)
}

fn upstream_of(plan: &Plan, all: &[TaskLayout], task: TaskId) -> BTreeSet<TaskId> {
    let (mut found, mut next) = (BTreeSet::new(), all[task].writers.clone());
    while let Some(writer) = next.pop() {
        if found.insert(writer) && plan.tasks[writer].grouping().is_none() {
            next.extend(&all[writer].writers);
        }
    }
    found
}

/// Has an element move to its worker before the gate, so that its stage reads the copy that the gate has seen.
fn keep_with_its_stage(all: &mut [TaskLayout], gate: TaskId) {
    let Some(&stage) = all[gate].readers.iter().flatten().next() else { return };
    all[gate].is_pinned = all[stage].is_pinned;
    if matches!(all[stage].routing, Routing::Key | Routing::Spread) {
        all[gate].routing = all[stage].routing;
    }
}

/// A view must hear of the keys of a group before it gets their panes. Both travel on one link, unless a task between
/// the two moves the panes to a third worker. Then all of these run on one.
fn keep_panes_behind_their_keys(plan: &Plan, all: &mut [TaskLayout], view: TaskId) {
    let chain = all[view].upstream.clone();
    let mut between = chain.iter().filter(|&&task| plan.tasks[task].grouping().is_none());
    if between.any(|&task| all[task].routing != Routing::Follow || all[task].is_pinned) {
        for task in chain {
            all[task].is_pinned = true;
        }
    }
}
