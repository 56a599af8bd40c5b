//! `INTERSECT ALL` and `EXCEPT ALL` that count duplicates.
//!
//! DataFusion plans them as a semi join and an anti join, which keep or drop all copies of a row. Here each side numbers
//! the copies of each row, and the join is on that number too.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, JoinType, NullEquality, Result};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{Expr, ExprFunctionExt, Join, LogicalPlan, LogicalPlanBuilder};

const LEFT_COPY: &str = "sponge:left_copy";
const RIGHT_COPY: &str = "sponge:right_copy";

/// For a node of a plan that is not yet optimized. There, only these operations join NULL with NULL.
pub(super) fn count_copies(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let join = match plan {
        LogicalPlan::Join(join)
            if matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
                && join.null_equality == NullEquality::NullEqualsNull
                && !matches!(*join.left, LogicalPlan::Distinct(_)) =>
        {
            join
        }
        other => return Ok(Transformed::no(other)),
    };
    let columns = join.schema.columns().into_iter().map(Expr::Column);
    let copies = (Expr::Column(Column::from_name(LEFT_COPY)), Expr::Column(Column::from_name(RIGHT_COPY)));
    let counted = Join::try_new(
        numbered(join.left, LEFT_COPY)?,
        numbered(join.right, RIGHT_COPY)?,
        join.on.into_iter().chain([copies]).collect(),
        join.filter,
        join.join_type,
        join.join_constraint,
        join.null_equality,
        join.null_aware,
    )?;
    LogicalPlanBuilder::from(LogicalPlan::Join(counted)).project(columns)?.build().map(Transformed::yes)
}

fn numbered(rows: Arc<LogicalPlan>, name: &str) -> Result<Arc<LogicalPlan>> {
    let columns = rows.schema().columns().into_iter().map(Expr::Column).collect();
    let number = row_number().partition_by(columns).build()?.alias(name);
    Ok(Arc::new(LogicalPlanBuilder::from(rows).window([number])?.build()?))
}
