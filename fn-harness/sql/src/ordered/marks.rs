//! Punctor and Delay, which emit each row once.

use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::{DataType, Field, Schema};
use sponge_coders::time;
use sponge_native::{Graph, Outputs, Transform, config, each, millis};
use sponge_rows::Frame;

use super::{Machine, Order, Output, Ready, Retention};
use crate::{Exprs, Scope};

config! {
    /// Adds a column that marks the rows with which a window begins, for Aggregate and Sort.
    Punctor {
        /// The condition. `previous.NAME` is a column of the group's row before, and null for its first.
        when: String,
        /// Expressions whose values make a group.
        group_by: Option<Vec<String>>,
        /// The name of the new column, by default `punctuation`.
        column: Option<String>,
        /// Expressions that order rows of the same instant.
        order_by: Option<Vec<String>>,
    }
}

impl Transform for Punctor {
    fn build(self, graph: &mut Graph<'_>) -> Result<Outputs> {
        let input = graph.input()?;
        let fields = input.schema().fields();
        let nullable = fields.iter().map(|field| field.as_ref().clone().with_nullable(true));
        let previous = Schema::new(vec![Field::new("previous", DataType::Struct(nullable.collect()), true)]);
        let when = Scope::of_tables(&[("", input.schema()), ("", &previous)])?.predicate(&self.when)?;
        let mark = Field::new(self.column.as_deref().unwrap_or("punctuation"), DataType::Boolean, false);
        let fields = fields.iter().cloned().chain([Arc::new(mark)]).collect();
        Order::single(&input, &self.group_by, self.order_by)?.build(graph, fields, Marker { when, previous })
    }
}

struct Marker {
    when: Exprs,
    previous: Schema,
}

impl Machine for Marker {
    fn advance(&self, ready: &Ready, output: &mut Output<'_>) -> Result<Vec<Vec<u32>>> {
        let (input, mut last) = (&ready.inputs[0], vec![None; ready.groups]);
        let before = UInt32Array::from_iter(input.groups.iter().zip(0..).map(|(&group, row)| last[group].replace(row)));
        let count = input.rows.len() - input.kept;
        let (new, before) = (input.rows.slice(input.kept, count), before.slice(input.kept, count));
        if let DataType::Struct(fields) = self.previous.field(0).data_type() {
            let columns = take_arrays(&input.rows.columns, &before, None)?;
            let previous = arrow::array::StructArray::try_new_with_length(fields.clone(), columns, None, count)?;
            let and = |column: ArrayRef| new.with(new.columns.iter().cloned().chain([column]).collect());
            let marks = self.when.test(&and(Arc::new(previous)))?;
            and(Arc::new(marks)).chunks().try_for_each(|rows| output.emit(rows))?;
        }
        Ok(vec![last.into_iter().flatten().collect()])
    }
}

config! {
    /// Makes each row later, and holds it back until the watermark has reached its new time.
    Delay {
        /// By how much.
        seconds: f64,
        /// Expressions whose values make a group. Rows keep their order within a group, and groups run in parallel.
        group_by: Option<Vec<String>>,
    }
}

impl Transform for Delay {
    fn build(self, graph: &mut Graph<'_>) -> Result<Outputs> {
        let (input, delay) = (graph.input()?, millis("seconds", self.seconds)?);
        ensure!(input.is_global(), "a delay would move rows out of their windows. Put them into windows after it");
        let shift = each(move |frame, context| {
            let times = frame.times.unary(|time| time.saturating_add(delay).min(time::GLOBAL_WINDOW_MAX));
            context.emit(Frame { times, ..frame })
        });
        let later = graph.map("Shift", &input, input.form(), shift)?;
        Order::single(&later, &self.group_by, None)?.build(graph, input.schema().fields().clone(), Releaser)
    }
}

struct Releaser;

impl Machine for Releaser {
    fn advance(&self, ready: &Ready, output: &mut Output<'_>) -> Result<Vec<Vec<u32>>> {
        ready.inputs[0].rows.chunks().try_for_each(|rows| output.emit(rows))?;
        Ok(vec![Vec::new()])
    }

    fn retention(&self, _: usize) -> Retention {
        Retention::NOTHING
    }
}
