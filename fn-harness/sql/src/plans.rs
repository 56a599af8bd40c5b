//! Logical plans: from a query's text, and from the settings of other transforms.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::common::{Column, JoinType, TableReference};
use datafusion::datasource::empty::EmptyTable;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::utils::find_aggregate_exprs;
use datafusion::logical_expr::{DdlStatement, Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::prelude::{SQLOptions, SessionContext};
use sponge_native::{Graph, Outputs, Stream};

use super::branch::{Branch, Tables};
use super::exprs::{SESSION, new_session, tidy, with_event_time};
use super::rowwise::base;
use super::semantics::correct_plan;
use super::{Grouping, Rowwise, Scope, query};

const TABLE: &str = "input";

/// The name that the only input of a query has besides its tag.
const ONLY_TABLE: &str = "PCOLLECTION";

/// What a query with so many `inputs` may call the one with this `tag`.
pub(super) fn table_names(tag: &str, inputs: usize) -> Vec<String> {
    if inputs == 1 && tag != ONLY_TABLE { vec![tag.into(), ONLY_TABLE.into()] } else { vec![tag.into()] }
}

/// The inputs of a query, each under all of its names.
pub(super) fn tables_of(inputs: &Outputs) -> Outputs {
    let mut tables = Vec::new();
    for (tag, input) in inputs {
        tables.extend(table_names(tag, inputs.len()).into_iter().map(|name| (name, input.clone())));
    }
    tables
}

pub(super) fn parse_query(text: &str, tables: &Outputs) -> Result<LogicalPlan> {
    optimize(&query_as_written(text, tables)?)
}

pub(super) fn query_as_written(text: &str, tables: &Outputs) -> Result<LogicalPlan> {
    let session = SessionContext::new_with_state(new_session());
    for (name, table) in tables {
        session
            .register_table(TableReference::bare(name.as_str()), Arc::new(EmptyTable::new(table.schema().clone())))?;
    }
    let plan = sponge_native::wait(super::semantics::plan_statement(&session.state(), text))?;
    let only_queries = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    only_queries.verify_plan(&plan).context("it must be a query")?;
    Ok(plan)
}

fn optimize(plan: &LogicalPlan) -> Result<LogicalPlan> {
    Ok(correct_plan(SESSION.optimize(plan)?)?)
}

/// Reads a list of columns as in CREATE TABLE.
pub fn parse_schema(columns: &str) -> Result<SchemaRef> {
    let plan = sponge_native::wait(SESSION.create_logical_plan(&format!("CREATE TABLE t ({columns}\n)")));
    let hint = || format!("schema {columns:?}, which should be like \"id BIGINT NOT NULL, name VARCHAR\"");
    match plan.with_context(hint)? {
        LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table))
            if matches!(*table.input, LogicalPlan::EmptyRelation(_)) && table.column_defaults.is_empty() =>
        {
            ensure!(!table.input.schema().fields().is_empty(), hint());
            sponge_rows::portable(table.input.schema().fields())
        }
        _ => bail!(hint()),
    }
}

pub(super) fn scan(name: &str, schema: Schema) -> Result<LogicalPlanBuilder> {
    Ok(LogicalPlanBuilder::scan(
        TableReference::bare(name),
        provider_as_source(Arc::new(EmptyTable::new(schema.into()))),
        None,
    )?)
}

/// Keys, and expressions over aggregates.
pub(crate) struct Aggregation(LogicalPlan);

impl Aggregation {
    pub fn new(schema: &Schema, keys: &[String], select: &[String]) -> Result<Self> {
        let plan = Self::as_written(TABLE, with_event_time(schema), keys, select)?;
        Ok(Self(correct_plan(SESSION.analyzer().execute_and_check(plan, SESSION.config_options(), |_, _| {})?)?))
    }

    /// Its plan over the `table` with this `schema`.
    pub fn as_written(table: &str, schema: Schema, keys: &[String], select: &[String]) -> Result<LogicalPlan> {
        let scope = Scope::of_tables(&[(table, &schema)])?;
        let (keys, select) = (scope.parse_all(keys)?, scope.parse_all(select)?);
        let aggregates = find_aggregate_exprs(&select);
        ensure!(!aggregates.is_empty(), "it selects no aggregate, such as `count(*) AS n`");
        let grouped = scan(table, schema)?.aggregate(keys.clone(), aggregates)?;
        let keys = Vec::from_iter(grouped.schema().columns().into_iter().take(keys.len()).map(Expr::Column));
        Ok(grouped.project(keys.into_iter().chain(select))?.build()?)
    }

    /// Aggregates each window of `input`.
    pub fn build(self, graph: &mut Graph<'_>, input: Stream) -> Result<Stream> {
        query::build(graph, self.0, &vec![(TABLE.into(), input)])
    }

    /// The aggregate, what turns its results into the output, and the columns of that.
    pub fn compile(&self) -> Result<(Grouping, Rowwise, Fields)> {
        let tables = Tables { names: vec![TABLE.into()], is_deterministic: false };
        let grouping = Branch::of(base(&self.0), &tables)?.and_then(|branch| branch.grouping);
        let grouping = grouping.context("its rows come in order of time, so an aggregate can have no ORDER BY")?;
        Ok((grouping, Rowwise::compile(&self.0)?, tidy(self.0.schema().fields())))
    }
}

/// Joins the rows that two inputs have in each window.
pub(crate) fn join_windows(
    graph: &mut Graph<'_>,
    [left, right]: [Stream; 2],
    kind: &str,
    (keys, filter): ([Vec<String>; 2], Option<&str>),
    select: &[String],
) -> Result<Stream> {
    let plan = join_as_written([&left, &right], kind, (keys, filter), select)?;
    query::build(graph, optimize(&plan)?, &vec![("left".into(), left), ("right".into(), right)])
}

/// The plan of a join of the tables `left` and `right`.
pub(super) fn join_as_written(
    [left, right]: [&Stream; 2],
    kind: &str,
    (keys, filter): ([Vec<String>; 2], Option<&str>),
    select: &[String],
) -> Result<LogicalPlan> {
    let kind = match kind {
        "inner" => JoinType::Inner,
        "left" => JoinType::Left,
        "right" => JoinType::Right,
        "full" => JoinType::Full,
        other => bail!("kind is {other:?}, not inner, left, right or full"),
    };
    let scope = Scope::of_tables(&[("left", left.schema()), ("right", right.schema())])?;
    let keys_of = |name, input: &Stream, keys| Scope::of_tables(&[(name, input.schema())])?.parse_all(keys);
    let equal =
        keys_of("left", left, &keys[0])?.into_iter().zip(keys_of("right", right, &keys[1])?).map(|(a, b)| a.eq(b));
    let conditions = Vec::from_iter(equal.chain(filter.map(|text| scope.parse(text)).transpose()?));
    ensure!(!conditions.is_empty(), "it needs keys or a filter");
    let other = scan("right", right.schema().as_ref().clone())?.build()?;
    let joined = scan("left", left.schema().as_ref().clone())?.join_on(other, kind, conditions)?;
    let unqualified = |expr: Expr| match &expr {
        Expr::Column(Column { name, .. }) => expr.clone().alias(name),
        _ => expr,
    };
    Ok(joined.project(scope.parse_all(select)?.into_iter().map(unqualified))?.build()?)
}
