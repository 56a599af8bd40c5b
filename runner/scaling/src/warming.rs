//! When to warm sandboxes, and how many.
//!
//! Lambda bills an invocation for as long as it is open, but not a frozen sandbox. So the pool is warmed in rounds:
//! as many invocations as it should have sandboxes are open at once, and all are released when the last is ready.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// Lambda keeps an idle sandbox for some five to fifteen minutes.
const REFRESH_EVERY: Duration = Duration::from_secs(180);
/// How soon a round follows one that fell short, unless the job has functions at work. That doubles each time.
const RETRY_AFTER: Duration = Duration::from_secs(20);
/// A lost function is taken to need at least this long to be replaced.
const LEAST_START: Duration = Duration::from_secs(5);

pub(crate) struct WarmPool {
    /// The sandboxes that are known to be set up.
    sandboxes: usize,
    refresh_at: Instant,
    retry_at: Instant,
    retry_after: Duration,
    is_in_round: bool,
    /// When functions were lost, for as long as one takes to start.
    losses: VecDeque<Instant>,
    start: Duration,
}

impl WarmPool {
    pub fn new(now: Instant) -> Self {
        let losses = VecDeque::new();
        Self {
            sandboxes: 0,
            refresh_at: now,
            retry_at: now,
            retry_after: RETRY_AFTER,
            is_in_round: false,
            losses,
            start: LEAST_START,
        }
    }

    /// The ready functions to keep open beside a `target` that works, to take the place of the next that are lost.
    pub fn standby(&self, target: usize) -> usize {
        if target > 0 { self.losses.len() } else { 0 }
    }

    /// The sandboxes that it should have: the `warm` ones that the job asks for or, in a burst, one to spare.
    ///
    /// The others are made up for after the burst, since a round opens them all.
    pub fn size(&self, warm: usize, target: usize) -> usize {
        if warm == 0 || target == 0 { warm } else { target + self.standby(target) + 1 }
    }

    /// Whether a round is on. One starts here if the pool has less than its `size`, or is due to be refreshed.
    pub fn is_in_round(&mut self, size: usize, is_busy: bool, now: Instant) -> bool {
        self.losses.retain(|at| now - *at < self.start);
        if now >= self.refresh_at && !is_busy {
            (self.sandboxes, self.refresh_at) = (0, now + REFRESH_EVERY);
        }
        self.is_in_round |= self.sandboxes < size && (is_busy || now >= self.retry_at);
        self.is_in_round
    }

    pub fn end_round(&mut self, ready: usize, size: usize, now: Instant) {
        (self.is_in_round, self.sandboxes) = (false, self.sandboxes.max(ready));
        if ready < size {
            self.retry_at = now + self.retry_after;
            self.retry_after = REFRESH_EVERY.min(2 * self.retry_after);
        } else {
            self.retry_after = RETRY_AFTER;
        }
    }

    pub fn on_start(&mut self, took: Duration) {
        self.start = took.max(self.start.mul_f64(0.95)).max(LEAST_START);
    }

    pub fn on_loss(&mut self, now: Instant) {
        self.sandboxes = self.sandboxes.saturating_sub(1);
        self.losses.push_back(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_has_one_to_spare_and_a_standby_for_each_loss_until_a_start_is_over() {
        let start = Instant::now();
        let mut pool = WarmPool::new(start);
        assert!(pool.is_in_round(5, false, start));
        pool.end_round(5, 5, start);
        assert!(!pool.is_in_round(pool.size(5, 4), true, start));
        assert_eq!([pool.size(0, 4), pool.size(9, 5), pool.size(9, 0)], [0, 6, 9]);

        pool.on_loss(start);
        assert!(pool.is_in_round(5, true, start));
        assert_eq!((pool.standby(4), pool.standby(0), pool.size(5, 4)), (1, 0, 6));
        pool.end_round(6, 6, start);
        assert!(!pool.is_in_round(5, true, start + LEAST_START));
        assert_eq!(pool.standby(4), 0);
        assert!(pool.is_in_round(5, false, start + REFRESH_EVERY));
    }

    #[test]
    fn a_pool_that_stays_short_is_soon_tried_no_more_often_than_it_is_refreshed() {
        let start = Instant::now();
        let (mut pool, mut rounds) = (WarmPool::new(start), Vec::new());
        for second in 0..600 {
            let now = start + Duration::from_secs(second);
            if pool.is_in_round(20, false, now) {
                pool.end_round(10, 20, now);
                rounds.push(second);
            }
        }
        assert_eq!(rounds, [0, 20, 60, 140, 300, 480]);
    }
}
