//! A worker's part in checkpoints: it takes its snapshot, and holds back what must wait until that is stored.

mod finalizers;
mod held_back;
mod queue_records;
mod snapshot;
mod upload;

use std::sync::Arc;

use sponge_operator::{Commit, JobError};
use sponge_plan::{Plan, TaskId};
use sponge_proto::control;
use sponge_proto::control::Urgency;
use sponge_state::{Remote, StateError};
use tokio::task::JoinSet;
use tokio::time::Instant;

use self::held_back::HeldBack;
use crate::dispatch::Steps;
use crate::flow::{Dataflow, Task};

pub(crate) use self::finalizers::{Finalizers, Unfinalized};
pub(crate) use self::queue_records::QueueLoader;
pub(crate) use self::snapshot::{Saved, Snapshot};
pub(crate) use self::upload::Storage;

pub(crate) struct Checkpoints {
    /// The one that is being taken.
    pub snapshot: Option<Snapshot>,
    /// The last that has begun, and whether it is not known to be stored.
    latest: u64,
    is_under_way: bool,
    /// The bundles that have committed since it began, and those that it covers.
    uncovered: HeldBack,
    covered: HeldBack,
    /// The tasks whose input waits for a checkpoint.
    stable_input: Vec<TaskId>,
    /// What the coordinator has been told since the last checkpoint.
    told: Urgency,
    storage: Arc<Storage>,
    /// At most one.
    uploading: JoinSet<Result<control::Snapshot, StateError>>,
}

/// What has been done beside the loop.
pub(crate) enum Progress {
    Saved(Saved),
    /// The store has all files of this snapshot.
    Uploaded(control::Snapshot),
}

impl Checkpoints {
    pub fn new(plan: &Plan, storage: Arc<Storage>) -> Self {
        Self {
            snapshot: None,
            latest: 0,
            is_under_way: false,
            uncovered: HeldBack::default(),
            covered: HeldBack::default(),
            stable_input: (0..plan.tasks.len()).filter(|&id| plan.tasks[id].stable_input).collect(),
            told: Urgency::None,
            storage,
            uploading: JoinSet::new(),
        }
    }

    pub fn remote(&self) -> Remote {
        self.storage.remote.clone()
    }

    /// Begins checkpoint `id`, unless it has begun.
    pub fn begin(&mut self, id: u64, flow: &mut Dataflow, steps: &Steps, finalizers: &mut Finalizers) {
        if id > self.latest {
            // Word of the next may come from another worker before the coordinator has said that the last is stored.
            self.on_stored(self.latest, flow, finalizers);
            (self.latest, self.is_under_way) = (id, true);
            self.covered = std::mem::take(&mut self.uncovered);
            self.snapshot = Some(Snapshot::begin(id, flow, steps));
        }
    }

    /// Keeps a committed bundle until a checkpoint holds it.
    pub fn hold_back(&mut self, bundle: Unfinalized, commit: Commit) {
        if commit.is_in_checkpoint { &mut self.covered } else { &mut self.uncovered }.add(bundle, Instant::now());
    }

    /// Begins to upload the snapshot, once it is whole.
    pub fn upload_when_whole(&mut self, flow: &mut Dataflow) {
        let Some(snapshot) = self.snapshot.take_if(|snapshot| snapshot.is_whole(flow)) else { return };
        let ((snapshot, tasks), storage) = (snapshot.finish(flow), self.storage.clone());
        let snapshot = control::Snapshot { acknowledges: !self.covered.is_empty(), ..snapshot };
        self.uploading.spawn(async move { storage.upload(snapshot, tasks).await });
    }

    /// `None` if nothing is being done. Safe to cancel.
    pub async fn next(&mut self) -> Option<Result<Progress, JobError>> {
        if let Some(snapshot) = &mut self.snapshot {
            return Some(snapshot.next_saved().await?.map(Progress::Saved));
        }
        let ended = self.uploading.join_next().await?;
        Some(ended.map_err(JobError::from).and_then(|uploaded| Ok(Progress::Uploaded(uploaded?))))
    }

    pub fn on_stored(&mut self, id: u64, flow: &mut Dataflow, finalizers: &mut Finalizers) {
        if id != self.latest || !std::mem::take(&mut self.is_under_way) {
            return;
        }
        self.told = Urgency::None;
        self.storage.on_stored();
        for bundle in std::mem::take(&mut self.covered).into_bundles() {
            finalizers.start(bundle);
        }
        for &id in &self.stable_input {
            let task = flow.task_mut(id);
            for index in 0..task.partitions().len() {
                task.partition_mut(index).queue_mut().release_stable();
            }
        }
    }

    pub fn has_unstable_input(&self, flow: &Dataflow) -> bool {
        self.stable_input.iter().any(|&id| flow.task(id).has_unstable_input())
    }

    /// Whether no bundle waits for a checkpoint, and none is under way.
    pub fn owes_nothing(&self) -> bool {
        !self.is_under_way && self.uncovered.is_empty()
    }

    /// Whether so many bundles wait to be finalized that `task` must make no more.
    pub fn is_crowded_by(&self, task: &Task) -> bool {
        self.covered.leaves_no_room_for(&self.uncovered, task.context.id, task.context.job.settings.slots)
    }

    /// How soon this worker wants a checkpoint, if that is sooner than it has said. `is_stopped` if it starts nothing.
    pub fn ask(&mut self, flow: &Dataflow, steps: &Steps, is_stopped: bool) -> Option<Urgency> {
        let has_unstable_input = self.has_unstable_input(flow);
        if self.is_under_way || (self.uncovered.is_empty() && !has_unstable_input) {
            return None;
        }
        let (settings, running) = (&flow.job.settings, steps.running().count());
        let is_batch = flow.unfinished().all(|task| task.plan().bounded);
        let mut urgency = self.uncovered.urgency(settings.slots, settings.latency_target, Instant::now());
        if is_stopped || (is_batch && running == 0) {
            urgency = Urgency::Now;
        } else if has_unstable_input && (!is_batch || running < settings.slots) {
            // A batch gains nothing by it while its slots have other work.
            urgency = urgency.max(Urgency::Soon);
        }
        (urgency > self.told).then(|| {
            self.told = urgency;
            urgency
        })
    }
}
