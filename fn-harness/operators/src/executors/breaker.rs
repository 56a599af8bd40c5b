//! What a task has learnt from its bundles: how long to wait for one, and whether to try functions at all.

use std::time::Duration;

use tokio::time::Instant;

/// No bundle of a stream counts as overdue sooner, and no bounded one that has stood still for less.
const LEAST_PATIENCE: Duration = Duration::from_secs(2);
const LEAST_BOUNDED_PATIENCE: Duration = Duration::from_secs(20);
/// After this many failures in a row, a task stays on the VM for a while. That doubles until a function succeeds.
const FAILURES: u32 = 3;
const FIRST_OPEN_FOR: Duration = Duration::from_secs(60);
const LONGEST_OPEN_FOR: Duration = Duration::from_secs(3600);

/// Functions that go together are found lost within this time, and count as one failure.
const LOST_TOGETHER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct CircuitBreaker {
    /// About the longest that a bundle has lately taken or, if it is bounded, has stood still.
    longest: Duration,
    failures: u32,
    lost_at: Option<Instant>,
    has_worked_in_function: bool,
    open_for: Duration,
    open_until: Option<Instant>,
    /// The longest that a bundle on the VM has stood still before it was given up.
    longest_hang: Duration,
}

impl CircuitBreaker {
    /// How long a function has for a bundle of a stream before that is leased again.
    pub fn patience(&self, latency_target: Duration) -> Duration {
        (4 * self.longest).max(2 * latency_target).max(LEAST_PATIENCE)
    }

    /// How long it has before the VM tries the same bundle beside it.
    pub fn hedge_after(&self, latency_target: Duration) -> Duration {
        (2 * self.longest).max(latency_target / 2)
    }

    /// How long a bounded bundle may stand still in a function. `None` until an element has been seen to end.
    pub fn bounded_patience(&self) -> Option<Duration> {
        (!self.longest.is_zero()).then(|| LEAST_BOUNDED_PATIENCE.max(4 * self.longest))
    }

    pub fn on_progress(&mut self, took: Duration) {
        self.longest = took.max(self.longest.mul_f64(0.95));
    }

    pub fn on_success_in_function(&mut self) {
        (self.failures, self.open_for, self.has_worked_in_function) = (0, Duration::ZERO, true);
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

    /// Notes that a function has died or hung with a bundle, which may be why. Returns as [`Self::on_failure`] does.
    ///
    /// What `is_costly` to find out is tried only once, unless the task has worked in a function before.
    pub fn on_loss(&mut self, is_costly: bool) -> Option<Duration> {
        if is_costly && !self.has_worked_in_function {
            self.failures = FAILURES;
        } else if self.lost_at.is_some_and(|at| at.elapsed() < LOST_TOGETHER) {
            return None;
        }
        self.lost_at = Some(Instant::now());
        self.on_failure()
    }

    /// Notes that the job's own code has failed in a function. If that opens the breaker, returns for how long.
    pub fn on_failure(&mut self) -> Option<Duration> {
        if self.is_open() {
            self.failures = 0;
            return None;
        }
        self.failures += 1;
        if self.failures < FAILURES {
            return None;
        }
        self.open_for = (2 * self.open_for).clamp(FIRST_OPEN_FOR, LONGEST_OPEN_FOR);
        (self.failures, self.open_until) = (0, Some(Instant::now() + self.open_for));
        Some(self.open_for)
    }

    /// Whether the task is kept out of functions.
    pub fn is_open(&self) -> bool {
        self.open_until.is_some_and(|until| Instant::now() < until)
    }
}
