//! When to try a cloud again that has failed.

use std::time::Duration;

use tokio::time::Instant;

/// The pause after a failed invocation, at first and at most.
const PAUSES: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(10));

#[derive(Default)]
pub(crate) struct Backoff {
    pause: Duration,
    until: Option<Instant>,
}

impl Backoff {
    pub fn allows(&self, now: Instant) -> bool {
        self.until.is_none_or(|until| now >= until)
    }

    /// Invocations that fail together count once.
    pub fn on_failure(&mut self, now: Instant) {
        if self.allows(now) {
            self.pause = (2 * self.pause).clamp(PAUSES.0, PAUSES.1);
            self.until = Some(now + self.pause);
        }
    }

    pub fn on_success(&mut self) {
        self.pause = Duration::ZERO;
    }
}
