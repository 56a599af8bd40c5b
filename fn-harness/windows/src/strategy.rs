//! What a windowing strategy says about grouping.

use serde::{Deserialize, Serialize};

use sponge_coders::Window;
use sponge_coders::time::{self, Millis};

use crate::{Merging, Trigger};

/// Which timestamp a pane gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum OutputTime {
    /// The last instant of its window.
    EndOfWindow,
    /// That of its earliest element.
    Earliest,
    /// That of its latest element.
    Latest,
}

impl OutputTime {
    /// Folds two candidates into one.
    pub fn combine(self, a: Millis, b: Millis) -> Millis {
        if self == Self::Earliest { a.min(b) } else { a.max(b) }
    }
}

/// When and how the groups of a collection are emitted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Strategy {
    /// Who merges windows.
    pub merging: Merging,
    /// When panes fire.
    pub trigger: Trigger,
    /// Whether a pane repeats the values of those before it.
    pub accumulating: bool,
    /// Which timestamp a pane gets.
    pub output_time: OutputTime,
    /// How long a window stays open after the watermark has passed it.
    pub allowed_lateness: Millis,
    /// Whether the on-time pane fires even with nothing new in it.
    pub empty_on_time_pane: bool,
    /// Whether the last pane fires even with nothing new in it.
    pub empty_last_pane: bool,
}

impl Default for Strategy {
    fn default() -> Self {
        Self {
            merging: Merging::Never,
            trigger: Trigger::Default,
            accumulating: false,
            output_time: OutputTime::EndOfWindow,
            allowed_lateness: 0,
            empty_on_time_pane: true,
            empty_last_pane: false,
        }
    }
}

impl Strategy {
    /// Whether each window has one pane, when the watermark passes it, that holds the watermark no earlier.
    pub fn fires_once(&self) -> bool {
        self.merging == Merging::Never
            && !self.trigger.fires_early()
            && self.allowed_lateness == 0
            && self.output_time == OutputTime::EndOfWindow
    }

    /// The last watermark at which `window` is still open.
    #[inline]
    pub fn expiry(&self, window: &Window) -> Millis {
        let max = window.max_timestamp();
        max.saturating_add(self.allowed_lateness).min(time::GLOBAL_WINDOW_MAX).max(max).min(time::END - 1)
    }
}
