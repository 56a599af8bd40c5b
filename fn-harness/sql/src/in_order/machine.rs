//! The logic of an ordered transform, and what it is given.

use anyhow::Result;
use arrow::array::{ArrayRef, BooleanArray};
use sponge_coders::time::Millis;
use sponge_native::{Group, PLACED, emit_group};
use sponge_operator::{Collector, Counts};
use sponge_rows::Frame;

/// Some rows of one window that no longer wait.
#[derive(Default)]
pub(crate) struct Ready {
    pub inputs: Vec<Input>,
    /// The input and the row of each that is new, in order.
    pub order: Vec<(usize, u32)>,
    pub groups: usize,
    /// No row before this is still to come, unless it is later than the input allows.
    pub watermark: Millis,
    /// If the window has ended, the time for what is emitted only because of that.
    pub ends_at: Option<Millis>,
    /// The input whose rows each have their own windows and pane, and those columns. None of its rows are kept.
    pub places: Option<(usize, Vec<ArrayRef>)>,
}

pub(crate) struct Input {
    /// Those that were kept, and then the new ones.
    pub rows: Frame,
    pub kept: usize,
    /// The group of each row.
    pub groups: Vec<usize>,
}

/// How many rows a group has of each input.
pub(crate) struct Tally<'a> {
    pub kept: &'a [usize],
    pub new: &'a [usize],
    /// Whether one of the new rows is [marked](Machine::marks).
    pub is_marked: bool,
    pub has_ended: bool,
}

/// The most that a group ever needs of one input.
#[derive(Clone, Copy)]
pub(crate) struct Retention {
    /// So many rows.
    pub count: usize,
    /// None that is this much behind the watermark.
    pub age: Option<Millis>,
    /// Whether a late row is kept at its time, and not as the last.
    pub by_time: bool,
}

impl Retention {
    pub const ALL: Self = Self { count: usize::MAX, age: None, by_time: false };
    pub const NOTHING: Self = Self { count: 0, ..Self::ALL };

    /// The time before which no row is needed.
    pub fn horizon(self, watermark: Millis) -> Millis {
        self.age.map_or(Millis::MIN, |age| watermark.saturating_sub(age))
    }
}

pub(crate) trait Machine: Send + Sync + 'static {
    /// Emits what the new rows give, and returns for each input the rows to keep, in any order.
    ///
    /// A group that keeps an earlier row also keeps all that came after it, and those that the machine has not asked for.
    fn advance(&self, ready: &Ready, output: &mut Output<'_>) -> Result<Vec<Vec<u32>>>;

    /// How many of the kept rows of a group it needs of this input, from the oldest on.
    fn needs(&self, input: usize, group: &Tally<'_>) -> usize {
        group.kept[input]
    }

    /// Which new rows of its first input make a difference to what it [needs](Self::needs).
    fn marks(&self, _new: &Frame) -> Result<Option<BooleanArray>> {
        Ok(None)
    }

    fn retention(&self, _input: usize) -> Retention {
        Retention::ALL
    }

    /// Whether the end of a window has it emit the rows that it keeps of its first input.
    fn flushes_at_end(&self) -> bool {
        false
    }

    /// Whether it emits nothing before the window ends.
    fn waits_for_end(&self) -> bool {
        false
    }

    /// Whether it has a result for an input with no rows.
    fn answers_no_rows(&self) -> bool {
        false
    }
}

/// Where a machine emits.
pub(crate) struct Output<'a> {
    pub collector: &'a mut Collector,
    pub counts: &'a mut Counts,
}

impl Output<'_> {
    pub fn emit(&mut self, rows: Frame) -> Result<()> {
        self.emit_as(0, rows)
    }

    /// For rows that end with the columns of their [places](Ready::places).
    pub fn emit_placed(&mut self, rows: Frame) -> Result<()> {
        self.emit_as(PLACED, rows)
    }

    fn emit_as(&mut self, input: usize, rows: Frame) -> Result<()> {
        let Some(&time) = rows.times.values().first() else { return Ok(()) };
        emit_group(self.collector, Group { time, place: rows.place.clone(), packs: vec![(input, rows)] })
    }
}
