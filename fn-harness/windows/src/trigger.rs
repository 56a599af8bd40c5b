//! Triggers, and the state that one keeps per key and window.

use serde::{Deserialize, Serialize};

use sponge_coders::time::{self, Millis};
use sponge_coders::{DecodeError, Reader, put_varint};

use crate::Clocks;

/// A step from the arrival of a pane's first element to its deadline.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Adjustment {
    /// Later by this much.
    Delay(Millis),
    /// Up to the next multiple of `period`, which is positive, after `offset`.
    Align { period: Millis, offset: Millis },
}

/// When a window emits a pane.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Trigger {
    /// When the watermark passes the window, and for late data.
    Default,
    /// Whenever there is data.
    Always,
    /// Only when the window expires.
    Never,
    /// Once, after this many elements.
    Count(i64),
    /// Once, some processing time after the first element.
    ProcessingTime(Vec<Adjustment>),
    /// Once, when all work upstream has caught up with the arrival of the first element.
    SynchronizedProcessingTime,
    /// When the watermark passes the window; before that at each `early` firing, after it at each `late` one.
    #[allow(missing_docs)]
    EndOfWindow { early: Option<Box<Trigger>>, late: Option<Box<Trigger>> },
    /// Once, when all are ready.
    All(Vec<Trigger>),
    /// Once, when any is ready.
    Any(Vec<Trigger>),
    /// Each in turn, until it finishes.
    Each(Vec<Trigger>),
    /// Again and again.
    Repeat(Box<Trigger>),
    /// As `main`, until `until` is ready.
    #[allow(missing_docs)]
    OrFinally { main: Box<Trigger>, until: Box<Trigger> },
}

/// The state of one trigger, in the shape of that trigger. The default is that of a new window.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    pub finished: bool,
    /// A count or a deadline. For `EndOfWindow`, it is set once the on-time pane has fired.
    mark: Option<i64>,
    /// Grows on first use.
    children: Vec<Progress>,
}

static FRESH: Progress = Progress { finished: false, mark: None, children: Vec::new() };

impl Progress {
    pub fn save(&self, out: &mut Vec<u8>) {
        out.push(u8::from(self.finished) | u8::from(self.mark.is_some()) << 1);
        self.mark.into_iter().for_each(|mark| put_varint(out, mark));
        put_varint(out, self.children.len() as i64);
        self.children.iter().for_each(|child| child.save(out));
    }

    pub fn load(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let flags = reader.byte()?;
        let mark = (flags & 2 != 0).then(|| reader.varint()).transpose()?;
        let children = (0..reader.length()?).map(|_| Self::load(reader)).collect::<Result<_, _>>()?;
        Ok(Self { finished: flags & 1 != 0, mark, children })
    }

    fn child(&self, index: usize) -> &Self {
        self.children.get(index).unwrap_or(&FRESH)
    }

    fn child_mut(&mut self, index: usize) -> &mut Self {
        if self.children.len() <= index {
            self.children.resize_with(index + 1, Self::default);
        }
        &mut self.children[index]
    }
}

impl Trigger {
    /// Whether a pane can fire before the watermark has passed its window.
    pub fn fires_early(&self) -> bool {
        match self {
            Self::Default | Self::Never => false,
            Self::EndOfWindow { early, .. } => early.as_ref().is_some_and(|early| early.fires_early()),
            Self::All(parts) => parts.iter().all(Self::fires_early),
            Self::Any(_) | Self::Each(_) | Self::Repeat(_) | Self::OrFinally { .. } => {
                self.children().any(|(_, child)| child.fires_early())
            }
            Self::Always | Self::Count(_) | Self::ProcessingTime(_) | Self::SynchronizedProcessingTime => true,
        }
    }

    /// Whether it counts elements, which a partial combine would hide from it.
    pub fn counts_elements(&self) -> bool {
        self.contains(|part| matches!(part, Self::Count(2..)))
    }

    /// Whether the arrival of an element can make it ready.
    pub fn reacts_to_elements(&self) -> bool {
        self.contains(|part| matches!(part, Self::Count(_) | Self::Always))
    }

    /// Whether the passing of processing time can make it ready.
    pub fn uses_clock(&self) -> bool {
        self.contains(|part| matches!(part, Self::ProcessingTime(_) | Self::SynchronizedProcessingTime))
    }

    /// Whether the end of the window can make it ready.
    pub fn waits_for_watermark(&self) -> bool {
        self.contains(|part| matches!(part, Self::Default | Self::EndOfWindow { .. }))
    }

    /// Whether it, or any trigger inside it, is `wanted`.
    fn contains(&self, wanted: fn(&Self) -> bool) -> bool {
        wanted(self) || self.children().any(|(_, child)| child.contains(wanted))
    }

    fn children(&self) -> impl Iterator<Item = (usize, &Trigger)> {
        let (list, pair): (&[Trigger], _) = match self {
            Self::All(parts) | Self::Any(parts) | Self::Each(parts) => (parts, [None, None]),
            Self::EndOfWindow { early, late } => (&[], [early.as_deref(), late.as_deref()]),
            Self::OrFinally { main, until } => (&[], [Some(&**main), Some(&**until)]),
            Self::Repeat(inner) => (&[], [Some(&**inner), None]),
            _ => (&[], [None, None]),
        };
        list.iter().enumerate().chain(pair.into_iter().enumerate().filter_map(|(index, child)| Some((index, child?))))
    }

    /// The one child that is running, for the triggers that run theirs in turn.
    fn only_running(&self, state: &Progress) -> Option<usize> {
        match self {
            Self::Each(parts) => Some((0..parts.len()).take_while(|&index| state.child(index).finished).count()),
            Self::EndOfWindow { .. } => Some(usize::from(state.mark.is_some())),
            _ => None,
        }
    }

    fn running<'a>(&'a self, state: &Progress) -> impl Iterator<Item = (usize, &'a Trigger)> + use<'a> {
        let only = self.only_running(state);
        self.children().filter(move |(index, _)| only.is_none_or(|only| only == *index))
    }

    /// Takes note of an element that arrives at processing time `now`.
    pub(crate) fn on_element(&self, state: &mut Progress, now: Millis) {
        match self {
            _ if state.finished => {}
            Self::Default | Self::Always | Self::Never => {}
            Self::Count(_) => *state.mark.get_or_insert(0) += 1,
            Self::SynchronizedProcessingTime => drop(state.mark.get_or_insert(now)),
            Self::ProcessingTime(steps) => drop(state.mark.get_or_insert_with(|| steps.iter().fold(now, adjust))),
            _ => self.running(state).for_each(|(index, child)| child.on_element(state.child_mut(index), now)),
        }
    }

    /// Whether it wants to fire. `ended` says that the watermark has passed the window.
    pub(crate) fn is_ready(&self, state: &Progress, ended: bool, clocks: &Clocks) -> bool {
        let ready = |(index, child): (usize, &Trigger)| child.is_ready(state.child(index), ended, clocks);
        match self {
            _ if state.finished => false,
            Self::Default => ended,
            Self::Always => true,
            Self::Never => false,
            Self::Count(count) => state.mark.is_some_and(|seen| seen >= *count),
            Self::ProcessingTime(_) => state.mark.is_some_and(|deadline| clocks.processing >= deadline),
            Self::SynchronizedProcessingTime => state.mark.is_some_and(|arrival| clocks.synchronized >= arrival),
            Self::EndOfWindow { .. } if ended && state.mark.is_none() => true,
            Self::All(_) => self.children().all(|child| state.child(child.0).finished || ready(child)),
            _ => self.running(state).any(ready),
        }
    }

    /// Moves on after a firing that [`Self::is_ready`] asked for.
    pub(crate) fn on_fire(&self, state: &mut Progress, ended: bool, clocks: &Clocks) {
        let finished = Progress { finished: true, ..Progress::default() };
        match self {
            Self::Default | Self::Always | Self::Never => {}
            Self::EndOfWindow { late, .. } if ended && state.mark.is_none() => {
                *state = Progress { finished: late.is_none(), mark: Some(0), children: Vec::new() };
            }
            Self::OrFinally { until, .. } if until.is_ready(state.child(1), ended, clocks) => *state = finished,
            Self::OrFinally { main, .. } => {
                main.on_fire(state.child_mut(0), ended, clocks);
                state.finished = state.child(0).finished;
            }
            Self::Each(parts) => {
                for (index, child) in self.running(state) {
                    child.on_fire(state.child_mut(index), ended, clocks);
                }
                state.finished = self.only_running(state) == Some(parts.len());
            }
            Self::EndOfWindow { .. } | Self::Repeat(_) => {
                for (index, child) in self.running(state) {
                    let child_state = state.child_mut(index);
                    child.on_fire(child_state, ended, clocks);
                    if child_state.finished {
                        *child_state = Progress::default();
                    }
                }
            }
            _ => *state = finished,
        }
    }

    /// Folds in the state of another window. `ended` says that the watermark has passed the merged one.
    pub(crate) fn on_merge(&self, state: &mut Progress, mut other: Progress, ended: bool) {
        state.finished &= other.finished;
        state.mark = match (self, state.mark, other.mark) {
            (Self::EndOfWindow { .. }, a, b) => a.or(b).filter(|_| ended),
            (Self::Count(_), Some(a), Some(b)) => Some(a + b),
            (_, Some(a), Some(b)) => Some(a.min(b)),
            (_, a, b) => a.or(b),
        };
        if !(state.children.is_empty() && other.children.is_empty()) {
            for (index, child) in self.children() {
                child.on_merge(state.child_mut(index), std::mem::take(other.child_mut(index)), ended);
            }
        }
    }

    /// The next processing time, and the next synchronized one, that could make it ready.
    pub(crate) fn deadlines(&self, state: &Progress, clocks: &Clocks) -> [Millis; 2] {
        let after = |now| state.mark.filter(|&deadline| deadline > now).unwrap_or(time::END);
        match self {
            _ if state.finished => [time::END; 2],
            Self::ProcessingTime(_) => [after(clocks.processing), time::END],
            Self::SynchronizedProcessingTime => [time::END, after(clocks.synchronized)],
            _ => self
                .running(state)
                .map(|(index, child)| child.deadlines(state.child(index), clocks))
                .fold([time::END; 2], |a, b| [a[0].min(b[0]), a[1].min(b[1])]),
        }
    }
}

fn adjust(time: Millis, step: &Adjustment) -> Millis {
    match *step {
        Adjustment::Delay(delay) => time.saturating_add(delay),
        Adjustment::Align { period, offset } => time.saturating_add(offset.saturating_sub(time).rem_euclid(period)),
    }
}
