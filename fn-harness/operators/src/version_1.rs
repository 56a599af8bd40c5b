//! The one migration of checkpoints and savepoints of version 1: it writes their records as today's operators keep them.
//!
//! The first byte of a key of version 1 says what the record is. They must be added in the order of their keys.

use std::sync::Arc;

use sponge_coders::time::{self, Millis};
use sponge_coders::{Batch, DecodeError, Reader, Timer, TimerFiring, Window};
use sponge_operator::{Item, NativeMigration, Queued, Released};
use sponge_plan::{Operator, StageKind};
use sponge_state::{Cell, Cells, KeyGroups, SideWriter, StateError, Timers, Transaction, Tree, UserState, writer_id};

use crate::context::TaskContext;
use crate::gate::put_parked;
use crate::group::BufferedBatches;
use crate::native;
use crate::stateful::{Waiting, put_open_window, timers_of};

const BAG_PAGE: u8 = 1;
const TIMER: u8 = 2;
const OPEN_WINDOWS: u8 = 3;
const SORTED: u8 = 4;
const CELL: u8 = 5;
const CLOSED: u8 = 6;
const BATCH: u8 = 7;
const PANE: u8 = 8;
const WINDOW: u8 = 9;
const PARKED: u8 = 10;

const UNEXPECTED: DecodeError = DecodeError::Invalid("kind of record");
/// Today's cell begins with the number of its pages.
const NO_PAGES: &[u8] = &[0];

/// Converts the state of one partition.
pub struct Migration {
    task: Arc<TaskContext>,
    state: Transaction,
    /// For a stateful stage.
    timers: Option<Timers>,
    waiting: Waiting,
    writer: u64,
    buffered: BufferedBatches,
    has_batches: bool,
    /// For a group that fires once, the time before which every window has fired.
    closed: Millis,
    /// For a native operator, which was a group or a stateful stage.
    native: Option<Box<dyn NativeMigration>>,
}

impl Migration {
    /// For a partition of `task` that had these key `groups`.
    pub fn new(task: &Arc<TaskContext>, groups: KeyGroups) -> Result<Self, StateError> {
        let native = match &task.plan.operator {
            Operator::Native(spec) => Some(native::built(task, spec)?.migration()),
            _ => None,
        };
        let timers = task.plan.stage().and_then(|stage| match &stage.kind {
            StageKind::Stateful(spec) => Some(timers_of(stage, spec)),
            _ => None,
        });
        let state = Transaction::blank(&task.job.files, groups);
        Ok(Self {
            task: task.clone(),
            state,
            timers,
            waiting: Waiting::default(),
            writer: writer_id(),
            buffered: BufferedBatches::new(),
            has_batches: false,
            closed: time::MIN,
            native,
        })
    }

    /// Converts the next record.
    pub fn add(&mut self, key: &[u8], value: &[u8]) -> Result<(), StateError> {
        let (name, value) = (&mut Reader::new(key), &mut Reader::new(value));
        match (&self.task.plan.operator, name.byte()?) {
            (Operator::Stage(_), tag) => self.add_of_stage(tag, name, value),
            (Operator::Native(_), tag) => self.add_of_native(tag, name, value),
            (Operator::Group(_) | Operator::View(_), CELL) => {
                let (key, window) = (name.prefixed()?, Window::load(name)?);
                Cells::put_cached(&mut self.state, key, &window, &[NO_PAGES, value.rest()].concat())
            }
            (Operator::Group(_), CLOSED) => {
                self.closed = value.timestamp()?;
                Ok(())
            }
            (Operator::Group(_), BATCH) => {
                let closed = value.timestamp()?.max(self.closed);
                let Some(batch) = Batch::load(value, |_| true)? else { return Ok(()) };
                self.has_batches = true;
                self.buffered.put(&mut self.state, time::END, &batch, closed)
            }
            (Operator::View(_), tag) => self.add_of_view(tag, name, value),
            (Operator::Gate(_), PARKED) => {
                let (window, hold) = (Window::load(name)?, value.timestamp()?);
                let put = |batch| put_parked(&mut self.state, self.writer, &window, hold, &batch);
                Batch::load(value, |_| true)?.map_or(Ok(()), put)
            }
            _ => Err(UNEXPECTED.into()),
        }
    }

    fn add_of_stage(&mut self, tag: u8, name: &mut Reader<'_>, value: &mut Reader<'_>) -> Result<(), StateError> {
        let (state, timers) = (&mut self.state, self.timers.as_mut().ok_or(UNEXPECTED)?);
        match tag {
            BAG_PAGE => {
                let (window, bag) = (name.prefixed()?, &mut Reader::new(name.prefixed()?));
                let id = str::from_utf8(bag.prefixed()?).map_err(|_| DecodeError::Invalid("id of a state"))?;
                let (key, _separator) = (bag.prefixed()?, bag.byte()?);
                UserState::append(state, Cell { state: id, key, window }, bag.rest(), value.rest())?;
            }
            TIMER => {
                let (family, key, tag) = (name.prefixed()?, name.prefixed()?.into(), name.prefixed()?.into());
                let (window, serial, due) = (Window::load(name)?, value.varint()? as u64, value.timestamp()?);
                let firing =
                    TimerFiring { at: value.timestamp()?, hold: value.timestamp()?, pane: value.rest().into() };
                timers.restore(state, family, &Timer { key, tag, window, firing: Some(firing) }, due, serial)?;
            }
            OPEN_WINDOWS => {
                while !value.is_empty() {
                    put_open_window(state, &Window::load(value)?)?;
                }
            }
            SORTED => {
                while !value.is_empty() {
                    Batch::load(value, |_| true)?.map_or(Ok(()), |rows| self.waiting.add(state, &rows))?;
                }
            }
            _ => return Err(UNEXPECTED.into()),
        }
        Ok(())
    }

    fn add_of_native(&mut self, tag: u8, name: &mut Reader<'_>, value: &mut Reader<'_>) -> Result<(), StateError> {
        let (state, native) = (&mut self.state, self.native.as_mut().ok_or(UNEXPECTED)?);
        match tag {
            BAG_PAGE => {
                let window = self.task.input.window.read(&mut Reader::new(name.prefixed()?))?;
                let id = Reader::new(name.prefixed()?).prefixed()?;
                let name = str::from_utf8(id).map_err(|_| DecodeError::Invalid("id of a state"))?;
                native.add(Released::Bag { name, window, items: value.rest() }, state)
            }
            CELL => {
                let (_shard, window) = (name.prefixed()?, Window::load(name)?);
                native.add(Released::Cell { window, saved: &[NO_PAGES, value.rest()].concat() }, state)
            }
            CLOSED => {
                self.closed = value.timestamp()?;
                Ok(())
            }
            BATCH => {
                let closed = value.timestamp()?.max(self.closed);
                Batch::load(value, |_| true)?
                    .map_or(Ok(()), |batch| native.add(Released::Batch { batch, closed }, state))
            }
            // Its rows say when it is due.
            TIMER | OPEN_WINDOWS => Ok(()),
            _ => Err(UNEXPECTED.into()),
        }
    }

    fn add_of_view(&mut self, tag: u8, name: &mut Reader<'_>, value: &mut Reader<'_>) -> Result<(), StateError> {
        let (window, mut writer) = (Window::load(name)?, SideWriter::new(&mut self.state));
        match tag {
            WINDOW => writer.grow(&window, 0)?,
            BATCH => Batch::load(value, |_| true)?.map_or(Ok(()), |rows| writer.append(&window, &rows))?,
            PANE => {
                let index = value.varint()?;
                while !value.is_empty() {
                    Batch::load(value, |_| true)?.map_or(Ok(()), |row| writer.put_pane(&window, index, &row))?;
                }
            }
            _ => return Err(UNEXPECTED.into()),
        }
        writer.finish().map(drop)
    }

    /// The state as it would be in a checkpoint of today's version.
    pub fn finish(mut self) -> Result<Tree, StateError> {
        if self.has_batches {
            self.buffered.settle(&mut self.state, self.closed)?;
        }
        if let Some(native) = &mut self.native {
            native.finish(&mut self.state)?;
        }
        Ok(self.state.into_tree())
    }
}

/// An item of a queue of version 1, as `task` takes it today.
pub fn migrate_input(task: &TaskContext, item: Queued) -> Result<Vec<Queued>, StateError> {
    let Operator::Native(spec) = &task.plan.operator else { return Ok(vec![item]) };
    let batches = native::built(task, spec)?.migrate_input(&item.batch.read()?)?;
    Ok(batches.into_iter().map(|batch| Item { batch, stamp: item.stamp }.queued(task.space())).collect())
}
