//! Builds the scheduler's tasks and channels from a plan.

use std::sync::Arc;
use std::time::Duration;

use sponge_coders::{BatchBuilder, ElementCodec, Header, Pane, Row, Shape, Window, time};
use sponge_plan::{Operator, Plan, StageKind, TaskId};
use sponge_windows::Clocks;
use tokio::sync::mpsc;

use super::durable::{Durability, Durable};
use super::elastic::{Elastic, Router};
use super::lane::Lane;
use super::script::Script;
use super::seats::Seats;
use super::task::{Routing, Task, layout};
use super::{Channel, Scheduler};
use crate::context::{JobContext, OutputContext, TaskContext};
use crate::metrics::Progress;
use crate::sites::Site;
use crate::state::SideInput;
use crate::step::Item;
use crate::{Job, operators};

/// Shorter bundles would be mostly overhead.
const MIN_STAGE_BUDGET: Duration = Duration::from_millis(20);

impl Scheduler {
    pub fn new(plan: Plan, job: Job, durability: Option<Durability>) -> Self {
        let durable = durability.map(|setting| Durable::new(setting, plan.task_names()));
        let (script, slots) = (Script::new(&plan.tasks), job.settings.slots);
        let layouts: Vec<_> = plan.tasks.iter().map(|task| layout(task, slots, script.is_playing())).collect();
        let mut channels: Vec<_> =
            plan.channels.iter().map(|_| Channel { writers: vec![], readers: vec![], watermark: time::MIN }).collect();
        for (id, task) in plan.tasks.iter().enumerate() {
            task.outputs.iter().for_each(|&output| channels[output].writers.push(id));
            let parts = if layouts[id].0 == Routing::Key { layouts[id].1 } else { 1 };
            task.input.iter().for_each(|&input| channels[input].readers.push((id, parts)));
        }

        let nothing = ElementCodec::global(Header::Full, Shape::Prefixed);
        let input_codec =
            |task: &sponge_plan::Task| task.input.map_or(&nothing, |input| &plan.channels[input].codec).clone();
        let views = plan.tasks.iter().enumerate().filter_map(|(id, task)| {
            let Operator::View(view) = &task.operator else { return None };
            Some((id, Arc::new(SideInput::new(view.strategy.clone(), input_codec(task).window, task.bounded))))
        });
        let seats = Seats::new(job.executors.clone(), slots);
        let tails: Vec<_> = plan.tasks.iter().map(|task| tail(task, &channels)).collect();
        let stage_budget = (job.settings.latency_target / streaming_depth(&plan, &tails)).max(MIN_STAGE_BUDGET);
        let elastic = job.functions.clone().map(|functions| Elastic::new(functions, plan.environments.len()));
        let sites = job.executors.iter().enumerate().map(|(environment, executors)| {
            executors.iter().map(|executor| Site::new(environment, executor.clone(), false)).collect()
        });
        let shared = Arc::new(JobContext {
            sites: sites.collect(),
            beat: elastic.as_ref().map(|_| (job.settings.latency_target / 4).clamp(MIN_STAGE_BUDGET, stage_budget)),
            job,
            pages: Arc::default(),
            views: views.collect(),
            stage_budget,
            lockstep: script.is_playing(),
        });

        let output = |&channel: &usize| {
            let mut partitionings: Vec<_> = channels[channel].readers.iter().map(|(_, parts)| *parts).collect();
            partitionings.sort_unstable();
            partitionings.dedup();
            OutputContext { codec: plan.channels[channel].codec.clone(), partitionings }
        };
        let mut tasks = Vec::new();
        for (id, (task, (routing, lanes))) in plan.tasks.into_iter().zip(layouts).enumerate() {
            let (input, outputs) = (input_codec(&task), task.outputs.iter().map(output).collect());
            let environment = task.functions().first().map(|function| function.environment);
            let router = task.route.zip(environment).filter(|_| elastic.is_some());
            let context = Arc::new(TaskContext {
                shared: shared.clone(),
                name: task.name,
                bounded: task.bounded,
                input,
                outputs,
                trouble: Default::default(),
            });
            let mut lanes: Vec<_> =
                (0..lanes).map(|_| Lane::new(operators::for_lane(id, &task.operator, &context))).collect();
            if let Operator::Impulse = task.operator {
                let mut impulse = BatchBuilder::default();
                impulse.push(Row {
                    key: &[],
                    value: &[0],
                    timestamp: time::MIN,
                    windows: Window::GLOBAL_LIST,
                    pane: Pane::NO_FIRING,
                });
                impulse.finish().into_iter().for_each(|batch| lanes[0].push(Item { batch, stamp: time::MIN }));
            }
            tasks.push(Task {
                context,
                operator: task.operator,
                input: task.input,
                outputs: task.outputs,
                routing,
                stable_input: task.stable_input && durable.is_some(),
                own_lanes: lanes.len(),
                lanes,
                router: router.map(|(route, environment)| Router::new(route, environment)),
                tail: tails[id],
                turn: 0,
                watermark: time::MIN,
                active: false,
                in_flight: false,
                clocks: Clocks { watermark: time::MIN, processing: 0, synchronized: 0 },
                cost: 0.0,
            });
        }
        let progress = Progress { stages: tasks.iter().filter_map(Task::stage).count(), ..Progress::default() };
        let (steps, finalizing, open, early, rested_at) = Default::default();
        let unfinished = (0..tasks.len()).collect();
        Self {
            shared,
            tasks,
            unfinished,
            channels,
            seats,
            script,
            steps,
            finalizing,
            open,
            early,
            elastic,
            durable,
            rested_at,
            spare: mpsc::unbounded_channel(),
            progress,
        }
    }
}

/// The task behind the cut of a source.
fn tail(task: &sponge_plan::Task, channels: &[Channel]) -> Option<TaskId> {
    let Operator::Stage(stage) = &task.operator else { return None };
    let StageKind::Splittable(source) = &stage.kind else { return None };
    channels[task.outputs[source.cut.as_ref()?.output]].readers.first().map(|(reader, _)| *reader)
}

/// The most unbounded stages that an element passes through while no source is cut.
fn streaming_depth(plan: &Plan, tails: &[Option<TaskId>]) -> u32 {
    let tails: std::collections::HashSet<_> = tails.iter().flatten().collect();
    let mut depths = vec![0; plan.channels.len()];
    let depth_after = |task: &sponge_plan::Task| {
        let depth = task.input.map_or(0, |input| depths[input])
            + u32::from(!task.bounded && matches!(task.operator, Operator::Stage(_)));
        task.outputs.iter().for_each(|&output| depths[output] = depth.max(depths[output]));
        depth
    };
    plan.tasks
        .iter()
        .enumerate()
        .filter(|(id, _)| !tails.contains(id))
        .map(|(_, task)| task)
        .map(depth_after)
        .fold(1, u32::max)
}
