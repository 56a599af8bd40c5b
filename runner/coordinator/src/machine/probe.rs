//! Asks all workers of a job, wave after wave, whether they have come to rest.

use std::collections::BTreeSet;
use std::time::Duration;

use sponge_progress::WorkerId;
use sponge_proto::control::ProbeReply;
use tokio::time::Instant;

/// The pause between two waves.
const PAUSE: Duration = Duration::from_millis(10);

/// What holds for all workers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Findings {
    /// Nothing but sources has work, and nothing is on its way.
    pub is_settled: bool,
    pub has_finalized: bool,
    pub can_hand_over: bool,
}

#[derive(Default)]
pub(crate) struct Probe {
    id: u64,
    awaited: BTreeSet<WorkerId>,
    replies: Vec<ProbeReply>,
    /// The frames that had been sent and received when the last wave found all workers quiet.
    quiet_at: Option<(u64, u64)>,
    findings: Option<Findings>,
    next_at: Option<Instant>,
}

impl Probe {
    /// Forgets all that it has been told, since the workers have new orders.
    pub fn reset(&mut self) {
        *self = Self { id: self.id + 1, ..Self::default() };
    }

    /// When the next wave is due, if none is under way and that is not at once.
    pub fn next_at(&self) -> Option<Instant> {
        self.next_at
    }

    /// Begins a wave if one is due, and returns its id.
    pub fn begin(&mut self, workers: &[WorkerId], now: Instant) -> Option<u64> {
        (self.awaited.is_empty() && self.next_at.is_none_or(|at| at <= now)).then(|| {
            (self.id, self.awaited, self.next_at) = (self.id + 1, workers.iter().copied().collect(), None);
            self.id
        })
    }

    pub fn on_reply(&mut self, worker: WorkerId, reply: ProbeReply, now: Instant) {
        if reply.id != self.id || !self.awaited.remove(&worker) {
            return;
        }
        self.replies.push(reply);
        if self.awaited.is_empty() {
            let replies = std::mem::take(&mut self.replies);
            let traffic = (replies.iter().map(|it| it.sent).sum(), replies.iter().map(|it| it.received).sum());
            let quiet_at = (replies.iter().all(|it| it.is_quiet) && traffic.0 == traffic.1).then_some(traffic);
            // The replies of a wave are from different moments, so only two that agree show that no frame has passed.
            let is_settled = std::mem::replace(&mut self.quiet_at, quiet_at) == quiet_at && quiet_at.is_some();
            let (has_finalized, can_hand_over) =
                (replies.iter().all(|it| it.has_finalized), replies.iter().all(|it| it.can_hand_over));
            (self.findings, self.next_at) =
                (Some(Findings { is_settled, has_finalized, can_hand_over }), Some(now + PAUSE));
        }
    }

    /// Those of the wave that has just ended.
    pub fn take_findings(&mut self) -> Option<Findings> {
        self.findings.take()
    }
}
