//! When to warm sandboxes.
//!
//! Lambda bills an invocation for as long as it is open, but not a frozen sandbox. So the pool is warmed in rounds:
//! as many invocations as it should have sandboxes are open at once, and all are released when the last is ready.

use std::time::Duration;

use tokio::time::Instant;

/// Lambda keeps an idle sandbox for some five to fifteen minutes.
const REFRESH_EVERY: Duration = Duration::from_secs(180);
/// How soon a round follows the loss of a sandbox, or a round that fell short.
const REPAIR_AFTER: Duration = Duration::from_secs(20);

pub(crate) struct Rounds {
    next_at: Instant,
    is_on: bool,
}

impl Rounds {
    pub fn new() -> Self {
        Self { next_at: Instant::now(), is_on: false }
    }

    /// Whether a round is on. One starts here if it is due.
    pub fn is_on(&mut self, now: Instant) -> bool {
        self.is_on |= now >= self.next_at;
        self.is_on
    }

    pub fn end(&mut self, now: Instant, is_complete: bool) {
        (self.is_on, self.next_at) = (false, now + if is_complete { REFRESH_EVERY } else { REPAIR_AFTER });
    }

    pub fn on_loss(&mut self, now: Instant) {
        self.next_at = self.next_at.min(now + REPAIR_AFTER);
    }
}
