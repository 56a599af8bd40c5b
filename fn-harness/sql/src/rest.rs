//! What is above the branches of a query, which DataFusion runs on each window.

use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::Column;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Projection};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures_util::{TryStreamExt, stream};
use parking_lot::Mutex;
use sponge_coders::time::Millis;
use sponge_native::{Context, Group, Run, Step};
use sponge_rows::{Frame, Place};

use super::branch::{Branch, Tables, replace_branches};
use super::exprs::SESSION;
use super::grouping::Table;
use super::{Grouping, bad_data};

/// A window of this many rows is worth a plan that knows their number. Smaller ones share a plan, up to as many rows.
const LARGE_ROWS: usize = 128 << 10;

pub(super) struct Rest {
    plan: LogicalPlan,
    tables: Tables,
    branches: Vec<Branch>,
    /// Of the output of each branch.
    schemas: Vec<SchemaRef>,
    /// The physical plan of a recursion runs only once.
    is_recursive: bool,
}

/// The output of each branch in one window.
struct Input {
    batches: Vec<Vec<RecordBatch>>,
    time: Millis,
    place: Place,
}

impl Input {
    fn rows(&self) -> usize {
        self.batches.iter().flatten().map(RecordBatch::num_rows).sum()
    }
}

/// A table whose rows the planner cannot see, and that gets others before each run.
#[derive(Debug)]
struct Feed(SchemaRef, Mutex<Vec<RecordBatch>>);

impl PartitionStream for Feed {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = self.1.lock().clone();
        Box::pin(RecordBatchStreamAdapter::new(self.0.clone(), stream::iter(batches.into_iter().map(Ok))))
    }
}

impl Rest {
    /// Fails if the query cannot run.
    pub fn new(plan: LogicalPlan, tables: Tables) -> Result<Self> {
        let (mut branches, mut schemas, mut is_recursive) = (Vec::new(), Vec::new(), false);
        replace_branches(plan.clone(), &tables, |branch, node| {
            let plain = |(index, field): (usize, &Arc<Field>)| field.as_ref().clone().with_name(format!("c{index}"));
            schemas.push(Schema::new(Fields::from_iter(node.schema().fields().iter().enumerate().map(plain))).into());
            branches.push(branch);
            Ok(node)
        })?;
        ensure!(!branches.is_empty(), "the query reads none of its inputs");
        ensure!(branches.len() < 256, "the query reads its inputs over 255 times");
        plan.apply_with_subqueries(|node| {
            is_recursive |= matches!(node, LogicalPlan::RecursiveQuery(_));
            Ok(TreeNodeRecursion::Continue)
        })?;
        let rest = Self { plan, tables, branches, schemas, is_recursive };
        rest.plan_for(&vec![Vec::new(); rest.branches.len()])?;
        Ok(rest)
    }

    pub fn branches(&self) -> &[Branch] {
        &self.branches
    }

    /// The plan, with a table in the place of each branch.
    fn plan_over(&self, table: impl Fn(usize, SchemaRef) -> Result<Arc<dyn TableProvider>>) -> Result<Physical> {
        let mut schemas = self.schemas.iter().enumerate();
        let plan = replace_branches(self.plan.clone(), &self.tables, |_, node| {
            let Some((number, schema)) = schemas.next() else { return Ok(node) };
            let (name, source) = (format!("branch{number}"), provider_as_source(table(number, schema.clone())?));
            let scan = LogicalPlanBuilder::scan(name.as_str(), source, None)?.build()?;
            let columns = scan.schema().columns().into_iter().zip(node.schema().columns());
            let named = columns
                .map(|(column, Column { relation, name, .. })| Expr::Column(column).alias_qualified(relation, name));
            Ok(LogicalPlan::Projection(Projection::try_new(named.collect(), scan.into())?))
        })?;
        Ok(sponge_native::wait(SESSION.create_physical_plan(&plan))?)
    }

    fn plan_for(&self, batches: &[Vec<RecordBatch>]) -> Result<Physical> {
        self.plan_over(|number, schema| Ok(Arc::new(MemTable::try_new(schema, vec![batches[number].clone()])?)))
    }

    fn plan_fed_by(&self, feeds: &[Arc<Feed>]) -> Result<Physical> {
        self.plan_over(|number, schema| Ok(Arc::new(StreamingTable::try_new(schema, vec![feeds[number].clone()])?)))
    }

    /// Which plan a window gets depends on its own rows alone, as deterministic mode needs.
    fn run(&self, windows: Vec<Input>) -> Result<Vec<Frame>> {
        let feeds = Vec::from_iter(self.schemas.iter().map(|schema| Arc::new(Feed(schema.clone(), Mutex::default()))));
        let (task, mut shared, mut output) = (SESSION.task_ctx(), None, Vec::new());
        for window in windows {
            let plan = if self.is_recursive || window.rows() >= LARGE_ROWS {
                self.plan_for(&window.batches)?
            } else {
                feeds.iter().zip(window.batches).for_each(|(feed, batches)| *feed.1.lock() = batches);
                let plan = shared.take().map_or_else(|| self.plan_fed_by(&feeds), |ran| Ok(reset_plan_states(ran)?))?;
                shared.insert(plan).clone()
            };
            let batches: Vec<_> =
                sponge_native::wait(execute_stream(plan, task.clone())?.try_collect()).map_err(bad_data)?;
            let frame =
                |batch: &RecordBatch| Frame::at(batch.columns().into(), batch.num_rows(), window.time, &window.place);
            output.extend(batches.iter().map(frame));
        }
        Ok(output)
    }

    /// What the branches have sent to a group.
    fn read(&self, Group { packs, time, place }: Group) -> Result<Input> {
        let tables = self.branches.iter().map(|branch| branch.grouping.as_ref().map(Grouping::table).transpose());
        let (mut tables, mut rows) = (tables.collect::<Result<Vec<_>>>()?, vec![Vec::new(); self.branches.len()]);
        for (number, frame) in packs {
            ensure!(number < rows.len(), "the rows that were stored earlier are of another query");
            match &mut tables[number] {
                Some(table) => table.merge(&frame)?,
                None => rows[number].push(frame),
            }
        }

        let mut batches = Vec::new();
        for (number, (table, mut rows)) in tables.into_iter().zip(rows).enumerate() {
            rows.extend(table.map(|table| results(table, &self.branches[number], &place)).transpose()?.flatten());
            if self.tables.is_deterministic {
                rows = crate::sorted(&rows)?;
            }
            batches.push(rows.iter().map(|frame| frame.named(&self.schemas[number])).collect::<Result<_>>()?);
        }
        Ok(Input { batches, time, place })
    }
}

type Physical = Arc<dyn ExecutionPlan>;

/// An aggregate with no keys has a row even if its table has none.
fn results(mut table: Table<'_>, branch: &Branch, place: &Place) -> Result<Option<Frame>> {
    let has_keys = branch.grouping.as_ref().is_some_and(|grouping| !grouping.keys.fields.is_empty());
    match table.count {
        0 if has_keys => return Ok(None),
        0 => table.add_nothing()?,
        _ => {}
    }
    let count = table.count;
    Ok(Some(Frame::at(table.results()?, count, 0, place)))
}

impl Step for Rest {
    fn begin(&self) -> Box<dyn Run + '_> {
        Box::new(Gathering { rest: self, windows: Vec::new(), rows: 0 })
    }
}

struct Gathering<'a> {
    rest: &'a Rest,
    windows: Vec<Input>,
    rows: usize,
}

impl Run for Gathering<'_> {
    fn process(&mut self, groups: Frame, context: &mut Context<'_>) -> Result<()> {
        Group::decode_all(&groups, context)?.into_iter().try_for_each(|group| self.process_group(group, context))
    }

    fn process_group(&mut self, group: Group, context: &mut Context<'_>) -> Result<()> {
        let window = self.rest.read(group)?;
        self.rows += window.rows();
        self.windows.push(window);
        if self.rows >= LARGE_ROWS { self.finish(context) } else { Ok(()) }
    }

    fn finish(&mut self, context: &mut Context<'_>) -> Result<()> {
        let (rest, windows) = (self.rest, std::mem::take(&mut self.windows));
        self.rows = 0;
        if windows.is_empty() {
            return Ok(());
        }
        sponge_native::with_deep_stack(|| rest.run(windows))?.into_iter().try_for_each(|frame| context.emit(frame))
    }
}
