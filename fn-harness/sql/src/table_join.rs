//! Finds the joins of a query in which one side is a table, that every window of the other side sees whole.
//!
//! A table is bounded, and in the global window. Each such join gets an operator of its own, and the rest of the query
//! reads its output as one more input, which has the windows and the times of the other side.

use anyhow::Result;
use arrow::datatypes::{Field, Fields, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, DataFusionError, NullEquality};
use datafusion::datasource::empty::EmptyTable;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Projection, cast};
use sponge_native::{Graph, Outputs, Stream};
use sponge_rows::portable_type;

use crate::Exprs;
use crate::branch::{Branch, Tables};
use crate::in_order::TableJoin;
use crate::rowwise::has_subquery;

/// Returns the plan that is left, and all that it may read.
pub(super) fn replace_all(
    graph: &mut Graph<'_>,
    plan: LogicalPlan,
    inputs: &Outputs,
) -> Result<(LogicalPlan, Outputs)> {
    let mut inputs = inputs.clone();
    if inputs.iter().all(|(_, input)| is_table(input)) || !inputs.iter().any(|(_, input)| is_table(input)) {
        return Ok((plan, inputs));
    }
    let mut joins = 0;
    let mut visit = |node: LogicalPlan| {
        let LogicalPlan::Join(join) = &node else { return anyhow::Ok(Transformed::no(node)) };
        let Some(sides) = Sides::of(join, &inputs, graph)?.filter(|_| !has_subquery(&node)) else {
            return Ok(Transformed::no(node));
        };
        joins += 1;
        let name = format!("Table{joins}/");
        let joined = graph.prefixed(&name, |graph| sides.build(graph, join))?;
        let scan = scan_as(&name, joined.schema(), &join.schema)?;
        inputs.push((name, joined));
        Ok(Transformed::yes(scan))
    };
    let plan = plan.transform_up(|node| visit(node).map_err(|error| DataFusionError::External(error.into())))?.data;
    Ok((plan, inputs))
}

fn is_table(input: &Stream) -> bool {
    input.is_bounded && input.is_global()
}

/// Beam's types for the columns of a plan, under names that are all different.
fn numbered(schema: &DFSchema) -> Result<Fields> {
    let field = |(index, field): (usize, &std::sync::Arc<Field>)| {
        Ok(Field::new(format!("c{index}"), portable_type(field.data_type())?, true))
    };
    schema.fields().iter().enumerate().map(field).collect()
}

/// Reads a table with the columns `stored` as one with the names and the types of `wanted`.
fn scan_as(name: &str, stored: &Schema, wanted: &DFSchema) -> Result<LogicalPlan> {
    let source = provider_as_source(std::sync::Arc::new(EmptyTable::new(stored.clone().into())));
    let scan = LogicalPlanBuilder::scan(datafusion::common::TableReference::bare(name), source, None)?.build()?;
    let columns = scan.schema().columns().into_iter().zip(wanted.iter()).map(|(column, (table, field))| {
        cast(Expr::Column(column), field.data_type().clone()).alias_qualified(table.cloned(), field.name())
    });
    Ok(LogicalPlan::Projection(Projection::try_new(columns.collect(), scan.into())?))
}

/// The two sides of a join with a table.
struct Sides {
    branches: [Branch; 2],
    inputs: [Stream; 2],
    /// The one that is not the table.
    stream: usize,
}

impl Sides {
    /// `None` unless each result needs only one row of the stream.
    fn of(join: &Join, inputs: &Outputs, graph: &Graph<'_>) -> Result<Option<Self>> {
        let names = inputs.iter().map(|(name, _)| name.clone()).collect();
        let tables = Tables { names, is_deterministic: graph.is_deterministic() };
        let side = |plan: &LogicalPlan| {
            let branch = Branch::of(plan, &tables)?.filter(|branch| branch.grouping.is_none());
            anyhow::Ok(branch.and_then(|it| Some((inputs.iter().find(|(name, _)| *name == it.table)?.1.clone(), it))))
        };
        let (Some(left), Some(right)) = (side(&join.left)?, side(&join.right)?) else { return Ok(None) };
        let stream = match (is_table(&left.0), is_table(&right.0), join.join_type) {
            (false, true, JoinType::Inner | JoinType::Left) => 0,
            (true, false, JoinType::Inner | JoinType::Right) => 1,
            _ => return Ok(None),
        };
        let sides = Self { inputs: [left.0, right.0], branches: [left.1, right.1], stream };
        // The first release has joined a stream in the global window with a table pane by pane.
        let own = &sides.inputs[stream];
        Ok((!(own.is_global() && own.has_trigger())).then_some(sides))
    }

    fn build(self, graph: &mut Graph<'_>, join: &Join) -> Result<Stream> {
        let (left_keys, right_keys): (Vec<_>, Vec<_>) = join.on.iter().cloned().unzip();
        let keys = [Exprs::compile(&left_keys, join.left.schema())?, Exprs::compile(&right_keys, join.right.schema())?];
        let types = self.branches.each_ref().map(|branch| branch.types.clone());
        let rows = self.branches.map(|branch| branch.rows);
        let joined = TableJoin {
            inputs: self.inputs,
            rows,
            types,
            keys,
            stream: self.stream,
            is_outer: join.join_type != JoinType::Inner,
            matches_nulls: join.null_equality == NullEquality::NullEqualsNull,
            schema: &join.schema,
            filter: join.filter.as_ref(),
        };
        joined.build(graph, numbered(&join.schema)?)
    }
}
