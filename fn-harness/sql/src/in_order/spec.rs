//! What all partitions of an ordered operator share.

use anyhow::{Result, ensure};
use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use sponge_coders::time::Millis;
use sponge_rows::Frame;

use super::{Machine, Order};
use crate::Exprs;
use crate::stored::RowCodec;

pub(super) struct Ordered {
    pub machine: Box<dyn Machine>,
    /// For each input.
    pub codecs: Vec<RowCodec>,
    pub keys: Vec<Exprs>,
    pub ties: Vec<Exprs>,
    /// See [`Order::placed`].
    pub placed: Option<usize>,
    /// The most that an input allows.
    pub lateness: Millis,
}

impl Ordered {
    pub fn new(order: Order, machine: Box<dyn Machine>) -> Result<Self> {
        let Order { inputs, types, keys, ties, placed, .. } = order;
        let mut codecs = Vec::new();
        for (number, mut types) in types.into_iter().enumerate() {
            if placed == Some(number) {
                types.extend([DataType::Binary, DataType::Binary]);
            }
            codecs.push(RowCodec::new(types)?);
        }
        let lateness = inputs.iter().map(|input| input.strategy.allowed_lateness).max().unwrap_or(0);
        Ok(Self { machine, codecs, keys, ties, placed, lateness })
    }

    /// Takes the columns with their places off rows of the input that has them.
    pub fn split_places(&self, input: usize, rows: &mut Frame) -> Option<Vec<ArrayRef>> {
        (self.placed == Some(input)).then(|| rows.columns.split_off(rows.columns.len() - 2))
    }

    /// Those of rows as they were sent.
    pub fn keys_of(&self, input: usize, rows: &Frame) -> Result<Vec<ArrayRef>> {
        let mut rows = rows.clone();
        self.split_places(input, &mut rows);
        self.keys[input].evaluate(&rows)
    }

    /// Rows that were stored or sent as those of an input.
    pub fn checked(&self, input: usize, rows: &Frame) -> Result<Frame> {
        ensure!(input < self.codecs.len(), "the rows that were stored earlier have more inputs");
        Ok(rows.with(self.codecs[input].conform(&rows.columns)?))
    }
}
