//! The window functions that every SDK shares.

use serde::{Deserialize, Serialize};

use sponge_coders::Window;
use sponge_coders::time::Millis;

/// A window function that the runner can apply itself. All spans are positive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum WindowFn {
    /// Windows of `size` that start every `period`. Fixed windows have the two equal.
    Sliding { size: Millis, period: Millis, offset: Millis },
    /// A window of `gap` from each element, merged with those that it overlaps.
    Sessions { gap: Millis },
}

impl WindowFn {
    /// Visits the windows of an element at `timestamp`.
    #[inline]
    pub fn assign(self, timestamp: Millis, mut visit: impl FnMut(Window)) {
        match self {
            Self::Sessions { gap } => visit(Window::Interval { start: timestamp, end: timestamp.saturating_add(gap) }),
            Self::Sliding { size, period, offset } => {
                let mut start = timestamp.saturating_sub(timestamp.saturating_sub(offset).rem_euclid(period));
                while start > timestamp.saturating_sub(size) {
                    visit(Window::Interval { start, end: start.saturating_add(size) });
                    start = start.saturating_sub(period);
                }
            }
        }
    }
}

/// Who merges the windows of a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Merging {
    /// Nobody.
    Never,
    /// The runner merges intervals that overlap.
    Sessions,
    /// The SDK is asked.
    Custom,
}
