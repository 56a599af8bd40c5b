//! What one branch of a query sends to its operator.
//!
//! A pack has the columns of the branch. For an aggregate, the number of rows that each state stands for follows them. In
//! sessions, the start and the end of each row's window come last.

use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use arrow::array::{ArrayRef, AsArray, Int64Array, UInt64Array};
use arrow::datatypes::{ArrowPrimitiveType, Fields};
use sponge_coders::time::Millis;
use sponge_coders::{Pack, Window};
use sponge_native::Stream;
use sponge_rows::Frame;

use crate::Exprs;
use crate::branch::Branch;
use crate::stored::{RowCodec, keyed_pack};

/// What the key of a row is. Each key has its own partition, trigger and sessions.
pub(crate) enum Division {
    /// A window is worked on as a whole.
    None,
    /// The keys of the branch's aggregate.
    Groups,
    By(Exprs),
}

pub(crate) struct Feed {
    pub branch: Branch,
    division: Division,
    /// For the columns of the branch, and for its keys.
    pub(super) codec: RowCodec,
    pub(super) key_codec: RowCodec,
    /// That of its sessions, if it is in sessions.
    pub(super) gap: Option<Millis>,
}

/// The rows of a pack.
pub(super) struct Sent {
    pub rows: Frame,
    pub weights: Option<UInt64Array>,
    /// Their starts and their ends.
    pub sessions: Option<[Int64Array; 2]>,
}

impl Sent {
    /// The number of rows of the input that one stands for.
    pub fn weight(&self, row: usize) -> u64 {
        self.weights.as_ref().map_or(1, |weights| weights.value(row))
    }

    pub fn session(&self, row: usize) -> Option<Window> {
        self.sessions.as_ref().map(|[starts, ends]| Window::Interval { start: starts.value(row), end: ends.value(row) })
    }
}

/// Takes the last column off `rows`.
pub(super) fn pop<T: ArrowPrimitiveType>(rows: &mut Frame) -> Result<arrow::array::PrimitiveArray<T>> {
    rows.columns.pop().and_then(|last| last.as_primitive_opt().cloned()).context("rows lack a column")
}

/// The starts and the ends of `count` rows that are all in one session.
pub(super) fn session_columns(window: &Window, count: usize) -> Result<[Int64Array; 2]> {
    let Window::Interval { start, end } = *window else { bail!("a session is no interval") };
    Ok([start, end].map(|time| Int64Array::from_value(time, count)))
}

impl Feed {
    pub fn new(branch: Branch, division: Division, input: &Stream) -> Result<Arc<Self>> {
        let keys = match (&division, &branch.grouping) {
            (Division::By(keys), _) => keys.fields.clone(),
            (Division::Groups, Some(grouping)) => grouping.keys.fields.clone(),
            _ => Fields::empty(),
        };
        let (codec, key_codec) = (RowCodec::new(branch.types.clone())?, RowCodec::of_fields(&keys)?);
        Ok(Arc::new(Self { branch, division, codec, key_codec, gap: input.session_gap() }))
    }

    pub(super) fn has_keys(&self) -> bool {
        self.key_codec.width() > 0
    }

    /// Those of rows in the columns of the branch.
    pub(super) fn keys(&self, rows: &Frame) -> Result<Vec<ArrayRef>> {
        match &self.division {
            Division::By(keys) => keys.evaluate(rows),
            Division::None | Division::Groups => Ok(rows.columns[..self.key_codec.width()].into()),
        }
    }

    pub(super) fn pack(&self, input: usize, Sent { rows, weights, sessions }: Sent) -> Result<Pack> {
        let mut rows = rows.with(self.codec.conform(&rows.columns)?);
        let keys = self.keys(&rows)?;
        rows.columns.extend(weights.map(|weights| Arc::new(weights) as ArrayRef));
        rows.columns.extend(sessions.into_iter().flatten().map(|times| Arc::new(times) as ArrayRef));
        keyed_pack(input, &rows, &keys)
    }

    pub(super) fn receive(&self, mut rows: Frame) -> Result<Sent> {
        let mut sessions = None;
        if self.gap.is_some() {
            let ends = pop(&mut rows)?;
            sessions = Some([pop(&mut rows)?, ends]);
        }
        let weights = self.branch.grouping.is_some().then(|| pop(&mut rows)).transpose()?;
        Ok(Sent { rows: rows.with(self.codec.conform(&rows.columns)?), weights, sessions })
    }

    /// For a pack of the first release, which has only the columns of the branch.
    pub(super) fn migrate(&self, input: usize, rows: Frame, windows: &[Window]) -> Result<Pack> {
        let session = windows.first().filter(|_| self.gap.is_some());
        let sessions = session.map(|window| session_columns(window, rows.len())).transpose()?;
        let weights = self.branch.grouping.as_ref().map(|_| UInt64Array::from_value(1, rows.len()));
        self.pack(input, Sent { rows, weights, sessions })
    }
}
