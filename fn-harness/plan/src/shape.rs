//! Questions about how the tasks of a plan are connected.

use std::collections::BTreeSet;
use std::sync::Arc;

use sponge_windows::Strategy;

use crate::{NativeKind, Operator, Plan, Stage, StageKind, Task, TaskId};

impl Task {
    /// Its stage, if it runs SDK code.
    pub fn stage(&self) -> Option<&Arc<Stage>> {
        if let Operator::Stage(stage) = &self.operator { Some(stage) } else { None }
    }

    /// Whether it begins with a stateful DoFn.
    pub fn is_stateful(&self) -> bool {
        self.stage().is_some_and(|stage| matches!(stage.kind, StageKind::Stateful(_)))
    }

    /// Whether its elements are restrictions.
    pub fn is_splittable(&self) -> bool {
        self.stage().is_some_and(|stage| matches!(stage.kind, StageKind::Splittable(_)))
    }

    /// Whether it reads without end. Such bundles spend much of their time waiting.
    pub fn is_source(&self) -> bool {
        !self.bounded && self.is_splittable()
    }

    /// Whether its partitions keep anything between steps.
    pub fn keeps_state(&self) -> bool {
        self.is_stateful()
            || matches!(self.operator, Operator::Group(_) | Operator::View(_) | Operator::Gate(_) | Operator::Native(_))
    }

    /// When its panes fire, if it groups elements or rows.
    pub fn grouping(&self) -> Option<&Strategy> {
        match &self.operator {
            Operator::Group(group) => Some(&group.strategy),
            Operator::Native(native) if native.kind == NativeKind::Grouping => Some(&native.strategy),
            _ => None,
        }
    }

    /// The views that it waits for or reads.
    pub fn views(&self) -> Vec<TaskId> {
        match &self.operator {
            Operator::Gate(gate) => gate.sides.iter().map(|side| side.view).collect(),
            Operator::Stage(stage) => stage.sides.iter().map(|side| side.view).collect(),
            _ => Vec::new(),
        }
    }
}

impl Plan {
    /// Whether any of its input has no end.
    pub fn is_stream(&self) -> bool {
        self.tasks.iter().any(|task| !task.bounded)
    }

    /// Whether a `TestStream` drives it.
    pub fn has_test_stream(&self) -> bool {
        self.tasks.iter().any(|task| matches!(task.operator, Operator::TestStream(_)))
    }

    /// Whether `task` is a stage of native transforms.
    pub fn is_native_stage(&self, task: &Task) -> bool {
        task.stage().is_some_and(|stage| self.environments[stage.function.environment].is_native())
    }

    /// If task `source` can run apart from the rest of its stage, the task that does that rest.
    pub fn tail_of(&self, source: TaskId) -> Option<TaskId> {
        let StageKind::Splittable(splittable) = &self.tasks[source].stage()?.kind else { return None };
        let channel = self.tasks[source].outputs[splittable.split.as_ref()?.output];
        self.tasks.iter().position(|task| task.input == Some(channel))
    }

    /// The most unbounded stages that an element passes through while no source is split from its stage; at least 1.
    pub fn streaming_depth(&self) -> u32 {
        let tails = BTreeSet::from_iter((0..self.tasks.len()).filter_map(|source| self.tail_of(source)));
        let (mut depths, mut deepest) = (vec![0; self.channels.len()], 1);
        for (_, task) in self.tasks.iter().enumerate().filter(|(id, _)| !tails.contains(id)) {
            let depth =
                task.input.map_or(0, |input| depths[input]) + u32::from(!task.bounded && task.stage().is_some());
            for &output in &task.outputs {
                depths[output] = depth.max(depths[output]);
            }
            deepest = deepest.max(depth);
        }
        deepest
    }

    /// If task `view` is a triggered side input of a stream, and all of its panes come from one group that has the same
    /// kind of windows: that group.
    pub fn group_before(&self, view: TaskId) -> Option<TaskId> {
        let task = &self.tasks[view];
        let is_triggered = matches!(&task.operator, Operator::View(view) if view.fires_often());
        let input = task.input.filter(|_| is_triggered && !task.bounded)?;
        let (mut channels, mut groups) = (BTreeSet::from([input]), Vec::new());
        for (id, earlier) in self.tasks[..view].iter().enumerate().rev() {
            if !earlier.outputs.iter().any(|output| channels.contains(output)) {
                continue;
            }
            match earlier.grouping() {
                Some(_) => groups.push(id),
                None => channels.extend(earlier.input),
            }
        }
        let [group] = groups[..] else { return None };
        let windows_of = |channel: usize| self.channels[channel].codec.window;
        (windows_of(*self.tasks[group].outputs.first()?) == windows_of(input)).then_some(group)
    }
}
