//! What a query does to one table before the shuffle: filters, projections and a partial aggregate.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use arrow::array::{AsArray, UInt64Array};
use arrow::datatypes::UInt64Type;
use datafusion::common::DataFusionError;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use sponge_coders::time::{self, Millis};
use sponge_native::{Context, Run, Step};
use sponge_rows::{Frame, Place, pack};

use super::grouping::Table;
use super::rowwise::{base, has_subquery};
use super::{Exprs, Grouping, Rowwise};

/// A bundle sends its partial aggregates once they have this many groups, or rows in their place.
const MOST_GATHERED: usize = 1 << 18;

#[derive(Clone)]
pub(super) struct Branch {
    pub table: String,
    pub rows: Rowwise,
    pub grouping: Option<Grouping>,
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
            grouping => Ok(Some(Self { table, rows: Rowwise::compile(rows)?, grouping: grouping.flatten() })),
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

/// How the output of a branch is divided.
pub(super) enum Division {
    /// A window is worked on as a whole.
    None,
    /// By the keys of its aggregate.
    Shards,
    /// The same, with a key for each group, whose windows merge.
    Groups,
    By(Exprs),
}

pub(super) struct Sender {
    pub number: usize,
    pub branch: Branch,
    pub division: Division,
}

impl Step for Sender {
    fn begin(&self) -> Box<dyn Run + '_> {
        Box::new(Sending { sender: self, tables: BTreeMap::new(), rows: BTreeMap::new(), gathered: 0 })
    }
}

/// The rows of a place share all their windows, so a slice of sliding windows is aggregated once.
struct Sending<'a> {
    sender: &'a Sender,
    tables: BTreeMap<Place, (Table<'a>, Millis)>,
    rows: BTreeMap<Place, Vec<Frame>>,
    gathered: usize,
}

impl Sender {
    /// Partial aggregates come with the size of each group as their last column, which is not sent.
    fn send(&self, rows: &Frame, context: &mut Context<'_>) -> Result<()> {
        let keys = match (&self.division, &self.branch.grouping) {
            (Division::By(keys), _) => keys.evaluate(rows)?,
            (Division::Shards | Division::Groups, Some(grouping)) => rows.columns[..grouping.keys.fields.len()].into(),
            _ => Vec::new(),
        };
        let parts = pack::divide(rows, &keys, matches!(self.division, Division::Groups))?;
        for (key, mut rows) in parts {
            let mut source_rows = rows.len() as u64;
            if self.branch.grouping.is_some() {
                let sizes = rows.columns.pop().context("groups have no sizes")?;
                source_rows = sizes.as_primitive::<UInt64Type>().values().iter().sum();
            }
            context.emit(pack::summary(&key, self.number, &rows, source_rows)?)?;
        }
        Ok(())
    }
}

impl Run for Sending<'_> {
    fn process(&mut self, frame: Frame, context: &mut Context<'_>) -> Result<()> {
        let rows = self.sender.branch.rows.apply(frame.clone())?;
        match &self.sender.branch.grouping {
            _ if rows.is_empty() => {}
            Some(grouping) => {
                let known = self.tables.remove(&rows.place);
                let (mut table, earliest) = known.map_or_else(|| anyhow::Ok((grouping.table()?, time::MAX)), Ok)?;
                self.gathered -= table.count;
                let evaluate = |rows: &Frame| grouping.keys.evaluate(rows).and(grouping.arguments(rows)).map(drop);
                table.add(&rows).map_err(|error| self.sender.branch.rows.name_row(error, frame, evaluate))?;
                self.gathered += table.count;
                let earliest = arrow::compute::min(&rows.times).map_or(earliest, |first| first.min(earliest));
                self.tables.insert(rows.place, (table, earliest));
            }
            None => {
                self.gathered += rows.len();
                self.rows.entry(rows.place.clone()).or_default().push(rows);
            }
        }
        if self.gathered >= MOST_GATHERED { self.finish(context) } else { Ok(()) }
    }

    fn finish(&mut self, context: &mut Context<'_>) -> Result<()> {
        self.gathered = 0;
        for (place, (mut table, earliest)) in std::mem::take(&mut self.tables) {
            let (count, sizes) = (table.count, UInt64Array::from(std::mem::take(&mut table.sizes)));
            let mut columns = table.states()?;
            columns.push(Arc::new(sizes));
            self.sender.send(&Frame::at(columns, count, earliest, &place), context)?;
        }
        std::mem::take(&mut self.rows)
            .values()
            .try_for_each(|frames| self.sender.send(&Frame::concat(frames)?, context))
    }
}
