//! A query that is one `GROUP BY`, run as a combiner: partial aggregates, a shuffle, a merge and the results.
//!
//! The shuffle has a key for each shard, not for each group. So a pane of a trigger that accumulates holds all groups
//! of a shard. To leave out those that have no new rows, each group then counts its rows, and a step remembers the
//! counts of the pane before.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{AsArray, BooleanArray, Int64Array};
use arrow::datatypes::Int64Type;
use sponge_coders::{Pane, Reader};
use sponge_native::{Bag, Context, Form, Graph, OUTPUT, Stream, each};
use sponge_rows::{Frame, Place, pack};

use super::branch::{Branch, Division, Sender};
use super::{Grouping, Groups, Rowwise};

/// In the place of its input's number, a pack of states says whether its last column counts the rows of each group.
const PLAIN: usize = 0;
const COUNTED: usize = 1;
/// The bag with the keys and the counts of a shard's last pane.
const EMITTED: &str = "emitted";

/// The aggregate, in the form that is stored.
#[derive(Clone)]
struct Combiner {
    grouping: Grouping,
    format: usize,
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
    let has_keys = !grouping.keys.fields.is_empty();
    let shares_panes = has_keys && !input.merges();
    graph.refuse_closing_trigger(input)?;
    let combiner = match shares_panes && input.fires_repeatedly() && input.accumulates() {
        true => Combiner { grouping: grouping.clone().with_row_count()?, format: COUNTED },
        false => Combiner { grouping: grouping.clone(), format: PLAIN },
    };
    let sender = Sender {
        number: combiner.format,
        branch: Branch { grouping: Some(combiner.grouping.clone()), ..branch.clone() },
        division: if input.merges() { Division::Groups } else { Division::Shards },
    };
    let partial = graph.map("Partial", input, Form::Pairs, sender)?;
    let groups = graph.group(&partial)?;
    if !has_keys {
        graph.seed_last_step(&partial);
    }
    let merging = combiner.clone();
    let mut merged = graph.merge(&groups, each(move |frame, context| merging.merge(&frame, context)))?;
    if combiner.format == COUNTED {
        let (filtering, windowed) = (combiner.clone(), input.clone());
        let step = each(move |frame, context| filtering.keep_changed(&frame, &windowed, context));
        merged = Graph::only(graph.keyed("Changed", &merged, (&[EMITTED], false), &[(OUTPUT, Form::Pairs)], step)?)?;
    }
    graph.map("Extract", &merged, form, each(move |frame, context| combiner.extract(&frame, &top, context)))
}

impl Combiner {
    fn read(&self, pack: &[u8], place: &Place) -> Result<Frame> {
        let (format, mut states) = pack::read(pack, place)?;
        if (format, self.format) == (PLAIN, COUNTED) {
            states.columns.push(Arc::new(Int64Array::from_value(0, states.len())));
        }
        Ok(states)
    }

    /// A [seed](Graph::seed_last_step) is passed on if nothing else has come.
    fn merge(&self, groups: &Frame, context: &mut Context<'_>) -> Result<()> {
        for (key, group, time) in pack::pairs(groups) {
            let (mut table, mut is_seeded) = (self.grouping.table()?, false);
            context.read_group(group, |pack| {
                is_seeded |= pack.is_empty();
                if pack.is_empty() { Ok(()) } else { table.merge(&self.read(pack, &groups.place)?) }
            })?;
            if let count @ 1.. = table.count {
                let states = Frame::at(table.states()?, count, time, &groups.place);
                context.emit(pack::element(key, self.format, &states)?)?;
            } else if is_seeded {
                context.emit(Frame::at(vec![pack::binary(key), pack::binary(&[])], 1, time, &groups.place))?;
            }
        }
        Ok(())
    }

    /// Passes on the groups that have more rows than in the last pane, or all if Beam fires this pane for every key.
    fn keep_changed(&self, panes: &Frame, input: &Stream, context: &mut Context<'_>) -> Result<()> {
        let width = self.grouping.keys.fields.len();
        let keeps_all = input.fires_for_every_key(&Pane::read(&mut Reader::new(&panes.place.pane))?);
        let counts = |states: &Frame| states.columns[states.columns.len() - 1].as_primitive::<Int64Type>().clone();
        for window in context.windows(&panes.place) {
            for (key, pack, _) in pack::pairs(panes) {
                let (bag, states) = (Bag::new(EMITTED, key, &window), self.read(pack, &panes.place)?);
                let (mut groups, mut before) = (Groups::default(), Vec::new());
                context.read(&bag, |pack| {
                    let emitted = pack::read(pack, &panes.place)?.1;
                    let numbers = groups.number(&emitted.columns[..width], emitted.len())?;
                    before.resize(groups.count(), 0);
                    for (number, &count) in numbers.into_iter().zip(counts(&emitted).values()) {
                        before[number] = count;
                    }
                    Ok(())
                })?;
                let (keys, now) = (&states.columns[..width], counts(&states));
                let is_kept = |(number, count): (usize, &i64)| Some(keeps_all || before.get(number) != Some(count));
                let kept = groups.number(keys, states.len())?.into_iter().zip(now.values()).map(is_kept);
                let changed = states.filter(&BooleanArray::from_iter(kept))?;
                context.set(&bag, &pack::write(COUNTED, &states.with([keys, &[Arc::new(now) as _]].concat()))?)?;
                if !changed.is_empty() {
                    context.emit(pack::element(key, COUNTED, &changed)?)?;
                }
            }
        }
        Ok(())
    }

    fn extract(&self, merged: &Frame, top: &Rowwise, context: &mut Context<'_>) -> Result<()> {
        for (_, pack, time) in pack::pairs(merged) {
            let mut table = self.grouping.table()?;
            if pack.is_empty() {
                table.add_nothing()?;
            } else {
                table.merge(&self.read(pack, &merged.place)?)?;
            }
            let count = table.count;
            let mut results = table.results()?;
            if self.format == COUNTED {
                results.pop();
            }
            context.emit(top.apply(Frame::at(results, count, time, &merged.place))?)?;
        }
        Ok(())
    }
}
