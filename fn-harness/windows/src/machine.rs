//! The life of one key in one window.

use sponge_coders::time::{self, Millis};
use sponge_coders::{DecodeError, Pane, Reader, Timing, Window, put_timestamp, put_varint};

use crate::trigger::Progress;
use crate::{Clocks, OutputTime, Strategy};

/// The decision to emit a pane.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Firing {
    /// What the pane is called.
    pub pane: Pane,
    /// Its timestamp.
    pub timestamp: Millis,
}

/// Decides when the values of one key in one window are emitted. The values themselves are kept elsewhere.
#[derive(Debug, Clone, Default)]
pub struct PaneMachine {
    trigger: Progress,
    /// The combined timestamp of the new elements that were in time to hold the watermark.
    element_hold: Option<Millis>,
    has_new: bool,
    /// The watermark has passed the window, and its chance to be on time is gone.
    overdue: bool,
    panes: i64,
    on_time_panes: i64,
}

impl PaneMachine {
    /// The machine of a window whose first element arrives at `watermark`.
    pub fn new(window: &Window, watermark: Millis) -> Self {
        Self { overdue: watermark > window.max_timestamp(), ..Self::default() }
    }

    pub(crate) fn save(&self, out: &mut Vec<u8>) {
        self.trigger.save(out);
        out.push(u8::from(self.has_new) | u8::from(self.overdue) << 1 | u8::from(self.element_hold.is_some()) << 2);
        self.element_hold.into_iter().for_each(|hold| put_timestamp(out, hold));
        put_varint(out, self.panes);
        put_varint(out, self.on_time_panes);
    }

    pub(crate) fn load(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let (trigger, flags) = (Progress::load(reader)?, reader.byte()?);
        let element_hold = (flags & 4 != 0).then(|| reader.timestamp()).transpose()?;
        let (panes, on_time_panes) = (reader.varint()?, reader.varint()?);
        Ok(Self { trigger, element_hold, has_new: flags & 1 != 0, overdue: flags & 2 != 0, panes, on_time_panes })
    }

    /// Whether the window takes no more elements.
    pub fn is_closed(&self) -> bool {
        self.trigger.finished
    }

    /// Takes note of an element for an open window.
    pub fn on_element(&mut self, strategy: &Strategy, timestamp: Millis, clocks: &Clocks) {
        self.has_new = true;
        if strategy.output_time != OutputTime::EndOfWindow && !self.overdue && timestamp >= clocks.watermark {
            self.hold_at(strategy, timestamp);
        }
        strategy.trigger.on_element(&mut self.trigger, clocks.processing);
    }

    fn hold_at(&mut self, strategy: &Strategy, timestamp: Millis) {
        self.element_hold =
            Some(self.element_hold.map_or(timestamp, |held| strategy.output_time.combine(held, timestamp)));
    }

    /// Folds in the machine of a window that merges into `merged`, whose panes are then counted afresh.
    pub fn absorb(&mut self, strategy: &Strategy, other: Self, merged: &Window, watermark: Millis) {
        self.overdue = watermark > merged.max_timestamp();
        strategy.trigger.on_merge(&mut self.trigger, other.trigger, self.overdue);
        self.has_new |= other.has_new;
        if let Some(held) = other.element_hold {
            self.hold_at(strategy, held);
        }
        (self.panes, self.on_time_panes) = (0, 0);
    }

    /// Goes on with the count of a window that a merge has left the same, so that no two of its panes share an index.
    pub(crate) fn count_on_from(&mut self, before: &Self) {
        (self.panes, self.on_time_panes) = (before.panes, before.on_time_panes);
    }

    /// Fires if the trigger is ready or the window has expired, unless the pane would be empty and unwanted.
    pub fn poll(&mut self, strategy: &Strategy, window: &Window, clocks: &Clocks) -> Option<Firing> {
        let ended = clocks.watermark > window.max_timestamp();
        let timing = match (ended, self.overdue) {
            (false, _) => Timing::Early,
            (true, false) => Timing::OnTime,
            (true, true) => Timing::Late,
        };
        self.overdue = ended;
        if self.is_closed() {
            return None;
        } else if clocks.watermark > strategy.expiry(window) {
            self.trigger.finished = true;
        } else if strategy.trigger.is_ready(&self.trigger, ended, clocks) {
            strategy.trigger.on_fire(&mut self.trigger, ended, clocks);
        } else {
            return None;
        }

        let (last, max) = (self.is_closed(), window.max_timestamp());
        let timestamp = self.element_hold.take().map_or(max, |held| held.min(max));
        let wanted = std::mem::take(&mut self.has_new)
            || (timing == Timing::OnTime && strategy.empty_on_time_pane)
            || (last && strategy.empty_last_pane);
        wanted.then(|| {
            let on_time_index = if ended { self.on_time_panes } else { -1 };
            let pane = Pane { first: self.panes == 0, last, timing, index: self.panes, on_time_index };
            self.panes += 1;
            self.on_time_panes += i64::from(ended);
            Firing { pane, timestamp }
        })
    }

    /// Where the window holds the output watermark, beyond what the input watermark does.
    pub fn hold(&self, window: &Window) -> Millis {
        self.element_hold.map_or(time::END, |held| held.min(window.max_timestamp()))
    }

    /// The watermark, processing time and synchronized time from which [`Self::poll`] is worth calling again.
    pub fn wake_at(&self, strategy: &Strategy, window: &Window, clocks: &Clocks) -> [Millis; 3] {
        let last = if self.overdue || self.is_closed() { strategy.expiry(window) } else { window.max_timestamp() };
        let [processing, synchronized] = strategy.trigger.deadlines(&self.trigger, clocks);
        [last.saturating_add(1), processing, synchronized]
    }
}
