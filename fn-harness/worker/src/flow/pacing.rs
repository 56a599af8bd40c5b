//! How long a partition of a stream rests between bundles, so that a trickle costs little.
//!
//! Every bundle has an overhead, however few elements it has. So a partition that keeps up lets its input gather: until
//! its overhead is a small part of its time, and no longer than its share of the latency target. A rest counts from the
//! start of the last bundle, so one that was long enough is followed by none.

use std::time::Duration;

use tokio::time::Instant;

/// A source rests until its bundles take one part in this many of a core, and any other stage twice that.
const PARTS_OF_A_CORE: u32 = 100;

/// A bundle also costs the threads that it wakes, and a step of each task behind it, which its own time does not show.
const LEAST_OVERHEAD: Duration = Duration::from_micros(2500);

/// Timers end on a whole millisecond, and a thread has to wake. So a rest may be this much longer than was meant.
const OVERSLEEP: Duration = Duration::from_millis(2);

/// A bundle with this many elements is worth its overhead.
const WORTHWHILE_ELEMENTS: u64 = 2000;
/// After this many rests, a source is tried without one.
const RESTS_BETWEEN_TRIALS: u32 = 6;
/// The first and the longest time for which it then goes on without.
const TRIAL: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));

/// A bundle that has finished.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PacedBundle {
    pub took: Duration,
    /// The partitions of its task that run such bundles.
    pub partitions: u32,
    /// The longest rest that the latency target allows.
    pub longest_rest: Duration,
}

pub(crate) struct Pacer {
    /// About the least that a bundle has lately taken.
    overhead: Duration,

    pace: Pace,
    trial: Duration,
}

/// A source that ends its own bundles does not say whether it had more. One that has, reads about as much in a bundle
/// whether it has rested or not.
#[derive(Debug, Clone, Copy)]
enum Pace {
    Resting { rests_left: u32 },
    Hurrying { read_after_rest: u64, until: Instant },
}

impl Pacer {
    pub fn new() -> Self {
        Self { overhead: Duration::from_secs(3600), pace: Pace::Resting { rests_left: 1 }, trial: TRIAL.0 }
    }

    fn observe(&mut self, bundle: PacedBundle) -> Duration {
        self.overhead = bundle.took.min(self.overhead.mul_f64(1.05) + Duration::from_micros(1));
        self.overhead.max(LEAST_OVERHEAD) * PARTS_OF_A_CORE * bundle.partitions.max(1)
    }

    /// The time from the start of a bundle of a stage to the start of its next.
    pub fn after_stage(&mut self, bundle: PacedBundle) -> Duration {
        (self.observe(bundle) / 2).min(bundle.longest_rest.saturating_sub(OVERSLEEP))
    }

    /// The same for a source. `has_more` if it is known to have stopped before the end of its input.
    pub fn after_source(&mut self, bundle: PacedBundle, read: u64, has_more: bool, now: Instant) -> Duration {
        // Even the shortest rest keeps it from polling in a loop.
        let rest = self.observe(bundle).min(bundle.longest_rest.saturating_sub(OVERSLEEP).max(OVERSLEEP / 4));
        if read == 0 {
            if let Pace::Hurrying { .. } = self.pace {
                (self.pace, self.trial) = (Pace::Resting { rests_left: RESTS_BETWEEN_TRIALS }, TRIAL.0);
            }
            return rest;
        }

        if has_more || read >= WORTHWHILE_ELEMENTS {
            return Duration::ZERO;
        }
        (self.pace, self.trial) = match self.pace {
            Pace::Resting { rests_left: 0 } => {
                (Pace::Hurrying { read_after_rest: read, until: now + self.trial }, self.trial)
            }
            Pace::Resting { rests_left } => (Pace::Resting { rests_left: rests_left - 1 }, self.trial),
            Pace::Hurrying { read_after_rest, .. } if 2 * read < read_after_rest => {
                (Pace::Resting { rests_left: RESTS_BETWEEN_TRIALS }, TRIAL.0)
            }
            Pace::Hurrying { until, .. } if now >= until => {
                (Pace::Resting { rests_left: 0 }, TRIAL.1.min(4 * self.trial))
            }
            hurrying => (hurrying, self.trial),
        };
        if let Pace::Resting { .. } = self.pace { rest } else { Duration::ZERO }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OVERHEAD: Duration = Duration::from_millis(4);

    /// The bundles and the elements of a minute, for a source that reads up to `most` of what arrives at `rate`.
    fn minute(rate: u64, most: u64) -> (u64, u64) {
        let (mut pacer, start) = (Pacer::new(), Instant::now());
        let (mut elapsed, mut bundles, mut total) = (Duration::ZERO, 0, 0);
        while elapsed < Duration::from_secs(60) {
            let read = (rate * elapsed.as_millis() as u64 / 1000 - total).min(most);
            let bundle = PacedBundle { took: OVERHEAD, partitions: 1, longest_rest: Duration::from_millis(500) };
            elapsed += pacer.after_source(bundle, read, false, start + elapsed).max(OVERHEAD);
            (bundles, total) = (bundles + 1, total + read);
        }
        (bundles, total)
    }

    #[test]
    fn a_trickle_takes_a_few_bundles_a_second() {
        assert!(minute(0, u64::MAX).0 < 160);
        for rate in [1, 100, 1000] {
            let (bundles, read) = minute(rate, u64::MAX);
            assert!(bundles < 200 && read >= 59 * rate, "{bundles} bundles for {read} elements");
        }
    }

    #[test]
    fn a_source_that_reads_little_at_a_time_is_not_throttled() {
        let unpaced = 10 * 60_000 / OVERHEAD.as_millis() as u64;
        assert!(minute(1_000_000, 10).1 > unpaced * 95 / 100);
    }
}
