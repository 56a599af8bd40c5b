//! What a job tells its operators about its tasks and checkpoints.

use std::collections::VecDeque;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sponge_coders::time::Millis;
use sponge_plan::TaskId;
use sponge_scheduler::Quality;

const CHECKPOINTS_KEPT: usize = 50;

/// One task at one moment. Totals start anew when the job goes back to a checkpoint.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct TaskStatus {
    /// The elements that it has processed or, for a source, read.
    pub elements: u64,
    /// Those of a second, lately.
    pub rate: f64,
    /// The elements in its queues. A source's are restrictions, and do not count.
    pub backlog: usize,
    /// Their size.
    pub backlog_bytes: usize,
    /// The time for which its steps have run, summed over those that ran at once.
    pub busy_seconds: f64,
    /// The time for which any step has run.
    pub active_seconds: f64,
    /// The steps that have lately been running at once.
    pub busy: f64,
    /// About how long an element that arrives now waits and is worked on.
    pub delay_seconds: f64,
    /// Its output watermark, in milliseconds since 1970, while that is neither the start nor the end of time.
    pub watermark: Option<Millis>,
    /// Whether it will do nothing more.
    pub finished: bool,
    /// What keeps it from getting further, unless that is a task before it.
    pub hold: Option<Hold>,
    /// For how long it has had a hold and has not got further.
    pub held_seconds: f64,
}

/// Why a task's watermark is behind that of its input.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Hold {
    /// A bundle waits for an SDK that has not connected.
    Sdk,
    /// The age of its oldest step.
    Bundle { seconds: f64 },
    /// Its input waits for a slot.
    Queue,
    /// Its input waits, because a task behind it is full.
    Backpressure,
    /// Its input waits for a checkpoint.
    Checkpoint,
    /// Its input waits for these views.
    SideInputs { views: Vec<TaskId> },
    /// The watermark of one of its restrictions.
    Source,
    /// The output timestamp of a timer, or of a pane that has not fired.
    State,
}

/// A checkpoint that is complete.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Checkpoint {
    /// In milliseconds since 1970.
    pub at: Millis,
    /// The size of all its state.
    pub bytes: u64,
    /// From its cut until it was stored.
    pub seconds: f64,
}

/// The latest that a job has told.
#[derive(Default)]
pub struct Status {
    pub(crate) tasks: Mutex<Vec<TaskStatus>>,
    pub(crate) quality: Mutex<Option<Quality>>,
    checkpoints: Mutex<VecDeque<Checkpoint>>,
}

impl Status {
    /// In the order of the plan. Empty until the job runs.
    pub fn tasks(&self) -> Vec<TaskStatus> {
        self.tasks.lock().clone()
    }

    /// How well a stream keeps its latency target.
    pub fn quality(&self) -> Option<Quality> {
        *self.quality.lock()
    }

    /// The latest ones, oldest first.
    pub fn checkpoints(&self) -> Vec<Checkpoint> {
        self.checkpoints.lock().iter().cloned().collect()
    }

    pub(crate) fn add_checkpoint(&self, checkpoint: Checkpoint) {
        let mut kept = self.checkpoints.lock();
        if kept.len() == CHECKPOINTS_KEPT {
            kept.pop_front();
        }
        kept.push_back(checkpoint);
    }
}
