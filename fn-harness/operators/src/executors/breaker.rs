//! What a task has learnt from its bundles: how long to wait for one, and whether to try functions at all.

use std::time::Duration;

use tokio::time::Instant;

/// No bundle counts as overdue sooner.
const LEAST_PATIENCE: Duration = Duration::from_secs(2);
/// After this many failures in a row, a task stays on the VM for a while.
const FAILURES: u32 = 3;
const OPEN_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct CircuitBreaker {
    /// About the longest that a bundle has lately taken.
    longest: Duration,
    failures: u32,
    open_until: Option<Instant>,
    /// The longest that a bundle on the VM has stood still before it was given up.
    longest_hang: Duration,
}

impl CircuitBreaker {
    /// How long a function has for a bundle before that is leased again.
    pub fn patience(&self, latency_target: Duration) -> Duration {
        (4 * self.longest).max(2 * latency_target).max(LEAST_PATIENCE)
    }

    pub fn on_success(&mut self, took: Duration, in_function: bool) {
        self.longest = took.max(self.longest.mul_f64(0.95));
        if in_function {
            self.failures = 0;
        }
    }

    /// The next function gets twice as long, in case all are that slow.
    pub fn on_overdue(&mut self, after: Duration) {
        self.longest = self.longest.max(after / 2);
    }

    /// The next bundle on the VM gets twice as long, in case that one was only slow.
    pub fn on_hang(&mut self, after: Duration) {
        self.longest_hang = self.longest_hang.max(after);
    }

    pub fn hang_limit(&self, least: Duration) -> Duration {
        least.max(2 * self.longest_hang)
    }

    /// Notes an error of the job's own code in a function. Returns whether that opens the breaker.
    pub fn on_failure(&mut self) -> bool {
        self.failures += 1;
        let opens = self.failures >= FAILURES && !self.is_open();
        if opens {
            (self.failures, self.open_until) = (0, Some(Instant::now() + OPEN_FOR));
        }
        opens
    }

    /// Whether the task is kept out of functions.
    pub fn is_open(&self) -> bool {
        self.open_until.is_some_and(|until| Instant::now() < until)
    }
}
