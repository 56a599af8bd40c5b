//! A query that is one `GROUP BY`, run as a combiner: partial aggregates, an operator that merges them, and the results.

use anyhow::Result;
use sponge_coders::time::Millis;
use sponge_native::{Context, Form, Graph, Group, PLACED, Step, Stream, each, each_group, emit_placed};
use sponge_rows::{Frame, Place, pack};

use super::branch::Branch;
use super::grouping::Table;
use super::panes::{self, Division, Feed, Panes};
use super::{Grouping, Rowwise};

/// The aggregate, and what turns its results into the output.
#[derive(Clone)]
struct Combiner {
    grouping: Grouping,
    top: Rowwise,
}

/// `grouping` is that of the `branch`, and `top` turns its results into rows of this `form`.
pub(super) fn build(
    graph: &mut Graph<'_>,
    input: &Stream,
    branch: &Branch,
    grouping: &Grouping,
    top: Rowwise,
    form: Form,
) -> Result<Stream> {
    let feed = Feed::new(branch.clone(), Division::Groups, input)?;
    let partial = panes::send(graph, vec![("Partial".into(), input, feed.clone())])?;
    let combiner = Combiner { grouping: grouping.clone(), top: top.clone() };
    if input.has_custom_merging() {
        let groups = graph.group(&partial)?;
        let merged = graph.merge(&groups, combiner.clone().merging())?;
        return graph.map("Extract", &merged, form, combiner.extracting());
    }

    let groups = graph.grouping(&partial, Panes::new(vec![feed], Some(top)))?;
    if grouping.keys.fields.is_empty() {
        graph.seed_last_step(&partial);
    }
    graph.released_step("Merge", combiner.clone().merging());
    graph.released_step("Extract", combiner.clone().extracting());
    let results = each_group(move |group, context| combiner.emit(group.packs, group.time, &group.place, context));
    graph.succeed(["Merge", "Results"], &groups, form, results)
}

impl Combiner {
    fn merge(&self, packs: &[(usize, Frame)]) -> Result<Table<'_>> {
        let mut table = self.grouping.table()?;
        packs.iter().try_for_each(|(_, states)| table.merge(states))?;
        Ok(table)
    }

    /// Emits the results of partial aggregates or, with none, that of no rows. An operator may have made them already.
    fn emit(
        &self,
        mut packs: Vec<(usize, Frame)>,
        time: Millis,
        place: &Place,
        context: &mut Context<'_>,
    ) -> Result<()> {
        if let Some((_, results)) = packs.pop_if(|(input, _)| *input == PLACED) {
            return emit_placed(results, context);
        }
        let mut table = self.merge(&packs)?;
        if packs.is_empty() {
            table.add_nothing()?;
        }
        let count = table.count;
        let results = Frame::at(table.results()?, count, time, place);
        results.chunks().try_for_each(|rows| context.emit(self.top.apply(rows)?))
    }

    /// Folds each of Beam's groups into one pack.
    fn merging(self) -> impl Step {
        each(move |groups, context| {
            for (row, (key, ..)) in pack::pairs(&groups).enumerate() {
                for Group { packs, time, place } in Group::decode_all(&groups.slice(row, 1), context)? {
                    let merged = match &packs[..] {
                        [(PLACED, results)] => pack::element(key, PLACED, results)?,
                        _ => {
                            let table = self.merge(&packs)?;
                            let count = table.count;
                            pack::element(key, 0, &Frame::at(table.states()?, count, time, &place))?
                        }
                    };
                    context.emit(merged)?;
                }
            }
            Ok(())
        })
    }

    /// Takes those packs.
    fn extracting(self) -> impl Step {
        each(move |merged, context| {
            for (_, states, time) in pack::pairs(&merged) {
                self.emit(vec![pack::read(states, &merged.place)?], time, &merged.place, context)?;
            }
            Ok(())
        })
    }
}
