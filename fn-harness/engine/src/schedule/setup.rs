//! Builds the scheduler's tasks and channels from a plan.

use std::sync::Arc;
use std::time::Duration;

use sponge_coders::{BatchBuilder, ElementCodec, Header, Pane, Row, Shape, Window, time};
use sponge_plan::{Operator, Plan};
use sponge_windows::Clocks;
use tokio::sync::mpsc;

use super::lane::Lane;
use super::script::Script;
use super::seats::Seats;
use super::task::{Routing, Task, layout};
use super::{Channel, Scheduler};
use crate::context::{JobContext, OutputContext, TaskContext};
use crate::metrics::Progress;
use crate::state::SideInput;
use crate::step::Item;
use crate::{Job, operators};

/// Shorter bundles would be mostly overhead.
const MIN_STAGE_BUDGET: Duration = Duration::from_millis(20);

impl Scheduler {
    pub fn new(plan: Plan, job: Job) -> Self {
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
        let stage_budget = (job.settings.latency_target / streaming_depth(&plan)).max(MIN_STAGE_BUDGET);
        let shared = Arc::new(JobContext {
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
            let context = Arc::new(TaskContext {
                shared: shared.clone(),
                name: task.name,
                bounded: task.bounded,
                input,
                outputs,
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
                lanes,
                turn: 0,
                watermark: time::MIN,
                active: false,
                in_flight: false,
                clocks: Clocks { watermark: time::MIN, processing: 0, synchronized: 0 },
                cost: 0.0,
            });
        }
        let progress = Progress { stages: tasks.iter().filter_map(Task::stage).count(), ..Progress::default() };
        let (steps, finalizing, open) = Default::default();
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
            spare: mpsc::unbounded_channel(),
            progress,
        }
    }
}

/// The most unbounded stages that an element passes through.
fn streaming_depth(plan: &Plan) -> u32 {
    let mut depths = vec![0; plan.channels.len()];
    let depth_after = |task: &sponge_plan::Task| {
        let depth = task.input.map_or(0, |input| depths[input])
            + u32::from(!task.bounded && matches!(task.operator, Operator::Stage(_)));
        task.outputs.iter().for_each(|&output| depths[output] = depth.max(depths[output]));
        depth
    };
    plan.tasks.iter().map(depth_after).fold(1, u32::max)
}
