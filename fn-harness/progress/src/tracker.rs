//! The watermarks of all tasks and channels, as one worker knows them.

use std::collections::BTreeMap;

use sponge_coders::time::{self, Millis};

use crate::WorkerId;

/// How a task is connected. Tasks and channels are numbered from 0.
#[derive(Debug, Clone)]
pub struct Node {
    /// The channel that it reads.
    pub input: Option<usize>,
    /// The channels that it writes.
    pub outputs: Vec<usize>,
    /// Its input stays at the start of time until these tasks have ended.
    pub after: Vec<usize>,
}

#[derive(Debug)]
struct Task {
    node: Node,
    /// The tasks that come [`Node::after`] it.
    followers: Vec<usize>,
    by_worker: BTreeMap<WorkerId, Millis>,
    frontier: Millis,
}

#[derive(Debug, Clone)]
struct Channel {
    writers: Vec<usize>,
    readers: Vec<usize>,
    watermark: Millis,
}

/// No watermark in it ever goes back.
#[derive(Debug)]
pub struct Tracker {
    tasks: Vec<Task>,
    channels: Vec<Channel>,
}

impl Tracker {
    /// At the start of time.
    pub fn new(nodes: Vec<Node>, workers: &[WorkerId]) -> Self {
        let last = nodes.iter().flat_map(|node| node.input.iter().chain(&node.outputs)).max();
        let unused = Channel { writers: Vec::new(), readers: Vec::new(), watermark: time::MIN };
        let mut channels = vec![unused; last.map_or(0, |last| last + 1)];
        let mut followers = vec![Vec::new(); nodes.len()];
        for (id, node) in nodes.iter().enumerate() {
            if let Some(input) = node.input {
                channels[input].readers.push(id);
            }
            for &output in &node.outputs {
                channels[output].writers.push(id);
            }
            for &earlier in &node.after {
                followers[earlier].push(id);
            }
        }
        let task = |(node, followers)| Task { node, followers, by_worker: BTreeMap::new(), frontier: time::MIN };
        let mut tracker = Self { tasks: nodes.into_iter().zip(followers).map(task).collect(), channels };
        tracker.set_workers(workers);
        tracker
    }

    /// Starts over with other workers. Work has changed hands, so each of them is at the frontier.
    pub fn set_workers(&mut self, workers: &[WorkerId]) {
        for task in &mut self.tasks {
            task.by_worker = workers.iter().map(|&worker| (worker, task.frontier)).collect();
        }
    }

    /// Moves a task to where a checkpoint, or another worker, has it.
    pub fn restore(&mut self, task: usize, input: Millis, frontier: Millis) {
        if let Some(channel) = self.tasks[task].node.input {
            self.advance_channel(channel, input);
        }
        for worker in Vec::from_iter(self.tasks[task].by_worker.keys().copied()) {
            self.advance(task, worker, frontier);
        }
    }

    /// Takes a worker's announcement. If that moves the frontier, returns the task, and all whose input may have moved.
    pub fn advance(&mut self, id: usize, worker: WorkerId, watermark: Millis) -> Vec<usize> {
        let task = &mut self.tasks[id];
        let Some(known) = task.by_worker.get_mut(&worker).filter(|known| **known < watermark) else {
            return Vec::new();
        };
        *known = watermark;
        let least = task.by_worker.values().copied().fold(watermark, Millis::min);
        if least == task.frontier {
            return Vec::new();
        }
        task.frontier = least;
        let mut moved = vec![id];
        if least == time::END {
            moved.extend(&task.followers);
        }
        for output in task.node.outputs.clone() {
            let frontiers = self.channels[output].writers.iter().map(|&writer| self.tasks[writer].frontier);
            moved.extend(self.advance_channel(output, frontiers.fold(least, Millis::min)));
        }
        moved
    }

    /// Moves one channel, for a task whose outputs each have their own watermark. Returns its readers if it has moved.
    pub fn advance_channel(&mut self, channel: usize, watermark: Millis) -> Vec<usize> {
        let channel = &mut self.channels[channel];
        if watermark <= channel.watermark {
            return Vec::new();
        }
        channel.watermark = watermark;
        channel.readers.clone()
    }

    /// The watermark of the channel that a task reads, which is what a batch that arrives now is stamped with.
    pub fn channel(&self, task: usize) -> Millis {
        self.tasks[task].node.input.map_or(time::END, |input| self.channels[input].watermark)
    }

    /// The watermark that a task goes by.
    pub fn input(&self, task: usize) -> Millis {
        let may_begin = self.tasks[task].node.after.iter().all(|&earlier| self.frontier(earlier) == time::END);
        if may_begin { self.channel(task) } else { time::MIN }
    }

    /// What one worker has announced of a task.
    pub fn output(&self, task: usize, worker: WorkerId) -> Millis {
        self.tasks[task].by_worker.get(&worker).copied().unwrap_or(time::END)
    }

    /// The least that any worker has announced of a task.
    pub fn frontier(&self, task: usize) -> Millis {
        self.tasks[task].frontier
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(input: Option<usize>, outputs: &[usize], after: &[usize]) -> Node {
        Node { input, outputs: outputs.into(), after: after.into() }
    }

    #[test]
    fn an_input_is_the_least_of_all_writers_on_all_workers_and_every_move_is_reported() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let workers = Vec::from_iter((0..rng.u32(1..5)).map(WorkerId));
            let nodes = vec![node(None, &[0], &[]), node(None, &[0], &[]), node(Some(0), &[], &[])];
            let mut tracker = Tracker::new(nodes, &workers);
            let mut announced = vec![vec![time::MIN; workers.len()]; 2];
            for _ in 0..100 {
                let (task, worker, watermark) = (rng.usize(..2), rng.usize(..workers.len()), rng.i64(0..1000));
                announced[task][worker] = watermark.max(announced[task][worker]);
                let before = tracker.input(2);
                let moved = tracker.advance(task, workers[worker], watermark);
                assert_eq!(Some(&tracker.input(2)), announced.iter().flatten().min(), "seed {seed}");
                assert_eq!(moved.contains(&2), tracker.input(2) != before, "seed {seed}");
            }
        }
    }

    #[test]
    fn a_new_worker_holds_the_frontier_where_it_is() {
        let mut tracker = Tracker::new(vec![node(None, &[0], &[]), node(Some(0), &[], &[])], &[WorkerId(0)]);
        tracker.advance(0, WorkerId(0), 10);
        tracker.set_workers(&[WorkerId(0), WorkerId(1)]);
        tracker.advance(0, WorkerId(0), 30);
        assert_eq!(tracker.input(1), 10);
        tracker.advance(0, WorkerId(1), 20);
        assert_eq!(tracker.input(1), 20);
    }

    #[test]
    fn a_task_that_comes_after_another_waits_for_its_end() {
        let nodes = vec![node(None, &[0], &[]), node(Some(0), &[], &[2]), node(None, &[], &[])];
        let mut tracker = Tracker::new(nodes, &[WorkerId(0)]);
        tracker.advance(0, WorkerId(0), time::END);
        assert_eq!(tracker.input(1), time::MIN);
        assert_eq!(tracker.advance(2, WorkerId(0), time::END), [2, 1]);
        assert_eq!(tracker.input(1), time::END);
    }
}
