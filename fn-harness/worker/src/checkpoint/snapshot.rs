//! Takes one worker's part of a checkpoint while the job runs on.
//!
//! The loop commits every step, so its queues and watermarks are consistent at any moment. A running bundle is in the
//! snapshot as its input, beside the state that its partition had before, so the snapshot never waits for a DoFn. The other
//! operators have caches. A running step of theirs is *awaited*: it is in the snapshot as its result, once it has one. It is
//! asked to end, and so gives up waiting for an SDK. They write back what has changed before they take their next step.
//!
//! Between workers this is Chandy and Lamport's algorithm (1985). A worker begins when it first hears of the checkpoint,
//! and tells all others. What they had sent before they began is added to its queues in the snapshot, and so is the
//! output of their awaited steps, which a barrier ends.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;
use sponge_coders::time;
use sponge_exchange::Signal;
use sponge_operator::{Health, JobError, Operator, Queued};
use sponge_plan::{Operator as Kind, TaskId};
use sponge_progress::WorkerId;
use sponge_proto::control;
use sponge_proto::control::TaskSnapshot;
use sponge_state::{StateError, Tree, blocking};
use tokio::task::JoinSet;

use super::upload::Frozen;
use crate::dispatch::Steps;
use crate::flow::{Dataflow, PartitionId, Task};

/// An operator that has written back its cache.
pub(crate) struct Saved {
    partition: PartitionId,
    operator: Box<dyn Operator>,
    state: Tree,
}

pub(crate) struct Snapshot {
    id: u64,
    tasks: Vec<TaskSnapshot>,
    /// Those of each task.
    partitions: Vec<Vec<Frozen>>,
    awaited: BTreeSet<PartitionId>,
    saving: JoinSet<Result<Saved, StateError>>,
    /// The workers whose barriers have arrived.
    barriers: BTreeSet<WorkerId>,
    span: tracing::Span,
}

/// Every worker has the same side inputs, so one saves them.
fn is_saved_here(flow: &Dataflow, task: &Task) -> bool {
    !task.is_view() || flow.share.me == WorkerId::EMBEDDED
}

impl Snapshot {
    pub fn begin(id: u64, flow: &mut Dataflow, steps: &Steps) -> Self {
        let (tasks, partitions, awaited, saving, barriers) = Default::default();
        let mut snapshot = Self {
            id,
            tasks,
            partitions,
            awaited,
            saving,
            barriers,
            span: tracing::debug_span!("snapshot", checkpoint = id),
        };
        flow.peers.exchange.broadcast(&Signal::CheckpointBegun(id));
        flow.in_flight = Some(Default::default());
        flow.job.metrics.begin_checkpoint();
        flow.job.views.values().for_each(|view| view.begin_checkpoint());
        let mut running = BTreeMap::<_, Vec<_>>::new();
        for open in steps.uncommitted() {
            let task = flow.task(open.partition.task);
            if !task.has_cache() {
                running.entry(open.partition).or_default().extend(open.input.iter().cloned());
            } else if is_saved_here(flow, task) {
                snapshot.awaited.insert(open.partition);
                open.share.notify_one();
            }
        }
        for task in 0..flow.tasks().len() {
            snapshot.add_task(flow, task, &mut running);
        }
        snapshot.on_awaited_changed(flow);
        snapshot
    }

    /// `running` has the input of the running bundles.
    fn add_task(&mut self, flow: &mut Dataflow, id: TaskId, running: &mut BTreeMap<PartitionId, Vec<Queued>>) {
        let task = flow.task(id);
        let (count, has_state) =
            (if is_saved_here(flow, task) { task.partitions().len() } else { 0 }, flow.has_live_state(id));
        self.tasks.push(TaskSnapshot {
            input_watermark: task.plan().input.map_or(time::MIN, |_| flow.tracker().channel(id)),
            watermark: flow.tracker().frontier(id),
            has_worked: task.health == Health::Working,
            ..TaskSnapshot::default()
        });
        self.partitions.push(Vec::new());
        for partition in (0..count).map(|index| PartitionId { task: id, index }) {
            let mut input = running.remove(&partition).unwrap_or_default();
            if !flow.partition(partition).queue().is_empty() {
                let queue = flow.partition_mut(partition).queue_mut();
                queue.cover();
                input.extend(queue.contents());
            }
            self.partitions[id].push(Frozen {
                key_groups: flow.partition(partition).key_groups().cloned(),
                state: None,
                input,
            });
            if has_state && !self.awaited.contains(&partition) {
                self.freeze(flow, partition);
            }
        }
    }

    fn freeze(&mut self, flow: &mut Dataflow, partition: PartitionId) {
        let Some(state) = flow.partition(partition).state().cloned() else { return };
        let has_changes = flow.task(partition.task).has_cache() && flow.partition(partition).has_changed();
        let Some(mut operator) = has_changes.then(|| flow.partition_mut(partition).begin_to_write_back()).flatten()
        else {
            self.partitions[partition.task][partition.index].state = Some(state.snapshot());
            return;
        };
        let span = self.span.clone();
        self.saving.spawn(async move {
            let _entered = span.enter();
            let state = blocking(|| state.update(|records| operator.write_back(records)).map(|()| state.snapshot()))?;
            Ok(Saved { partition, operator, state })
        });
    }

    fn on_awaited_changed(&self, flow: &mut Dataflow) {
        // A gate whose step will be in the snapshot must see no side input that will not.
        flow.freeze_views(self.awaited.iter().any(|it| matches!(flow.task(it.task).plan().operator, Kind::Gate(_))));
        if self.awaited.is_empty() {
            flow.peers.exchange.broadcast(&Signal::Barrier(self.id));
        }
    }

    /// Whether the running step of this partition is a part of it.
    pub fn awaits(&self, partition: PartitionId) -> bool {
        self.awaited.contains(&partition)
    }

    /// Goes on with a partition whose awaited step has committed.
    pub fn on_committed(&mut self, flow: &mut Dataflow, partition: PartitionId) {
        self.awaited.remove(&partition);
        self.freeze(flow, partition);
        self.on_awaited_changed(flow);
    }

    pub fn on_barrier(&mut self, from: WorkerId) {
        self.barriers.insert(from);
    }

    /// `None` if no operator is writing. Safe to cancel.
    pub async fn next_saved(&mut self) -> Option<Result<Saved, JobError>> {
        let ended = self.saving.join_next().await?;
        Some(ended.map_err(JobError::from).and_then(|saved| Ok(saved?)))
    }

    pub fn on_saved(&mut self, flow: &mut Dataflow, Saved { partition, operator, state }: Saved) {
        flow.partition_mut(partition).take_back(operator);
        self.partitions[partition.task][partition.index].state = Some(state);
    }

    pub fn is_whole(&self, flow: &Dataflow) -> bool {
        self.awaited.is_empty() && self.saving.is_empty() && self.barriers.len() >= flow.peers.count()
    }

    /// Ends a snapshot that is whole. Returns what the coordinator gets of it, but for the partitions of each task.
    pub(super) fn finish(mut self, flow: &mut Dataflow) -> (control::Snapshot, Vec<Vec<Frozen>>) {
        for (id, item) in flow.in_flight.take().unwrap_or_default().items {
            if let Some(frozen) = self.partitions[id.task].get_mut(id.index) {
                frozen.input.push(item);
            }
        }
        // Only now are the keys known of all the panes that the checkpoint has on their way.
        for (&id, view) in &flow.job.views {
            if flow.share.me == WorkerId::EMBEDDED {
                self.tasks[id].group_keys = view.save_group_keys();
            }
            view.end_checkpoint();
        }
        let metrics = flow.job.metrics.end_checkpoint().encode_to_vec().into();
        (control::Snapshot { id: self.id, tasks: self.tasks, metrics, ..Default::default() }, self.partitions)
    }
}
