//! A queue of input, and the operator that processes it.

use std::sync::Arc;

use sponge_coders::time;
use sponge_coders::time::Millis;
use sponge_operator::{Operator, Pending, Queued, Scope};
use sponge_operators::{MeteredExecutor, TaskContext, new_operator};
use sponge_state::{KeyGroups, LoadError, UNEXPECTED, compute};
use sponge_store::Records;
use sponge_windows::Holds;
use tokio::time::Instant;

use super::pacing::Pacer;
use super::queue::InputQueue;

enum State {
    /// It keeps nothing between steps, so each step gets an operator of its own.
    Stateless {
        running: usize,
    },
    Idle(Box<dyn Operator>),
    /// Its operator is with a step.
    Running,
    /// Its operator is writing a snapshot.
    Saving,
}

/// How its state stands to the last checkpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Saved {
    /// It has never had any.
    Blank,
    Not,
    /// A checkpoint has it, but for what has changed since.
    Earlier,
}

/// What is known of a partition of a source.
#[derive(Default)]
pub(crate) struct SourceState {
    /// The function that it belongs to.
    pub function: Option<Arc<MeteredExecutor>>,
    /// Whether its last bundle was stopped while it still had something to read.
    pub has_more: bool,
    /// Whether its router has found that it cannot keep up.
    pub is_behind: bool,
}

/// The input of a step that starts.
pub(crate) struct Taken {
    pub input: Vec<Queued>,
    pub operator: Box<dyn Operator>,
    pub elements: usize,
    /// Where the step holds the watermark.
    pub hold: Millis,
    pub watermark_after: Millis,
}

pub(crate) struct Partition {
    queue: InputQueue,
    state: State,
    saved: Saved,
    pending: Pending,
    key_groups: Option<KeyGroups>,
    /// One for each running step.
    step_holds: Holds,
    /// The elements that its running steps have taken.
    leased: usize,
    /// Whether its last step took no input.
    was_passed_over: bool,
    /// When its next step is worth a bundle.
    pub rests_until: Instant,
    pub pacer: Pacer,
    pub source: SourceState,
}

impl Partition {
    pub fn new(task: &Arc<TaskContext>, key_groups: Option<KeyGroups>) -> Self {
        Self {
            queue: InputQueue::new(),
            state: if task.plan.keeps_state() {
                State::Idle(new_operator(task))
            } else {
                State::Stateless { running: 0 }
            },
            saved: Saved::Blank,
            pending: Pending::NOTHING,
            key_groups,
            step_holds: Holds::default(),
            leased: 0,
            was_passed_over: false,
            rests_until: Instant::now(),
            pacer: Pacer::new(),
            source: SourceState::default(),
        }
    }

    pub fn queue(&self) -> &InputQueue {
        &self.queue
    }

    pub fn queue_mut(&mut self) -> &mut InputQueue {
        &mut self.queue
    }

    pub fn pending(&self) -> &Pending {
        &self.pending
    }

    pub fn key_groups(&self) -> Option<&KeyGroups> {
        self.key_groups.as_ref()
    }

    pub fn was_passed_over(&self) -> bool {
        self.was_passed_over
    }

    /// The number of its steps that have not committed. Writing a snapshot counts as one.
    pub fn running(&self) -> usize {
        match self.state {
            State::Stateless { running } => running,
            State::Idle(_) => 0,
            State::Running | State::Saving => 1,
        }
    }

    /// For a source, with those that are in a bundle.
    pub fn restrictions(&self) -> usize {
        self.queue.restrictions() + self.leased
    }

    /// The earliest stamp of the input that it has not committed.
    pub fn input_hold(&self) -> Millis {
        self.queue.hold().min(self.step_holds.earliest())
    }

    /// The watermark at its head, given that of its channel.
    pub fn watermark(&self, channel: Millis) -> Millis {
        channel.min(self.input_hold())
    }

    /// Whether it would have nothing left to do if its input had ended.
    pub fn is_finished(&self) -> bool {
        self.running() == 0 && self.queue.is_empty() && self.pending.wake_at.watermark == time::END
    }

    /// Begins a step on up to so many `elements` and `bytes`. Returns `None` if its operator is away.
    pub fn begin_step(
        &mut self,
        task: &Arc<TaskContext>,
        (elements, bytes): (usize, usize),
        channel: Millis,
        overlaps: bool,
    ) -> Option<Taken> {
        let operator = match &mut self.state {
            State::Stateless { running } => {
                *running += 1;
                new_operator(task)
            }
            _ => self.take_operator(State::Running)?,
        };
        let (before, input) = (self.watermark(channel), self.queue.take(elements, bytes));
        let elements = input.iter().map(|item| item.batch.rows()).sum();
        // Were steps that overlap to inherit each other's holds, the watermark would never move.
        let hold = input.iter().map(|item| item.stamp).min().filter(|_| overlaps).unwrap_or(before);
        let watermark_after = self.watermark(channel);
        self.step_holds.add(hold);
        self.leased += elements;
        self.was_passed_over = elements == 0;
        Some(Taken { input, operator, elements, hold, watermark_after })
    }

    /// Ends a step that [`Self::begin_step`] has given `elements` and a `hold`.
    pub fn end_step(&mut self, operator: Box<dyn Operator>, elements: usize, hold: Millis) {
        self.step_holds.release(hold);
        self.leased -= elements;
        if let State::Stateless { running } = &mut self.state {
            *running -= 1;
        } else {
            self.on_changed(operator.pending());
            self.state = State::Idle(operator);
        }
    }

    fn on_changed(&mut self, pending: Pending) {
        self.pending = pending;
        if self.saved == Saved::Blank {
            self.saved = Saved::Not;
        }
    }

    fn take_operator(&mut self, meanwhile: State) -> Option<Box<dyn Operator>> {
        match std::mem::replace(&mut self.state, meanwhile) {
            State::Idle(operator) => Some(operator),
            other => {
                self.state = other;
                None
            }
        }
    }

    /// Gives out its operator to write the next snapshot, unless it has no state.
    pub fn begin_snapshot(&mut self) -> Option<(Box<dyn Operator>, Scope)> {
        let scope = match self.saved {
            Saved::Blank => return None,
            Saved::Not => Scope::Everything,
            Saved::Earlier => Scope::Changes,
        };
        let operator = self.take_operator(State::Saving)?;
        self.saved = Saved::Earlier;
        Some((operator, scope))
    }

    pub fn end_snapshot(&mut self, operator: Box<dyn Operator>) {
        self.state = State::Idle(operator);
    }

    /// Has its next snapshot hold all of its state.
    pub fn unsave(&mut self) {
        if self.saved == Saved::Earlier {
            self.saved = Saved::Not;
        }
    }

    /// See [`Operator::restore`].
    pub fn restore(&mut self, records: &Records, groups: &KeyGroups) -> Result<(), LoadError> {
        let State::Idle(operator) = &mut self.state else { return Err(UNEXPECTED.into()) };
        compute(records.0.len(), || operator.restore(records, groups))?;
        let pending = operator.pending();
        self.on_changed(pending);
        Ok(())
    }
}
