//! How soon a source that had nothing to read is asked again.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// From one poll to the next, for an SDK's source, and for any that has long been quiet.
pub(super) const POLL_EVERY: Duration = Duration::from_millis(50);
const SOONEST: Duration = Duration::from_millis(2);
/// Polls add at most one part in this many to a pause in the input.
const PAUSE_PARTS: u32 = 10;
/// They take at most one part in this many of a core.
const CORE_PARTS: u32 = 4;

/// A poll of a native source is cheap, so it follows the pauses of its input.
pub(crate) struct Polling {
    /// For a native source.
    last_read: Option<Mutex<Instant>>,
}

impl Polling {
    pub fn new(is_native: bool) -> Self {
        Self { last_read: is_native.then(|| Instant::now().into()) }
    }

    pub(super) fn on_read(&self) {
        self.last_read.iter().for_each(|at| *at.lock() = Instant::now());
    }

    /// The time from the start of a poll that `took` so long, to the start of the next.
    pub(super) fn interval(&self, took: Duration) -> Duration {
        let quiet = self.last_read.as_ref().map(|at| at.lock().elapsed());
        quiet.map_or(POLL_EVERY, |quiet| (quiet / PAUSE_PARTS).max(took * CORE_PARTS).clamp(SOONEST, POLL_EVERY))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_native_source_is_asked_less_often_as_its_pause_grows() {
        let (polling, millis) = (Polling::new(true), Duration::from_millis);
        assert_eq!([0, 5, 500].map(|took| polling.interval(millis(took))), [SOONEST, millis(20), POLL_EVERY]);
        for (pause, interval) in [(40, millis(4)), (1000, POLL_EVERY)] {
            tokio::time::advance(millis(pause)).await;
            assert_eq!(polling.interval(Duration::ZERO), interval);
        }
        polling.on_read();
        assert_eq!(polling.interval(Duration::ZERO), SOONEST);
        assert_eq!(Polling::new(false).interval(Duration::ZERO), POLL_EVERY);
    }
}
