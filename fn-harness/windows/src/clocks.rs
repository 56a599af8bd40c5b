//! The three clocks that triggers and timers go by.

use serde::{Deserialize, Serialize};
use sponge_coders::time::{self, Millis};

/// The times that decisions depend on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Clocks {
    /// The input watermark.
    pub watermark: Millis,
    /// The processing time.
    pub processing: Millis,
    /// The processing time up to which all work upstream is done.
    pub synchronized: Millis,
}

impl Clocks {
    /// As a wake-up time: never, on any clock.
    pub const NEVER: Self = Self { watermark: time::END, processing: time::END, synchronized: time::END };

    /// Whether any of these clocks has reached its time in `wake_at`.
    pub fn have_reached(&self, wake_at: &Self) -> bool {
        let reached = |now: Millis, at: Millis| at != time::END && at <= now;
        reached(self.watermark, wake_at.watermark)
            || reached(self.processing, wake_at.processing)
            || reached(self.synchronized, wake_at.synchronized)
    }
}

/// What makes the timers of a family fire.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum TimerDomain {
    /// The watermark.
    Event,
    /// The clock.
    Processing,
    /// The runner sets one for each key and window, and the window's expiry fires it.
    Expiry,
}
