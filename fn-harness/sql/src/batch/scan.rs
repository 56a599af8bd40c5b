//! Where the rows of a query come from, and which parts of a table it can skip.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use arrow::array::{ArrayRef, BooleanArray};
use arrow::datatypes::SchemaRef;
use datafusion::common::{Column, ScalarValue};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::{collect_columns, conjunction};
use datafusion::physical_optimizer::pruning::{PruningPredicateBuilder, PruningStatistics};
use sponge_coders::time;
use sponge_native::{Bounds, ColumnBounds, Context, Stream, Table};
use sponge_rows::pack::binary;
use sponge_rows::{Frame, Place};

#[derive(Clone)]
pub(super) enum Origin {
    /// With the name of the transform that would have read it.
    Table { name: String, table: Arc<dyn Table> },
    /// The output of any other transform.
    Collection(Box<Stream>),
}

/// Some columns of a table.
pub(super) struct Scan {
    pub name: String,
    pub table: Arc<dyn Table>,
    pub columns: Vec<usize>,
    /// That of those columns.
    pub schema: SchemaRef,
    /// Conditions on them that later operators test.
    pub conditions: Vec<Arc<dyn PhysicalExpr>>,
}

impl Scan {
    /// Emits each part of the table in which a row may meet the conditions.
    pub fn list(&self, context: &mut Context<'_>) -> Result<()> {
        let condition = conjunction(self.conditions.iter().cloned());
        let tested = Vec::from_iter(collect_columns(&condition).iter().map(|column| self.columns[column.index()]));
        let predicate = PruningPredicateBuilder::new().with_file_schema(self.schema.clone()).build(condition);
        let keep = |bounds: &Bounds| {
            // A bound need not be a value of any row, so an error in testing it says nothing about the rows.
            let verdicts = predicate.as_ref().and_then(|it| it.prune(&Statistics { scan: self, bounds }).ok());
            verdicts.unwrap_or_else(|| vec![true; bounds.rows.len()])
        };
        let splits = self.table.split(&tested, &keep).with_context(|| self.blame())?;
        context.count("row_groups_read", splits.kept.len() as u64);
        context.count("row_groups_pruned", splits.pruned);
        splits
            .kept
            .iter()
            .try_for_each(|split| context.emit(Frame::at(vec![binary(split)], 1, time::MIN, &Place::GLOBAL)))
    }

    pub fn blame(&self) -> String {
        format!("reading {:?}", self.name)
    }
}

struct Statistics<'a> {
    scan: &'a Scan,
    bounds: &'a Bounds,
}

impl Statistics<'_> {
    fn of(&self, column: &Column) -> Option<&ColumnBounds> {
        self.bounds.columns.get(&self.scan.columns[self.scan.schema.index_of(column.name()).ok()?])
    }
}

impl PruningStatistics for Statistics<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(self.of(column)?.least.clone())
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(self.of(column)?.greatest.clone())
    }

    fn num_containers(&self) -> usize {
        self.bounds.rows.len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::new(self.of(column)?.nulls.clone()))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(self.bounds.rows.clone()))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
