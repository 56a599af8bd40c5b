//! The parts of a plan that look at one row at a time.

use std::sync::Arc;

use anyhow::{Error, Result};
use arrow::datatypes::Fields;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_expr::expressions::Column;
use sponge_rows::Frame;

use super::Exprs;
use super::failures::naming_rows;

#[derive(Clone)]
enum Stage {
    Filter(Exprs),
    Project(Exprs),
}

/// The filters and projections at the top of a plan.
#[derive(Clone)]
pub(crate) struct Rowwise {
    stages: Vec<Stage>,
    /// The columns that it takes, by which an error shows its row.
    input: Fields,
}

pub(super) fn has_subquery(plan: &LogicalPlan) -> bool {
    let is_subquery = |expr: &Expr| Ok(matches!(expr, Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_)));
    plan.expressions().iter().any(|expr| expr.exists(is_subquery).unwrap_or(true))
}

fn below(plan: &LogicalPlan) -> Option<&LogicalPlan> {
    let is_rowwise =
        matches!(plan, LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_));
    plan.inputs().pop().filter(|_| is_rowwise && !has_subquery(plan))
}

/// What is under those.
pub(super) fn base(plan: &LogicalPlan) -> &LogicalPlan {
    std::iter::successors(Some(plan), |plan| below(plan)).last().unwrap_or(plan)
}

impl Rowwise {
    /// It takes the output of the plan's [base] or, if that is a scan, the rows of the table.
    pub(super) fn compile(plan: &LogicalPlan) -> Result<Self> {
        let mut stages = Vec::new();
        for node in std::iter::successors(Some(plan), |plan| below(plan)) {
            match (node, below(node)) {
                (LogicalPlan::Projection(it), Some(input)) => {
                    stages.push(Stage::Project(Exprs::compile(&it.expr, input.schema())?))
                }
                (LogicalPlan::Filter(it), Some(input)) => {
                    stages.push(Stage::Filter(Exprs::compile(std::slice::from_ref(&it.predicate), input.schema())?));
                }
                (LogicalPlan::TableScan(scan), _) => {
                    let indices =
                        scan.projection.clone().unwrap_or_else(|| (0..scan.source.schema().fields().len()).collect());
                    let physical = indices.into_iter().map(|index| Arc::new(Column::new("", index)) as _).collect();
                    stages.push(Stage::Project(Exprs { physical, fields: scan.projected_schema.fields().clone() }));
                }
                _ => {}
            }
        }
        stages.reverse();
        let input = match base(plan) {
            LogicalPlan::TableScan(scan) => scan.source.schema().fields().clone(),
            other => other.schema().fields().clone(),
        };
        Ok(Self { stages, input })
    }

    pub fn apply(&self, frame: Frame) -> Result<Frame> {
        naming_rows(frame, &self.input, |frame| self.compute(frame))
    }

    /// For an `error` in what has come `next` with the result for `frame`: the same with its row, if that fails alone.
    pub fn name_row(&self, error: Error, frame: Frame, next: impl Fn(&Frame) -> Result<()>) -> Error {
        let both = |frame| self.compute(frame).and_then(|rows| next(&rows).map(|()| rows));
        naming_rows(frame, &self.input, both).err().unwrap_or(error)
    }

    /// The same, for rows that it has given.
    pub fn name_result(&self, error: Error, rows: Frame, next: impl Fn(&Frame) -> Result<()>) -> Error {
        let projected = self.stages.iter().rev().find_map(|stage| match stage {
            Stage::Project(exprs) => Some(&exprs.fields),
            Stage::Filter(_) => None,
        });
        naming_rows(rows, projected.unwrap_or(&self.input), |rows| next(&rows).map(|()| rows)).err().unwrap_or(error)
    }

    fn compute(&self, frame: Frame) -> Result<Frame> {
        self.stages.iter().try_fold(frame, |frame, stage| match stage {
            Stage::Filter(predicate) => frame.filter(&predicate.test(&frame)?),
            Stage::Project(exprs) => Ok(frame.with(exprs.evaluate(&frame)?)),
        })
    }
}
