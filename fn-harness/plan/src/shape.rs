//! Questions about how the tasks of a plan are connected.

use std::collections::BTreeSet;

use crate::{Operator, Plan, TaskId};

impl Plan {
    /// Whether any of its input has no end.
    pub fn is_stream(&self) -> bool {
        self.tasks.iter().any(|task| !task.bounded)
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
            match earlier.operator {
                Operator::Group(_) => groups.push(id),
                _ => channels.extend(earlier.input),
            }
        }
        let [group] = groups[..] else { return None };
        let windows_of = |channel: usize| self.channels[channel].codec.window;
        (windows_of(*self.tasks[group].outputs.first()?) == windows_of(input)).then_some(group)
    }
}
