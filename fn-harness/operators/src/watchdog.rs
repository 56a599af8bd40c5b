//! Notices a bundle that hangs: one that neither takes another element nor emits one.

use std::time::Duration;

use tokio::time::Instant;

/// When a stalled bundle of a stream is first named. Elements of a batch often take long.
const NAME_AFTER_IN_STREAM: Duration = Duration::from_secs(30);
const NAME_AFTER_IN_BATCH: Duration = Duration::from_secs(300);

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Alarm {
    /// It has stood still for this long, and the log should know.
    Stalled(Duration),
    /// It has stood still for its whole limit, and is to be given up.
    Hung(Duration),
}

pub(crate) struct Watchdog {
    limit: Option<Duration>,
    /// Doubles with each alarm.
    name_after: Duration,
    moved_at: Instant,
    elements: u64,
}

impl Watchdog {
    pub fn new(limit: Option<Duration>, is_bounded: bool, now: Instant) -> Self {
        let name_after = if is_bounded { NAME_AFTER_IN_BATCH } else { NAME_AFTER_IN_STREAM };
        Self { limit, name_after, moved_at: now, elements: 0 }
    }

    pub fn on_progress(&mut self, now: Instant) {
        self.moved_at = now;
    }

    /// Takes the number of elements that the bundle has counted so far. If one has ended, returns how long that took.
    pub fn on_count(&mut self, elements: u64, now: Instant) -> Option<Duration> {
        let before = std::mem::replace(&mut self.elements, elements);
        if elements == before {
            return None;
        }
        let stood_for = self.still_for(now);
        self.on_progress(now);
        (before > 0).then_some(stood_for)
    }

    pub fn still_for(&self, now: Instant) -> Duration {
        now - self.moved_at
    }

    pub fn check(&mut self, now: Instant) -> Option<Alarm> {
        let still_for = self.still_for(now);
        if self.limit.is_some_and(|limit| still_for >= limit) {
            return Some(Alarm::Hung(still_for));
        }
        if still_for < self.name_after {
            return None;
        }
        self.name_after *= 2;
        Some(Alarm::Stalled(still_for))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bundle_is_named_ever_less_often_and_given_up_only_if_it_stands_still() {
        let (start, seconds) = (Instant::now(), Duration::from_secs);
        let mut watchdog = Watchdog::new(Some(seconds(100)), false, start);
        let mut alarms = Vec::new();
        for now in (0..=600).map(|second| (second, start + seconds(second))) {
            watchdog.on_count(now.0.min(500), now.1);
            alarms.extend(watchdog.check(now.1));
        }
        assert_eq!(alarms, [Alarm::Stalled(seconds(30)), Alarm::Stalled(seconds(60)), Alarm::Hung(seconds(100))]);
    }
}
