//! The condition of a filter, which fails only if it does so for one row alone, and then names that row.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::{DataFusionError, Result};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use sponge_rows::{Frame, Place};

use crate::Exprs;
use crate::failures::naming_rows;

/// Evaluates `exprs` on ever smaller parts of `batch`. The error has the first row that fails.
pub(super) fn evaluate_by_parts(exprs: &[Arc<dyn PhysicalExpr>], batch: &RecordBatch) -> Result<Frame> {
    let exprs = Exprs { physical: exprs.into(), ..Exprs::default() };
    let rows = Frame::at(batch.columns().into(), batch.num_rows(), 0, &Place::GLOBAL);
    naming_rows(rows, batch.schema_ref().fields(), |rows| Ok(rows.with(exprs.evaluate(&rows)?)))
        .map_err(|error| DataFusionError::External(error.into()))
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Condition(pub [Arc<dyn PhysicalExpr>; 1]);

impl fmt::Display for Condition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0[0].fmt(out)
    }
}

impl PhysicalExpr for Condition {
    fn return_field(&self, input: &Schema) -> Result<FieldRef> {
        self.0[0].return_field(input)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        self.0[0].evaluate(batch).or_else(|_| Ok(evaluate_by_parts(&self.0, batch)?.columns.remove(0).into()))
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        self.0.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn PhysicalExpr>>) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(Arc::new(Self([children.remove(0)])))
    }

    fn fmt_sql(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0[0].fmt_sql(out)
    }
}
