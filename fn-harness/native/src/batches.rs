//! Hands rows to an SDK as Arrow IPC streams, and takes them back. Python's `MapBatches` is made of these.
//!
//! The last column of a stream holds the event times.

use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sponge_rows::Frame;
use sponge_rows::pack::{binary, read_ipc, write_ipc};

use crate::catalog::{Catalog, Transform};
use crate::config;
use crate::graph::Graph;
use crate::step::{OUTPUT, each};
use crate::stream::{Form, Outputs};

/// The annotation that holds a stream with no rows.
const EMPTY_BATCH: &str = "sponge:empty_batch";

/// Adds the transforms that hand rows to an SDK as Arrow batches, and take them back.
pub fn register(catalog: &mut Catalog) {
    catalog.add::<ToArrow>("to_arrow", &["input"], &[OUTPUT]);
    catalog.add::<FromArrow>("from_arrow", &["input"], &[OUTPUT]);
}

config! {
    /// Turns rows into Arrow IPC streams of one batch each, with their event times in milliseconds as a last column.
    ToArrow {}
}

fn timed(schema: &Schema) -> SchemaRef {
    let time = Arc::new(Field::new("sponge:event_time", DataType::Int64, false));
    Schema::new(Vec::from_iter(schema.fields().iter().cloned().chain([time]))).into()
}

impl Transform for ToArrow {
    fn build(self, graph: &mut Graph<'_>) -> Result<Outputs> {
        let (input, mut empty) = (graph.input()?, Vec::new());
        write_ipc(&RecordBatch::new_empty(input.schema().clone()), &mut empty)?;
        graph.annotations.insert(EMPTY_BATCH.into(), empty.into());
        let schema = timed(input.schema());
        let step = each(move |frame, context| {
            let (mut columns, mut stream) = (frame.columns.clone(), Vec::new());
            columns.push(Arc::new(frame.times.clone()));
            write_ipc(&frame.with(columns).named(&schema)?, &mut stream)?;
            let earliest = arrow::compute::min(&frame.times).unwrap_or_default();
            context.emit(Frame::at(vec![binary(&stream)], 1, earliest, &frame.place))
        });
        Ok(graph.map("Encode", &input, Form::Bytes, step)?.into_outputs())
    }
}

config! {
    /// Turns streams like those of to_arrow into rows.
    FromArrow {
        /// An Arrow IPC stream with the columns of the rows and one empty batch, in base64.
        empty_batch: String,
    }
}

impl Transform for FromArrow {
    fn build(self, graph: &mut Graph<'_>) -> Result<Outputs> {
        let input = Graph::only(graph.any_inputs()?)?;
        let is_bytes =
            !input.layout.is_row && matches!(&input.schema().fields()[..], [it] if *it.data_type() == DataType::Binary);
        anyhow::ensure!(is_bytes, "its input must be bytes");
        let fields = read_ipc(&BASE64_STANDARD.decode(self.empty_batch)?)?.schema().fields().clone();
        let step = each(|frame, context| {
            for stream in frame.columns[0].as_binary::<i32>().iter().flatten() {
                let mut columns = read_ipc(stream)?.columns().to_vec();
                let times = columns.pop().and_then(|times| times.as_primitive_opt::<Int64Type>().cloned());
                context.emit(Frame {
                    columns,
                    times: times.context("a batch has no times")?,
                    place: frame.place.clone(),
                })?;
            }
            Ok(())
        });
        Ok(graph.map("Decode", &input, Form::Rows(fields), step)?.into_outputs())
    }
}
