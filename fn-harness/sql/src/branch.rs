//! What a query does to one table before the shuffle: filters, projections and a partial aggregate.

use anyhow::Result;
use arrow::datatypes::DataType;
use datafusion::common::DataFusionError;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;

use super::rowwise::{base, has_subquery};
use super::{Grouping, Rowwise};

#[derive(Clone)]
pub(super) struct Branch {
    pub table: String,
    pub rows: Rowwise,
    pub grouping: Option<Grouping>,
    /// Of the columns that it gives: its rows, or else the states of its aggregate.
    pub types: Vec<DataType>,
}

/// The tables of a query.
pub(super) struct Tables {
    pub names: Vec<String>,
    /// Whether its results must not depend on how their rows arrive.
    pub is_deterministic: bool,
}

impl Branch {
    /// The branch that computes all of `plan`, if there is one.
    pub fn of(plan: &LogicalPlan, tables: &Tables) -> Result<Option<Self>> {
        let (rows, aggregate) = match plan {
            LogicalPlan::Aggregate(aggregate) if !has_subquery(plan) => (&*aggregate.input, Some(aggregate)),
            _ => (plan, None),
        };
        let LogicalPlan::TableScan(scan) = base(rows) else { return Ok(None) };
        let table = scan.table_name.table().to_owned();
        match aggregate.map(Grouping::compile).transpose()? {
            _ if !tables.names.contains(&table) => Ok(None),
            Some(Some(grouping)) if tables.is_deterministic && !grouping.ignores_order() => Ok(None),
            Some(None) => Ok(None),
            grouping => {
                let of_rows = || rows.schema().fields().iter().map(|field| field.data_type().clone()).collect();
                let grouping = grouping.flatten();
                let types = grouping.as_ref().map_or_else(of_rows, Grouping::state_types);
                Ok(Some(Self { table, rows: Rowwise::compile(rows)?, grouping, types }))
            }
        }
    }
}

/// Replaces each of the largest branches, always in the same order.
pub(super) fn replace_branches(
    plan: LogicalPlan,
    tables: &Tables,
    mut replace: impl FnMut(Branch, LogicalPlan) -> Result<LogicalPlan>,
) -> Result<LogicalPlan> {
    let mut visit = |node: LogicalPlan| match Branch::of(&node, tables)? {
        Some(branch) => Ok(Transformed::new(replace(branch, node)?, true, TreeNodeRecursion::Jump)),
        None => anyhow::Ok(Transformed::no(node)),
    };
    Ok(plan
        .transform_down_with_subqueries(|node| visit(node).map_err(|error| DataFusionError::External(error.into())))?
        .data)
}
