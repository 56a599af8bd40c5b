//! `sum` and `avg` of floats over a frame that slides.
//!
//! DataFusion subtracts each value that leaves the frame. That cannot take back a NaN or an infinity, nor the digits that a
//! large value has cost. Here nothing is subtracted: the frame is a queue of two stacks, each of which knows its sum.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, FieldRef, Float64Type};
use datafusion::common::{DFSchema, Result, ScalarValue, internal_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, ExprSchemable, ReversedUDAF, Signature, WindowFunctionDefinition,
};

/// Replaces the function at the top of `expr`, if it is such a one.
pub(super) fn add_exactly(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    if let Expr::WindowFunction(call) = &mut expr
        && let call = &mut **call
        && let WindowFunctionDefinition::AggregateUDF(function) = &mut call.fun
        && let ("sum" | "avg", [argument], false) = (function.name(), &call.params.args[..], call.params.distinct)
        && argument.get_type(schema)? == DataType::Float64
    {
        *function = Arc::new(Sliding(function.clone()).into());
    }
    Ok(expr)
}

/// Holds the function that it replaces.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Sliding(Arc<AggregateUDF>);

impl AggregateUDFImpl for Sliding {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(args)
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.accumulator(args)
    }

    fn create_sliding_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Queue { is_average: self.name() == "avg", ..Default::default() }))
    }
}

/// The values in a frame that are not null.
#[derive(Debug, Default)]
struct Queue {
    /// For each of the older values, the sum of it and of those below it. The oldest is on top.
    older_sums: Vec<f64>,
    /// In the order in which they came.
    newer: Vec<f64>,
    newer_sum: f64,
    is_average: bool,
}

impl Queue {
    fn drop_oldest(&mut self) {
        if self.older_sums.is_empty() {
            let mut sum = 0.0;
            for value in self.newer.drain(..).rev() {
                sum += value;
                self.older_sums.push(sum);
            }
            self.newer_sum = 0.0;
        }
        self.older_sums.pop();
    }
}

impl Accumulator for Queue {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in values[0].as_primitive::<Float64Type>().iter().flatten() {
            self.newer.push(value);
            self.newer_sum += value;
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in values[0].null_count()..values[0].len() {
            self.drop_oldest();
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let count = self.older_sums.len() + self.newer.len();
        let sum = self.older_sums.last().unwrap_or(&0.0) + self.newer_sum;
        Ok((count > 0).then(|| if self.is_average { sum / count as f64 } else { sum }).into())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a frame has no partial state")
    }

    fn size(&self) -> usize {
        size_of_val(self) + (self.older_sums.capacity() + self.newer.capacity()) * size_of::<f64>()
    }
}
