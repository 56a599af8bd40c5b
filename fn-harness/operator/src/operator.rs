//! The trait that every kind of task implements.

use futures_util::future::BoxFuture;
use sponge_coders::time::{self, Millis};
use sponge_state::{DiskError, KeyGroups, LoadError, UNEXPECTED};
use sponge_store::{Changes, Records};
use sponge_windows::Clocks;

use crate::error::JobError;
use crate::step::Step;

/// The logic and the state of one partition. One that keeps nothing between steps needs only [`Self::process`].
pub trait Operator: Send {
    /// Processes the step's input, and whatever its clocks have made due.
    fn process<'a>(&'a mut self, step: &'a mut Step) -> BoxFuture<'a, Result<(), JobError>>;

    /// What its state waits for. This is asked after each step and each restore.
    fn pending(&self) -> Pending {
        Pending::NOTHING
    }

    /// Writes its state as records. This never happens during a step.
    fn snapshot(&mut self, _scope: Scope, _changes: &mut Changes) -> Result<(), DiskError> {
        Ok(())
    }

    /// Takes in what belongs to `groups` of the next records of a snapshot. The records of one snapshot come in
    /// order, and before any of the next.
    fn restore(&mut self, _records: &Records, _groups: &KeyGroups) -> Result<(), LoadError> {
        Err(UNEXPECTED.into())
    }
}

/// How much a snapshot holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// What has changed since the last.
    Changes,
    /// All of the state.
    Everything,
}

/// What the worker knows of a partition's state between steps.
#[derive(Debug, Clone, Copy)]
pub struct Pending {
    /// Where the state holds the output watermark.
    pub hold: Millis,
    /// The times from which it wants a step, even with no input.
    pub wake_at: Clocks,
    /// It wants a step once its side inputs have moved on from this revision.
    pub side_revision: Option<u64>,
}

impl Pending {
    /// It holds nothing, and wants a step only for input.
    pub const NOTHING: Self = Self { hold: time::END, wake_at: Clocks::NEVER, side_revision: None };
}
