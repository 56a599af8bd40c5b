//! The rate at which elements arrive at a source: those that it reads, over the event time that they span.
//!
//! That does not depend on how fast they are read, so it stays the same through a stall.

use std::time::Duration;

use sponge_operators::Ratio;
use tokio::time::Instant;

/// A watermark that has stood still for this long tells nothing.
const STALE_AFTER: Duration = Duration::from_secs(2);

const LONGEST_GAP: Duration = Duration::from_millis(250);
/// What the few bundles that are behind show is taken down by this many.
const STANDARD_ERRORS: f64 = 2.0;

#[derive(Default)]
struct Estimate {
    rate: Ratio<300>,
    at: Option<Instant>,
    /// The time by which it fades. That stands still in a stall, so the first few elements after one are not all it knows.
    clock: Option<Instant>,
}

impl Estimate {
    fn add(&mut self, now: Instant, elements: f64, seconds: f64) {
        let passed = self.at.replace(now).map_or(Duration::ZERO, |at| LONGEST_GAP.min(now - at));
        let clock = *self.clock.insert(self.clock.unwrap_or(now) + passed);
        // A ratio keeps its last value unless it has something above.
        self.rate.add(clock, elements.max(f64::MIN_POSITIVE), seconds);
    }

    fn within(&self, age: Duration, now: Instant) -> Option<f64> {
        self.rate.get().filter(|_| self.at.is_some_and(|at| now - at <= age))
    }
}

#[derive(Default)]
pub(crate) struct Arrivals {
    overall: Estimate,
    /// From the bundles that were behind. The first of a burst spans little time, and would count for little in the other.
    behind: Estimate,
    /// The elements of bundles that did not move the watermark. They belong to its next step.
    carried: f64,
}

impl Arrivals {
    /// Takes a bundle that has moved the watermarks of its restrictions by these `seconds` in all.
    pub fn observe(&mut self, now: Instant, elements: f64, seconds: f64, is_behind: bool) {
        if seconds <= 0.0 {
            self.carried += elements;
            return;
        }
        let elements = elements + std::mem::take(&mut self.carried);
        self.overall.add(now, elements, seconds);
        if is_behind {
            if self.behind.within(LONGEST_GAP * 2, now).is_none() {
                self.behind = Estimate::default();
            }
            self.behind.add(now, elements, seconds);
        }
    }

    /// The elements in a second, for one restriction.
    pub fn rate(&self, now: Instant, tick: Duration) -> Option<f64> {
        let overall = self.overall.within(STALE_AFTER.max(2 * tick), now)?;
        // A few elements more than usual may be chance, or a watermark that moves in steps.
        let certain_share = 1.0 - STANDARD_ERRORS / self.behind.rate.above().sqrt();
        Some(self.behind.within(2 * tick, now).map_or(overall, |rate| overall.max(rate * certain_share)))
    }
}
