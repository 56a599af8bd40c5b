//! Queries that the optimizer has found to need no row of their inputs, such as one with `LIMIT 0`.

use std::sync::Arc;

use anyhow::{Context, Result};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{ScalarValue, TableReference};
use datafusion::datasource::empty::EmptyTable;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, lit};
use sponge_native::Outputs;

/// A plan with the same rows that scans one of the `tables`, since a step runs only where it has an input.
pub(super) fn with_a_scan(plan: LogicalPlan, tables: &Outputs) -> Result<LogicalPlan> {
    let mut has_scan = false;
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            has_scan |= tables.iter().any(|(name, _)| name == scan.table_name.table());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    if has_scan {
        return Ok(plan);
    }
    let (name, table) = tables.first().context("it has no input")?;
    let source = provider_as_source(Arc::new(EmptyTable::new(table.schema().clone())));
    let mut columns = Vec::new();
    for (relation, field) in plan.schema().iter() {
        columns.push(lit(ScalarValue::try_from(field.data_type())?).alias_qualified(relation.cloned(), field.name()));
    }
    let scan = LogicalPlanBuilder::scan(TableReference::bare(name.as_str()), source, None)?;
    let no_rows = scan.filter(lit(false))?.project(columns)?;
    Ok(match plan {
        LogicalPlan::EmptyRelation(empty) if !empty.produce_one_row => no_rows.build()?,
        _ => no_rows.union(plan)?.build()?,
    })
}
