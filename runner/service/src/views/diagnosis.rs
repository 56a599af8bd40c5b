//! Names the stage at which a job is stuck, and the cause.

use serde::{Deserialize, Serialize};
use sponge_coordinator::{Hold, TaskStatus};

use crate::outline::Node;

/// A stage that has not got further for this many seconds is worth a look.
const PATIENCE: f64 = 10.0;
const TRANSFORMS_NAMED: usize = 5;

#[derive(Serialize, Deserialize)]
pub struct Stall {
    /// An index into the job's stages.
    pub stage: usize,
    pub seconds: f64,
    /// In a sentence or two.
    pub cause: String,
}

impl Stall {
    /// Stages that only feel the effects of another come last. Among the rest, the first in the plan is the root.
    pub fn among(nodes: &[Node], tasks: &[TaskStatus]) -> Option<Self> {
        let held = tasks.iter().zip(nodes).enumerate().filter(|(_, (task, _))| task.held_seconds >= PATIENCE);
        let held = held.filter_map(|(stage, (task, node))| Some((stage, task, node, task.hold.as_ref()?)));
        let (stage, task, node, hold) = held.min_by_key(|(.., hold)| match hold {
            Hold::Sdk | Hold::Bundle { .. } => 0,
            Hold::Backpressure | Hold::Queue => 2,
            _ => 1,
        })?;
        let why = match hold {
            Hold::Sdk => "Its SDK has not connected yet.".into(),
            Hold::Bundle { seconds } if node.transforms.is_empty() => format!("A step has run for {seconds:.0} s."),
            Hold::Bundle { seconds } => {
                let more = if node.transforms.len() > TRANSFORMS_NAMED { " and others" } else { "" };
                let names = quoted(node.transforms.iter().take(TRANSFORMS_NAMED));
                format!("A bundle has been in {names}{more} for {seconds:.0} s.")
            }
            Hold::Queue => format!("{} elements wait for a slot.", task.backlog),
            Hold::Backpressure => "A stage behind it is full.".into(),
            Hold::Checkpoint => "It waits for a checkpoint; the log says if the store is away.".into(),
            Hold::SideInputs { views } => {
                let inputs: Vec<_> = views.iter().filter_map(|&view| nodes.get(view)?.input).collect();
                let writers = nodes.iter().filter(|node| node.outputs.iter().any(|output| inputs.contains(output)));
                let names = quoted(writers.map(|node| &node.name).take(TRANSFORMS_NAMED));
                format!("Its input waits for a side input from {names}.")
            }
            Hold::Source => {
                "One of its restrictions, such as an idle partition, does not advance its watermark.".into()
            }
            Hold::State if node.transforms.is_empty() => "A pane that has not fired holds it at its timestamp.".into(),
            Hold::State => "A timer that has not fired holds it at its output timestamp.".into(),
        };
        let (Node { kind, name, .. }, seconds) = (node, task.held_seconds);
        let what = match node.bounded {
            true => format!("The {kind} {name:?} has finished no bundle for {seconds:.0} s."),
            false => format!("The watermark of the {kind} {name:?} has stood still for {seconds:.0} s."),
        };
        Some(Self { stage, seconds, cause: format!("{what} {why}") })
    }
}

fn quoted<'a>(names: impl Iterator<Item = &'a String>) -> String {
    Vec::from_iter(names.map(|name| format!("{name:?}"))).join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_is_named_and_not_the_stage_that_it_pushes_back_on() {
        let nodes = ["Read", "Parse", "Write"].map(|name| Node { name: name.into(), ..Node::default() });
        let held = |hold, held_seconds| TaskStatus { hold: Some(hold), held_seconds, ..TaskStatus::default() };
        let mut tasks =
            [held(Hold::Backpressure, 30.0), TaskStatus::default(), held(Hold::Bundle { seconds: 40.0 }, 40.0)];
        assert_eq!(Stall::among(&nodes, &tasks).unwrap().stage, 2);
        tasks[2].held_seconds = 1.0;
        assert_eq!(Stall::among(&nodes, &tasks).unwrap().stage, 0);
        tasks[0].held_seconds = 1.0;
        assert!(Stall::among(&nodes, &tasks).is_none());
    }
}
