//! Finds the tasks of each `WriteFiles`, and makes those of a batch wait for the rest of the job.
//!
//! A batch replaces what its prefix holds. So its files are drafted only once all other work has succeeded, which
//! includes any reading of that prefix, and no sink commits before every sink has its drafts.

use std::collections::{HashMap, HashSet};

use sponge_plan::{FileSink, FileStep, Operator, Plan, TaskId};

use crate::graph::{Op, Vertex};

/// `tasks` has the task of each vertex.
pub(super) fn arrange(plan: &mut Plan, vertices: &[Vertex], tasks: &[TaskId]) {
    let by_id: HashMap<_, _> = vertices.iter().map(|vertex| vertex.id.as_str()).zip(tasks.iter().copied()).collect();
    let sink = |vertex: &Vertex| {
        let Op::Stage(_, members) = &vertex.op else { return None };
        FileStep::of(&members[0].call()?.spec).filter(|step| step.is_of_sink("Prepare"))?;
        let namespace = vertex.id.strip_suffix("Prepare")?;
        let task = |step: &str| by_id.get(format!("{namespace}{step}").as_str()).copied();
        Some(FileSink {
            group: task("Group")?,
            start: task("Impulse")?,
            prepare: task("Prepare")?,
            publish: task("Publish")?,
        })
    };
    plan.file_sinks = vertices.iter().filter_map(sink).collect();

    let batches = Vec::from_iter(plan.file_sinks.iter().filter(|sink| plan.tasks[sink.group].bounded).cloned());
    put_last(plan, &batches.iter().map(|sink| sink.group).collect());
    put_last(plan, &batches.iter().map(|sink| sink.prepare).collect());
}

/// Has each of `last` wait for all tasks that can finish without any of them.
fn put_last(plan: &mut Plan, last: &HashSet<TaskId>) {
    if last.is_empty() {
        return;
    }
    // Whether a task, or the writers of a channel, may not finish before `last`.
    let (mut late_tasks, mut late_channels) = (Vec::<bool>::new(), vec![false; plan.channels.len()]);
    for (id, task) in plan.tasks.iter().enumerate() {
        let has_late_side = match &task.operator {
            Operator::Gate(gate) => gate.sides.iter().any(|side| late_tasks[side.view]),
            _ => false,
        };
        let has_late_input = task.input.is_some_and(|input| late_channels[input]);
        let is_late = last.contains(&id) || !task.bounded || has_late_side || has_late_input;
        task.outputs.iter().for_each(|&output| late_channels[output] |= is_late);
        late_tasks.push(is_late);
    }
    let others = Vec::from_iter((0..plan.tasks.len()).filter(|&id| !late_tasks[id]));
    for &id in last {
        plan.tasks[id].after.clone_from(&others);
    }
}
