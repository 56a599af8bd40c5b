//! Spreads a logical plan over steps.
//!
//! Its [branches](Branch) run before one [operator](Panes). DataFusion runs the [rest](Rest) on each window.

use anyhow::{Result, ensure};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan};
use sponge_native::{Form, Graph, Outputs, Stream, each};

use super::branch::{Branch, Tables};
use super::exprs::tidy;
use super::panes::{self, Division, Feed, Panes};
use super::rest::Rest;
use super::rowwise::{base, has_subquery};
use super::{Exprs, Rowwise, combine, table_join};

/// `plan` reads the `tables` by their tags.
pub(super) fn build(graph: &mut Graph<'_>, plan: LogicalPlan, tables: &Outputs) -> Result<Stream> {
    let (plan, tables) = &table_join::replace_all(graph, plan, tables)?;
    let names = Vec::from_iter(tables.iter().map(|(name, _)| name.clone()));
    let known = Tables { names, is_deterministic: graph.is_deterministic() };
    let table = |branch: &Branch| &tables[tables.iter().position(|(name, _)| *name == branch.table).unwrap_or(0)].1;
    let (form, top) = (Form::Rows(tidy(plan.schema().fields())), Rowwise::compile(plan)?);
    match Branch::of(base(plan), &known)? {
        Some(branch @ Branch { grouping: None, .. }) => {
            graph.map("Select", table(&branch), form, each(move |frame, context| context.emit(top.apply(frame)?)))
        }
        Some(ref branch @ Branch { grouping: Some(ref grouping), .. }) => {
            combine::build(graph, table(branch), branch, grouping, top, form)
        }
        None => {
            let keys = join_keys(base(plan), &known)?;
            let (is_join, needs_seed) = (joins(plan), answers_no_rows(plan, &known));
            let rest = Rest::new(plan.clone(), known)?;
            let branches = rest.branches();
            ensure!(
                !branches.iter().map(table).any(|it| it.has_custom_merging() || (it.merges() && keys.is_none())),
                "in windows that merge, a query can only be one GROUP BY or, in sessions, one join on equal keys. \
                 In deterministic mode, it cannot add floats"
            );
            // Each window costs a run of the plan in each partition that has some of its keys.
            let keys = keys.filter(|_| !branches.iter().map(table).all(Stream::has_many_small_windows));
            let (mut keys, mut senders) = (keys.into_iter().flatten(), Vec::new());
            for (number, branch) in branches.iter().enumerate() {
                let (input, division) = (table(branch), keys.next().map_or(Division::None, Division::By));
                senders.push((format!("Send{number}"), input, Feed::new(branch.clone(), division, input)?));
            }
            let operator = Panes::new(senders.iter().map(|(_, _, feed)| feed.clone()).collect(), None);
            let packs = panes::send(graph, senders)?;
            graph.refuse_if(
                is_join && packs.fires_repeatedly() && !packs.accumulates(),
                "its trigger or allowed lateness gives a window several panes that discard their rows, so a join or \
                 subquery would miss the rows of other panes. Use the accumulating mode, or windows that fire once",
            )?;
            let groups = graph.grouping(&packs, operator)?;
            if needs_seed {
                graph.seed_last_step(&packs);
            }
            graph.map("Query", &groups, form, rest)
        }
    }
}

/// Whether a row of the result may need rows of two scans.
fn joins(plan: &LogicalPlan) -> bool {
    let is_join = plan.inputs().len() > 1 && !matches!(plan, LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_));
    is_join || has_subquery(plan) || plan.inputs().into_iter().any(joins)
}

/// Whether `plan` may give rows when the `tables` have none.
fn answers_no_rows(plan: &LogicalPlan, tables: &Tables) -> bool {
    let answers = |input: &LogicalPlan| answers_no_rows(input, tables);
    match plan {
        LogicalPlan::TableScan(scan) => !tables.names.iter().any(|name| name == scan.table_name.table()),
        LogicalPlan::Values(_) => true,
        LogicalPlan::EmptyRelation(relation) => relation.produce_one_row,
        LogicalPlan::Aggregate(it) if matches!(it.group_expr[..], [] | [Expr::GroupingSet(_)]) => true,
        LogicalPlan::Join(join) if join.join_type == JoinType::Inner => answers(&join.left) && answers(&join.right),
        _ => plan.inputs().into_iter().any(answers),
    }
}

/// For a join of two tables on equal keys, those keys.
fn join_keys(plan: &LogicalPlan, tables: &Tables) -> Result<Option<[Exprs; 2]>> {
    let LogicalPlan::Join(join) = plan else { return Ok(None) };
    let is_rows = |side| anyhow::Ok(Branch::of(side, tables)?.is_some_and(|branch| branch.grouping.is_none()));
    if join.on.is_empty() || join.null_aware || has_subquery(plan) || !is_rows(&join.left)? || !is_rows(&join.right)? {
        return Ok(None);
    }
    let (left, right): (Vec<_>, Vec<_>) = join.on.iter().cloned().unzip();
    Ok(Some([Exprs::compile(&left, join.left.schema())?, Exprs::compile(&right, join.right.schema())?]))
}
