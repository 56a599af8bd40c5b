//! When a job takes its checkpoints. One is under way at a time.

use std::collections::BTreeSet;
use std::time::Duration;

use sponge_progress::WorkerId;
use sponge_proto::control::Urgency;
use tokio::time::Instant;

enum State {
    Idle,
    /// The workers whose snapshots have not come.
    Collecting(BTreeSet<WorkerId>),
    Writing,
}

pub(crate) struct CheckpointSchedule {
    interval: Duration,
    /// The interval while a worker waits for a checkpoint.
    short_interval: Duration,
    state: State,
    /// The last that has begun. None has the same id as one that was given up.
    id: u64,
    begun_at: Instant,
    wanted: Urgency,
    /// Whether the last knew that the job drains.
    was_draining: bool,
}

impl CheckpointSchedule {
    pub fn new(interval: Duration, latency_target: Duration, now: Instant) -> Self {
        let short_interval = interval.min(latency_target / 2);
        Self {
            interval,
            short_interval,
            state: State::Idle,
            id: 0,
            begun_at: now,
            wanted: Urgency::None,
            was_draining: false,
        }
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.state, State::Idle)
    }

    /// When the last has begun.
    pub fn begun_at(&self) -> Instant {
        self.begun_at
    }

    pub fn is_writing(&self) -> bool {
        matches!(self.state, State::Writing)
    }

    pub fn is_wanted(&self) -> bool {
        self.wanted != Urgency::None
    }

    /// A worker that still waits after the one that is under way says so again.
    pub fn want(&mut self, urgency: Urgency) {
        if self.is_idle() {
            self.wanted = self.wanted.max(urgency);
        }
    }

    /// When the next is due; `None` while one is under way.
    pub fn due(&self, is_draining: bool) -> Option<Instant> {
        let gap = match self.wanted {
            _ if is_draining != self.was_draining => Duration::ZERO,
            Urgency::Now => Duration::ZERO,
            Urgency::Soon => self.short_interval,
            Urgency::None => self.interval,
        };
        self.is_idle().then(|| self.begun_at + gap)
    }

    /// Returns its id.
    pub fn begin(&mut self, workers: &[WorkerId], is_draining: bool, now: Instant) -> u64 {
        (self.state, self.wanted) = (State::Collecting(workers.iter().copied().collect()), Urgency::None);
        (self.id, self.begun_at, self.was_draining) = (self.id + 1, now, is_draining);
        self.id
    }

    /// Once all have come, returns whether the checkpoint is to say that the job drains.
    pub fn on_snapshot(&mut self, worker: WorkerId) -> Option<bool> {
        let State::Collecting(awaited) = &mut self.state else { return None };
        awaited.remove(&worker);
        awaited.is_empty().then(|| {
            self.state = State::Writing;
            self.was_draining
        })
    }

    /// Returns the id of the one that was being written, and when it began.
    pub fn on_write_ended(&mut self) -> (u64, Instant) {
        self.state = State::Idle;
        (self.id, self.begun_at)
    }

    /// Gives up the one that is being collected, because the job goes back to the last.
    pub fn restart(&mut self, now: Instant) {
        (self.state, self.begun_at, self.wanted, self.was_draining) = (State::Idle, now, Urgency::None, false);
    }
}
