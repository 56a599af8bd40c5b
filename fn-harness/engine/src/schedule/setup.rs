//! Builds the scheduler's tasks and channels from a plan.

use std::sync::Arc;

use sponge_coders::{BatchBuilder, KEY_GROUPS, Pane, Row, Window, key_group, time};
use sponge_plan::{Operator, Plan, TaskId};
use sponge_windows::Clocks;
use tokio::sync::mpsc;

use super::columns::Columns;
use super::durable::Durable;
use super::elastic::{Elastic, Router};
use super::lane::Lane;
use super::priority::Priorities;
use super::script::Script;
use super::seats::Seats;
use super::task::Task;
use super::{Channel, Scheduler};
use crate::Job;
use crate::keeper::Keeper;
use crate::layout::{Layout, Shape};
use crate::metrics::Progress;
use crate::step::Item;

/// As Beam encodes a byte string of length 0.
const EMPTY_BYTES: &[u8] = &[0];

impl Scheduler {
    pub fn new(plan: &Plan, job: Arc<Job>, durable: Option<Durable>, elastic: Option<Elastic>) -> Self {
        let shape = Shape::of(&job);
        let Layout { shared, tasks: contexts, lanes, readers, tails } = Layout::new(plan, job, shape);
        let mut channels: Vec<_> =
            readers.into_iter().map(|readers| Channel { writers: vec![], readers, watermark: time::MIN }).collect();
        let mut tasks = Vec::new();
        for (id, ((task, context), (routing, lanes))) in plan.tasks.iter().zip(contexts).zip(lanes).enumerate() {
            task.outputs.iter().for_each(|&output| channels[output].writers.push(id));
            let environment = task.functions().first().map(|function| function.environment);
            let router = task.route.zip(environment).filter(|_| elastic.is_some());
            let mut lanes: Vec<_> = (0..lanes).map(|lane| Lane::new(Keeper::new(&context, lane, None))).collect();
            if let Operator::Impulse = task.operator {
                impulse(&[]).into_iter().for_each(|item| lanes[0].push(item.queued(context.space())));
            } else if task.seeded {
                let lane = key_group(EMPTY_BYTES) * lanes.len() / KEY_GROUPS;
                impulse(EMPTY_BYTES).into_iter().for_each(|item| lanes[lane].push(item.queued(context.space())));
            }
            tasks.push(Task {
                context,
                operator: task.operator.clone(),
                input: task.input,
                outputs: task.outputs.clone(),
                placement: task.placement,
                after: task.after.clone(),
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
                meter: Default::default(),
                flow: Default::default(),
                is_hurried: false,
                side_readers: Vec::new(),
                tally: Default::default(),
                health: Default::default(),
            });
        }
        for (id, task) in plan.tasks.iter().enumerate() {
            views_of(&task.operator).into_iter().for_each(|view| tasks[view].side_readers.push(id));
        }
        let (steps, serial, finalizing, open, early, rested_at, moving, moving_to, is_placed) = Default::default();
        let mut scheduler = Self {
            progress: Progress { stages: tasks.iter().filter_map(Task::stage).count(), ..Progress::default() },
            unfinished: (0..tasks.len()).collect(),
            priorities: Priorities::new(&tasks, &shared.job.settings),
            seats: Seats::new(&shared),
            columns: Columns::new(shape.lanes()),
            script: Script::new(&plan.tasks),
            spare: mpsc::unbounded_channel(),
            file_sinks: plan.file_sinks.clone(),
            shared,
            shape,
            tasks,
            channels,
            steps,
            serial,
            finalizing,
            open,
            early,
            moving,
            moving_to,
            is_placed,
            elastic,
            durable,
            rested_at,
            told_at: None,
        };
        scheduler.place();
        scheduler
    }
}

fn impulse(key: &[u8]) -> Option<Item> {
    let mut impulse = BatchBuilder::default();
    let (timestamp, windows) = (time::MIN, Window::GLOBAL_LIST);
    impulse.push(Row { key, value: EMPTY_BYTES, timestamp, windows, pane: Pane::NO_FIRING });
    impulse.finish().map(|batch| Item { batch, stamp: time::MIN })
}

fn views_of(operator: &Operator) -> Vec<TaskId> {
    match operator {
        Operator::Gate(gate) => gate.sides.iter().map(|side| side.view).collect(),
        Operator::Stage(stage) => stage.sides.iter().map(|side| side.view).collect(),
        _ => Vec::new(),
    }
}
