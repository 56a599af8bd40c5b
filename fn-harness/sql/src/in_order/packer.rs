//! The step before an ordered operator: it sends each row to the partition of its key.

use anyhow::Result;
use arrow::array::Int64Array;
use sponge_coders::time::{self, Millis};
use sponge_native::{Context, Run, Step, place_columns};
use sponge_rows::{Frame, Place};

use crate::gather::Gathered;
use crate::stored::keyed_pack;
use crate::{Exprs, Rowwise};

/// The time of the rows of a table that come before all others. They are not late.
pub(super) const BEFORE_ALL: Millis = time::MIN - 1;

/// What becomes of the times and the windows of rows.
#[derive(Clone, Copy)]
pub(super) enum Timing {
    /// They stay.
    Own,
    /// The rows go into the global window, with their own windows and pane as two more columns.
    Placed,
    /// The rows are at [`BEFORE_ALL`].
    First,
}

pub(super) struct Packer {
    pub input: usize,
    pub rows: Option<Rowwise>,
    pub keys: Exprs,
    pub timing: Timing,
}

impl Packer {
    fn send(&self, frames: Vec<Frame>, context: &mut Context<'_>) -> Result<()> {
        for mut rows in frames {
            let keys = self.keys.evaluate(&rows)?;
            match self.timing {
                Timing::Own => {}
                Timing::Placed => {
                    let place = std::mem::replace(&mut rows.place, Place::GLOBAL);
                    rows.columns.extend(place_columns(&place, rows.len()));
                }
                Timing::First => rows.times = Int64Array::from_value(BEFORE_ALL, rows.len()),
            }
            context.send(keyed_pack(self.input, &rows, &keys)?, &rows.place)?;
        }
        Ok(())
    }
}

impl Step for Packer {
    fn begin(&self) -> Box<dyn Run + '_> {
        Box::new(Packing { packer: self, gathered: Gathered::default() })
    }
}

struct Packing<'a> {
    packer: &'a Packer,
    gathered: Gathered,
}

impl Run for Packing<'_> {
    fn process(&mut self, frame: Frame, context: &mut Context<'_>) -> Result<()> {
        let frame = match &self.packer.rows {
            Some(rows) => rows.apply(frame)?,
            None => frame,
        };
        self.packer.send(self.gathered.add(frame)?, context)
    }

    fn finish(&mut self, context: &mut Context<'_>) -> Result<()> {
        self.packer.send(self.gathered.take()?, context)
    }
}
