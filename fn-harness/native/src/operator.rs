//! Native operators: what keeps the rows of a transform between bundles.
//!
//! A step [sends](crate::Context::send) packs to an operator, and the engine divides their rows by key group. The
//! operator [emits](crate::emit_group) groups of packs, which the step behind it takes. On a host, all of that is by reference.

use std::sync::Arc;

use anyhow::Result;
use sponge_coders::{Pack, Window};
use sponge_operator::{NativeSpec, Pending, Step};
use sponge_rows::Frame;
use sponge_state::Transaction;

/// The part of a transform that has state. All partitions of its task share it.
pub trait NativeOperator: Send + Sync {
    /// One partition, with nothing in it.
    fn partition(self: Arc<Self>, spec: &NativeSpec) -> Box<dyn Partition>;

    /// What is sent today for a pack that a checkpoint of version 1 has of this input, in these `windows`.
    fn migrate(&self, input: usize, rows: Frame, windows: &[Window]) -> Result<Pack>;

    /// The types of the columns in its state. An update must leave these as they are.
    fn stored_columns(&self) -> String;
}

/// As [`sponge_operator::Operator`], on rows. Its methods may block.
pub trait Partition: Send {
    /// Takes the `input` of a step, and emits what that and its clocks have made due.
    fn process(&mut self, input: Vec<Arrival>, step: &mut Step) -> Result<()>;

    /// What its state waits for.
    fn pending(&self) -> Pending;

    /// Learns what it must know of the records that it has inherited.
    fn open(&mut self, state: &mut Transaction) -> Result<()>;

    /// Writes its changes, for a snapshot.
    fn write_back(&mut self, state: &mut Transaction) -> Result<()>;

    /// Takes in rows from a checkpoint of version 1, and emits nothing.
    fn adopt(&mut self, rows: Adopted<'_>, state: &mut Transaction) -> Result<()>;
}

/// One element of an operator's input.
pub struct Arrival {
    /// Those of all its rows.
    pub windows: Vec<Window>,
    /// The number of their input, and the rows. `None` for a [seed](crate::Graph::seed_last_step).
    pub rows: Option<(usize, Frame)>,
}

/// The rows of one shard and window in a checkpoint of version 1, [migrated](NativeOperator::migrate).
pub struct Adopted<'a> {
    /// Their window.
    pub window: Window,
    /// The number of the input and the rows of each pack, oldest first.
    pub packs: Vec<(usize, Frame)>,
    /// What they were there.
    pub origin: Origin<'a>,
}

/// What rows were in a checkpoint of version 1.
pub enum Origin<'a> {
    /// They were waiting for the watermark.
    Waiting,
    /// An ordered transform had seen them, and kept them for later rows.
    Kept,
    /// The values of a cell, whose record began like this.
    Cell(&'a [u8]),
}
