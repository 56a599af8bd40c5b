//! How a plan is divided into lanes. The coordinator and its workers each work this out, with the same result.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sponge_coders::{ElementCodec, Header, KEY_GROUPS};
use sponge_plan::{ChannelId, Operator, Plan, Stage, StageKind, Task, TaskId};

use crate::Job;
use crate::context::{JobContext, OutputContext, TaskContext};
use crate::operators::dropped::Elements;
use crate::operators::polling::Polling;
use crate::sites::Site;
use crate::state::SideInput;

/// A bounded group fires a lane at a time, so it needs only a small part of its input twice.
const LANES_OF_BOUNDED_GROUP: usize = 32;
/// Shorter bundles would be mostly overhead.
const MIN_STAGE_BUDGET: Duration = Duration::from_millis(20);

/// A task, and the number of one of its lanes.
pub(crate) type LaneId = (TaskId, usize);

/// How the input of a task finds its lane.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Routing {
    /// By the lane that produced it, which keeps its order.
    Follow,
    /// By its key group.
    Key,
    /// Evenly.
    Spread,
    /// There is one lane, and any number of bundles may be cut from it at once.
    Pool,
}

/// What a layout depends on, besides the plan.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Shape {
    /// The most slots that the job can use.
    width: usize,
    /// Those of the coordinator.
    own_slots: usize,
    is_elastic: bool,
}

impl Shape {
    pub fn of(job: &Job) -> Self {
        let own_slots = job.settings.slots;
        let width = job.workers.as_ref().map_or(0, |workers| workers.width).max(own_slots);
        Self { width, own_slots, is_elastic: job.functions.is_some() }
    }

    /// Those of most tasks. Two lanes for a slot keep it busy while one of them waits for a round trip.
    pub fn lanes(&self) -> usize {
        self.width.saturating_mul(2).min(KEY_GROUPS)
    }

    fn divide(&self, task: &Task, lockstep: bool) -> (Routing, usize) {
        let lanes = self.lanes();
        match &task.operator {
            Operator::Group(group) if task.bounded && group.merge_windows.is_none() => {
                (Routing::Key, lanes.max(LANES_OF_BOUNDED_GROUP))
            }
            Operator::Group(_) => (Routing::Key, lanes),
            Operator::Stage(stage) => match stage.kind {
                StageKind::Stateful(_) => (Routing::Key, lanes),
                _ if task.bounded => (Routing::Pool, 1),
                // Each lane costs a bundle in every beat.
                StageKind::Splittable(_) if task.route.is_some() => (Routing::Spread, self.own_slots),
                StageKind::Splittable(_) => (Routing::Spread, lanes),
                StageKind::Stateless => (Routing::Follow, if lockstep { 1 } else { lanes }),
            },
            Operator::Impulse | Operator::TestStream(_) | Operator::View(_) => (Routing::Follow, 1),
            _ if task.bounded || lockstep => (Routing::Follow, 1),
            Operator::Shuffle { by_key: true } => (Routing::Key, lanes),
            Operator::Shuffle { by_key: false } => (Routing::Spread, lanes),
            Operator::Forward | Operator::Gate(_) => (Routing::Follow, lanes),
        }
    }
}

pub(crate) struct Layout {
    pub shared: Arc<JobContext>,
    pub tasks: Vec<Arc<TaskContext>>,
    /// For each task, its routing and its number of lanes.
    pub lanes: Vec<(Routing, usize)>,
    /// For each channel, its readers and the number of parts by key that each wants.
    pub readers: Vec<Vec<(TaskId, usize)>>,
    /// For each source, the task behind its cut.
    pub tails: Vec<Option<TaskId>>,
}

impl Layout {
    pub fn new(plan: &Plan, job: Arc<Job>, shape: Shape) -> Self {
        let lockstep = plan.tasks.iter().any(|task| matches!(task.operator, Operator::TestStream(_)));
        let lanes: Vec<_> = plan.tasks.iter().map(|task| shape.divide(task, lockstep)).collect();
        let mut readers = vec![Vec::new(); plan.channels.len()];
        for (id, (task, &(routing, lanes))) in plan.tasks.iter().zip(&lanes).enumerate() {
            let parts = if routing == Routing::Key { lanes } else { 1 };
            task.input.iter().for_each(|&input| readers[input].push((id, parts)));
        }

        let nothing = ElementCodec::global(Header::Full, sponge_coders::Shape::Prefixed);
        let input_codec = |task: &Task| task.input.map_or(&nothing, |input| &plan.channels[input].codec).clone();
        let views = plan.tasks.iter().enumerate().filter_map(|(id, task)| {
            let Operator::View(view) = &task.operator else { return None };
            let side = SideInput::new(view.strategy.clone(), input_codec(task).window, task.bounded, job.space.clone());
            let side = side.behind_group(plan.group_before(id).is_some());
            Some((id, Arc::new(side.sorted(job.settings.determinism.is_some()))))
        });
        let tails: Vec<_> = plan.tasks.iter().map(|task| tail(task, &readers)).collect();
        let latency_target = job.settings.latency_target;
        let stage_budget = (latency_target / streaming_depth(plan, &tails)).max(MIN_STAGE_BUDGET);
        let sites = job.executors.iter().enumerate().map(|(environment, executors)| {
            executors.iter().map(|executor| Site::new(environment, executor.clone(), false)).collect()
        });
        let shared = Arc::new(JobContext {
            sites: sites.collect(),
            beat: shape.is_elastic.then(|| (latency_target / 4).clamp(MIN_STAGE_BUDGET, stage_budget)),
            pages: Arc::default(),
            views: views.collect(),
            stage_budget,
            lockstep,
            is_live: !lockstep && plan.is_stream(),
            job,
        });

        let output = |&channel: &ChannelId| {
            let mut partitionings: Vec<_> = readers[channel].iter().map(|(_, parts)| *parts).collect();
            partitionings.sort_unstable();
            partitionings.dedup();
            OutputContext { codec: plan.channels[channel].codec.clone(), partitionings }
        };
        let is_native = |stage: &Stage| plan.environments[stage.function.environment].is_native();
        let mut key_readers = HashMap::<_, Vec<_>>::new();
        for (view, group) in (0..plan.tasks.len()).filter_map(|view| Some((view, plan.group_before(view)?))) {
            key_readers.entry(group).or_default().push(view);
        }
        let context = |(id, task): (TaskId, &Task)| {
            Arc::new(TaskContext {
                shared: shared.clone(),
                id,
                name: task.name.clone(),
                operator: task.operator.clone(),
                bounded: task.bounded,
                stable_input: task.stable_input,
                input: input_codec(task),
                elements: Elements::of(task, plan),
                drop_warnings: Default::default(),
                outputs: task.outputs.iter().map(output).collect(),
                trouble: Default::default(),
                polling: Polling::new(matches!(&task.operator, Operator::Stage(stage) if is_native(stage))),
                key_readers: key_readers.remove(&id).unwrap_or_default(),
            })
        };
        Self { tasks: plan.tasks.iter().enumerate().map(context).collect(), shared, lanes, readers, tails }
    }
}

fn tail(task: &Task, readers: &[Vec<(TaskId, usize)>]) -> Option<TaskId> {
    let Operator::Stage(stage) = &task.operator else { return None };
    let StageKind::Splittable(source) = &stage.kind else { return None };
    readers[task.outputs[source.cut.as_ref()?.output]].first().map(|(reader, _)| *reader)
}

/// The most unbounded stages that an element passes through while no source is cut.
fn streaming_depth(plan: &Plan, tails: &[Option<TaskId>]) -> u32 {
    let tails: HashSet<_> = tails.iter().flatten().collect();
    let mut depths = vec![0; plan.channels.len()];
    let depth_after = |(_, task): (TaskId, &Task)| {
        let depth = task.input.map_or(0, |input| depths[input])
            + u32::from(!task.bounded && matches!(task.operator, Operator::Stage(_)));
        task.outputs.iter().for_each(|&output| depths[output] = depth.max(depths[output]));
        depth
    };
    plan.tasks.iter().enumerate().filter(|(id, _)| !tails.contains(id)).map(depth_after).fold(1, u32::max)
}
