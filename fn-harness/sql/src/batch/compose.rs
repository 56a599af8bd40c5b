//! Makes one logical plan of several transforms.
//!
//! Each is optimized by itself, and only unneeded columns are dropped across them. A condition that moved into an
//! earlier transform could fail on rows which that one would have filtered out.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, DataFusionError};
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, TableScan, Volatility,
};
use datafusion::optimizer::Optimizer;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use serde::{Deserialize, Serialize};
use sponge_native::{Estimate, Graph, Member};

use super::join_order::reorder;
use super::leaf::Provider;
use super::relation::Relation;
use super::scan::Origin;
use crate::exprs::SESSION;
use crate::semantics::correct_plan;

pub(super) struct Composed {
    pub plan: LogicalPlan,
    /// What its scans read. Each scan has a position in this.
    pub origins: Vec<Origin>,
}

/// What a job record keeps, so that every worker makes the same plan. The recipe around it has the version.
#[derive(Serialize, Deserialize)]
struct Memo {
    /// By the id of a table's collection.
    estimates: BTreeMap<String, Estimate>,
}

pub(super) fn compose(graph: &mut Graph<'_>) -> Result<Composed> {
    let members = graph.members().to_vec();
    let tables = Vec::from_iter(members.iter().filter_map(|it| Some((it.output.clone(), graph.table(&it.output)?))));
    let memo = graph.remember(|| {
        let estimates = tables.iter().map(|(id, table)| Ok((id.clone(), table.estimate()?)));
        Ok(serde_json::to_vec(&Memo { estimates: estimates.collect::<Result<_>>()? })?)
    })?;
    // The names that the optimizer makes up are numbered. Every process that plans this query must come to the same.
    let mut session = SESSION.clone();
    session.execution_props_mut().alias_generator = Arc::default();
    let mut composer =
        Composer { graph, session, members: &members, memo: serde_json::from_slice(&memo)?, origins: Vec::new() };
    let plan = composer.plan_of(members.first().context("it has no members")?)?;
    let optimizer = Optimizer::with_rules(vec![Arc::new(OptimizeProjections::new())]);
    let plan = optimizer.optimize(reorder(plan)?, &*SESSION, |_, _| {})?;
    Ok(Composed { plan: correct_plan(plan)?, origins: composer.origins })
}

struct Composer<'a> {
    graph: &'a Graph<'a>,
    session: SessionState,
    members: &'a [Member],
    memo: Memo,
    origins: Vec<Origin>,
}

impl Composer<'_> {
    fn plan_of(&mut self, member: &Member) -> Result<LogicalPlan> {
        let relation = Relation::of(member)?;
        let composed = self.session.optimize(&relation.plan)?.transform_up_with_subqueries(|node| {
            let LogicalPlan::TableScan(scan) = &node else { return Ok(Transformed::no(node)) };
            let Some(input) = relation.input(scan.table_name.table()) else { return Ok(Transformed::no(node)) };
            self.replace(scan, input).map(Transformed::yes).map_err(|error| DataFusionError::External(error.into()))
        })?;
        Ok(composed.data)
    }

    /// What takes the place of a `scan` of the collection `input`.
    fn replace(&mut self, scan: &TableScan, input: &str) -> Result<LogicalPlan> {
        let origin = match (self.members.iter().find(|member| member.output == input), self.graph.table(input)) {
            (Some(member), Some(table)) => Origin::Table { name: member.name.clone(), table },
            (Some(member), None) => return seen_through(scan, self.plan_of(member)?),
            (None, _) => {
                let found = self.graph.inputs()?.into_iter().find(|(tag, _)| tag == input);
                Origin::Collection(Box::new(found.context("an input is missing")?.1))
            }
        };
        let estimate = self.memo.estimates.get(input).cloned();
        let provider = Provider { origin: self.origins.len(), schema: scan.source.schema(), estimate };
        self.origins.push(origin);
        Ok(LogicalPlan::TableScan(TableScan { source: provider_as_source(Arc::new(provider)), ..scan.clone() }))
    }
}

/// The result of an earlier transform's `plan`, with the columns, names and types that `scan` expects.
fn seen_through(scan: &TableScan, plan: LogicalPlan) -> Result<LogicalPlan> {
    let (schema, mut columns) = (scan.source.schema(), Vec::new());
    for index in scan.projection.clone().unwrap_or_else(|| (0..schema.fields().len()).collect()) {
        let ((table, found), wanted) = (plan.schema().qualified_field(index), schema.field(index));
        let mut column = Expr::Column(Column::new(table.cloned(), found.name()));
        if found.data_type() != wanted.data_type() {
            let signature = Signature::any(1, Volatility::Immutable);
            column = ScalarUDF::from(Portable { to: wanted.data_type().clone(), signature }).call(vec![column]);
        }
        columns.push(column.alias(wanted.name()));
    }
    Ok(LogicalPlanBuilder::from(plan).project(columns)?.alias(scan.table_name.clone())?.build()?)
}

/// Converts a value as a collection between two transforms would. SQL's cast matches the fields of rows by name.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Portable {
    to: DataType,
    signature: Signature,
}

impl ScalarUDFImpl for Portable {
    fn name(&self) -> &str {
        "portable"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::common::Result<DataType> {
        Ok(self.to.clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> datafusion::common::Result<FieldRef> {
        Ok(Field::new(self.name(), self.to.clone(), args.arg_fields[0].is_nullable()).into())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::common::Result<ColumnarValue> {
        let converted = sponge_rows::frame::cast(&call.args[0].to_array(call.number_rows)?, &self.to);
        Ok(converted.map_err(|error| DataFusionError::External(error.into()))?.into())
    }
}
