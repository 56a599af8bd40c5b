//! Limits what a job pays for functions that never get ready, as when its `setup()` hangs or fails in them.
//!
//! This is a circuit breaker that counts dollars. Once starts have cost [`ALLOWANCE`] and none has succeeded, only one
//! function at a time may start. After each that fails, the pause is as long as it takes to bring what was spent down
//! to [`DOLLARS_PER_HOUR`]. One that gets ready lifts the limit.

use std::time::Duration;

use tokio::time::Instant;

/// Twenty functions of one vCPU cost this in 17 seconds.
const ALLOWANCE: f64 = 0.01;
const DOLLARS_PER_HOUR: f64 = 0.025;
/// However many start at once, they get this long, or twice as long as the slowest that has succeeded.
const LEAST_GRACE: Duration = Duration::from_secs(10);

pub(crate) struct StartBudget {
    /// Since the last success, or the last pause began.
    spent: f64,
    grace: Duration,
    state: State,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Unlimited,
    /// One may start, from this time on.
    Probing(Instant),
}

impl StartBudget {
    pub fn new() -> Self {
        Self { spent: 0.0, grace: LEAST_GRACE, state: State::Unlimited }
    }

    /// How many functions may be starting.
    pub fn room(&self, now: Instant) -> usize {
        match self.state {
            State::Unlimited => usize::MAX,
            State::Probing(from) => usize::from(now >= from),
        }
    }

    /// Starts that are still under way have cost so many more `dollars`. The oldest has taken `longest` so far.
    pub fn on_waiting(&mut self, dollars: f64, longest: Duration, now: Instant) {
        self.spent += dollars;
        if self.state == State::Unlimited && self.spent >= ALLOWANCE && longest >= self.grace {
            self.state = State::Probing(now);
        }
    }

    pub fn on_ready(&mut self, took: Duration) {
        *self = Self { grace: self.grace.max(2 * took), ..Self::new() };
    }

    /// A function has run and not got ready, and so many `others` are still starting. Returns the pause, if one begins.
    pub fn on_failure(&mut self, others: usize, now: Instant) -> Option<Duration> {
        let resumes = match self.state {
            State::Unlimited if self.spent < ALLOWANCE => return None,
            // One of them may yet succeed.
            _ if others > 0 => {
                self.state = State::Probing(now);
                return None;
            }
            State::Unlimited => now,
            State::Probing(from) => from.max(now),
        };
        let resumes = resumes + Duration::from_secs_f64(3600.0 * std::mem::take(&mut self.spent) / DOLLARS_PER_HOUR);
        self.state = State::Probing(resumes);
        Some(resumes - now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const ONE_VCPU: f64 = 0.104 / 3600.0;

    /// The dollars for `hours` in which a job keeps asking for `wanted` functions, and each fails after `seconds`.
    fn cost(wanted: usize, seconds: u32, price: f64, hours: u32) -> f64 {
        let (mut budget, start, mut starting, mut dollars) = (StartBudget::new(), Instant::now(), Vec::new(), 0.0);
        for second in 0..3600 * hours {
            let now = start + second * SECOND;
            while starting.first().is_some_and(|&since| now - since >= seconds * SECOND) {
                starting.remove(0);
                budget.on_failure(starting.len(), now);
            }
            starting.resize(wanted.min(budget.room(now)), now);
            let billed = starting.len() as f64 * price;
            budget.on_waiting(billed, starting.first().map_or(Duration::ZERO, |&since| now - since), now);
            dollars += billed;
        }
        dollars
    }

    #[test]
    fn starts_that_hang_or_fail_cost_under_five_cents_in_the_first_hour_and_less_later() {
        for wanted in [1, 10, 20, 100] {
            for seconds in [1, 3, 30, 300] {
                assert!(cost(wanted, seconds, ONE_VCPU, 1) < 0.05, "{wanted} functions, {seconds} s");
                assert!((0.3..0.7).contains(&cost(wanted, seconds, ONE_VCPU, 24)), "{wanted} functions, {seconds} s");
            }
        }
        assert!(cost(20, 300, 5.8 * ONE_VCPU, 24) < 0.7);
    }

    #[test]
    fn one_failure_in_a_cold_round_leaves_the_others_their_chance() {
        let (mut budget, now) = (StartBudget::new(), Instant::now());
        budget.on_waiting(2.0 * ALLOWANCE, 5 * SECOND, now);
        assert_eq!((budget.on_failure(99, now), budget.room(now)), (None, 1));
        budget.on_ready(6 * SECOND);
        assert_eq!(budget.room(now), usize::MAX);
    }

    #[test]
    fn a_slow_start_that_has_succeeded_is_not_cut_short_again() {
        let (mut budget, now) = (StartBudget::new(), Instant::now());
        budget.on_waiting(2.0 * ALLOWANCE, 5 * SECOND, now);
        assert_eq!(budget.room(now), usize::MAX);
        budget.on_waiting(ALLOWANCE, 20 * SECOND, now);
        assert_eq!(budget.room(now), 1);
        budget.on_ready(40 * SECOND);
        budget.on_waiting(9.0 * ALLOWANCE, 60 * SECOND, now);
        assert_eq!(budget.room(now), usize::MAX);
    }
}
