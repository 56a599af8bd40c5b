//! The bundles that wait for a checkpoint to be finalized, and how soon they need one.
//!
//! Finalization acknowledges input, and no result waits for that. So the regular checkpoints do, with two exceptions. A
//! bundle takes room until it is finalized: Python keeps its DoFns for it. And a source may deliver no more until what it
//! has delivered is acknowledged.

use std::time::Duration;

use sponge_plan::TaskId;
use sponge_proto::control::Urgency;
use tokio::time::Instant;

use super::finalizers::Unfinalized;

/// The room that the bundle of an SDK takes, where a native one takes 1.
const ROOM_IN_SDK: usize = 8;
/// With this much room taken for each slot, a checkpoint is wanted soon, or at once, or their tasks wait for it.
const SOON_AT: usize = 4 * ROOM_IN_SDK;
const NOW_AT: usize = 16 * ROOM_IN_SDK;
const FULL_AT: usize = 32 * ROOM_IN_SDK;

#[derive(Default)]
pub(super) struct HeldBack {
    bundles: Vec<Unfinalized>,
    room: usize,
    /// When the last of them committed that had elements.
    busy_at: Option<Instant>,
}

impl HeldBack {
    pub fn add(&mut self, bundle: Unfinalized, now: Instant) {
        self.room += if bundle.task.is_native { 1 } else { ROOM_IN_SDK };
        if bundle.had_elements {
            self.busy_at = Some(now);
        }
        self.bundles.push(bundle);
    }

    pub fn is_empty(&self) -> bool {
        self.bundles.is_empty()
    }

    pub fn into_bundles(self) -> Vec<Unfinalized> {
        self.bundles
    }

    /// Input that has paused for `patience` may be waiting for its acknowledgement.
    pub fn urgency(&self, slots: usize, patience: Duration, now: Instant) -> Urgency {
        if self.room >= NOW_AT * slots {
            Urgency::Now
        } else if self.room >= SOON_AT * slots || self.busy_at.is_some_and(|at| now - at >= patience) {
            Urgency::Soon
        } else {
            Urgency::None
        }
    }

    /// Whether these and the `others` are so many that `task` must make no more.
    pub fn leaves_no_room_for(&self, others: &Self, task: TaskId, slots: usize) -> bool {
        self.room + others.room >= FULL_AT * slots
            && self.bundles.iter().chain(&others.bundles).any(|bundle| bundle.task.id == task)
    }
}
