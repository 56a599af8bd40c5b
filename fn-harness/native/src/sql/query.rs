//! Spreads a logical plan over steps.
//!
//! Its [branches](Branch) run before one shuffle. DataFusion runs the [rest](Rest) on each window.

use anyhow::{Result, ensure};
use datafusion::logical_expr::LogicalPlan;

use super::branch::{Branch, Division, Sender, Tables};
use super::exprs::tidy;
use super::rest::Rest;
use super::rowwise::base;
use super::{Exprs, Grouping, Rowwise};
use crate::expand::{Form, Graph, Outputs, Stream};
use crate::frame::Frame;
use crate::pack;
use crate::run::each;

/// `plan` reads the `tables` by their tags.
pub(super) fn build(graph: &mut Graph<'_>, plan: LogicalPlan, tables: &Outputs) -> Result<Stream> {
    let names = Vec::from_iter(tables.iter().map(|(name, _)| name.clone()));
    let known = Tables { names, is_deterministic: graph.is_deterministic() };
    let table = |branch: &Branch| &tables[tables.iter().position(|(name, _)| *name == branch.table).unwrap_or(0)].1;
    let (form, top) = (Form::Rows(tidy(plan.schema().fields())), Rowwise::compile(&plan)?);
    match Branch::of(base(&plan), &known)? {
        Some(branch @ Branch { grouping: None, .. }) => {
            graph.map("Select", table(&branch), form, each(move |frame, context| context.emit(top.apply(frame)?)))
        }
        Some(ref branch @ Branch { grouping: Some(ref grouping), .. }) => {
            let division = if table(branch).merges() { Division::Groups } else { Division::Shards };
            let partial = graph.map(
                "Partial",
                table(branch),
                Form::Pairs,
                Sender { number: 0, branch: branch.clone(), division },
            )?;
            aggregate(graph, &partial, grouping, top, form)
        }
        None => {
            let keys = join_keys(base(&plan), &known)?;
            let (rest, mut sent) = (Rest::new(plan, known)?, Vec::new());
            let branches = rest.branches();
            ensure!(
                !branches.iter().any(|it| table(it).merges()),
                "in windows that merge, a query can only be one GROUP BY. In deterministic mode, it cannot add floats"
            );
            // Other windows are many, and each costs a run of the plan for each of its shards.
            let mut keys = keys.filter(|_| table(&branches[0]).is_global()).into_iter().flatten();
            for (number, branch) in branches.iter().cloned().enumerate() {
                let (input, division) = (table(&branch), keys.next().map_or(Division::None, Division::By));
                sent.push(graph.map(
                    &format!("Send{number}"),
                    input,
                    Form::Pairs,
                    Sender { number, branch, division },
                )?);
            }
            let groups = graph.flatten(&sent).and_then(|packs| graph.group(&packs))?;
            graph.map("Query", &groups, form, rest)
        }
    }
}

fn aggregate(graph: &mut Graph<'_>, partial: &Stream, grouping: &Grouping, top: Rowwise, form: Form) -> Result<Stream> {
    let (groups, merging, grouping) = (graph.group(partial)?, grouping.clone(), grouping.clone());
    let merge = each(move |frame, context| {
        for (key, group, time) in pack::pairs(&frame) {
            let mut table = merging.table()?;
            context.read_group(group, |pack| table.merge(&pack::read(pack, &frame.place)?.1))?;
            if let count @ 1.. = table.count {
                context.emit(pack::element(key, 0, &Frame::at(table.states()?, count, time, &frame.place))?)?;
            }
        }
        Ok(())
    });
    let extract = each(move |frame, context| {
        for (_, pack, time) in pack::pairs(&frame) {
            let mut table = grouping.table()?;
            table.merge(&pack::read(pack, &frame.place)?.1)?;
            let count = table.count;
            context.emit(top.apply(Frame::at(table.results()?, count, time, &frame.place))?)?;
        }
        Ok(())
    });
    let merged = graph.merge(&groups, merge)?;
    graph.map("Extract", &merged, form, extract)
}

/// For a join of two tables on equal keys, those keys.
fn join_keys(plan: &LogicalPlan, tables: &Tables) -> Result<Option<[Exprs; 2]>> {
    let LogicalPlan::Join(join) = plan else { return Ok(None) };
    let is_rows = |side| anyhow::Ok(Branch::of(side, tables)?.is_some_and(|branch| branch.grouping.is_none()));
    if join.on.is_empty()
        || join.null_aware
        || super::rowwise::has_subquery(plan)
        || !is_rows(&join.left)?
        || !is_rows(&join.right)?
    {
        return Ok(None);
    }
    let (left, right): (Vec<_>, Vec<_>) = join.on.iter().cloned().unzip();
    Ok(Some([Exprs::compile(&left, join.left.schema())?, Exprs::compile(&right, join.right.schema())?]))
}
