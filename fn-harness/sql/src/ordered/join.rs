//! Join and Barrier, which combine the rows of a group from several inputs.

use anyhow::{Result, bail, ensure};
use arrow::datatypes::{Fields, Schema};
use sponge_native::{Graph, Outputs, Transform, config};

use super::pairs::{Combiner, Picks};
use super::{Machine, Order, Output, Ready, Tally};
use crate::in_order::{Extent, Joiner};
use crate::{Scope, join_windows};

config! {
    /// Joins the inputs `left` and `right`. Given a count or seconds, each row meets the recent rows of the other side,
    /// and a side with neither is not kept. Else the rows of each of Beam's windows meet.
    Join {
        /// Expressions that must be equal on both sides.
        keys: Option<Vec<String>>,
        /// Those for the right side, if they differ.
        right_keys: Option<Vec<String>>,
        /// A condition on `left.NAME` and `right.NAME`.
        filter: Option<String>,
        /// The columns of the output, as expressions. The default is `*`.
        select: Option<Vec<String>>,
        /// inner, the default, left, right or full. With a count or seconds, an outer side must not be kept.
        kind: Option<String>,
        /// How many rows of each key the left side keeps.
        left_count: Option<usize>,
        /// For how long the left side keeps a row.
        left_seconds: Option<f64>,
        /// How many rows of each key the right side keeps.
        right_count: Option<usize>,
        /// For how long the right side keeps a row.
        right_seconds: Option<f64>,
        /// Expressions that order rows of the same instant, on both sides.
        order_by: Option<Vec<String>>,
    }
}

impl Transform for Join {
    fn build(self, graph: &mut Graph<'_>) -> Result<Outputs> {
        let (inputs, kind) = (graph.left_and_right()?, self.kind.as_deref().unwrap_or("inner"));
        let keys = self.keys.unwrap_or_default();
        let keys = [keys.clone(), self.right_keys.unwrap_or(keys)];
        ensure!(keys[0].len() == keys[1].len(), "keys and right_keys differ in number");
        let extents =
            [Extent::new(self.left_count, self.left_seconds)?, Extent::new(self.right_count, self.right_seconds)?];
        if extents.iter().all(Option::is_none) {
            let select = self.select.unwrap_or_else(|| vec!["*".into()]);
            return Ok(join_windows(graph, inputs, kind, (keys, self.filter.as_deref()), &select)?.into_outputs());
        }
        let probing = extents.iter().position(Option::is_none);
        let outer = match (kind, probing) {
            ("inner", _) => None,
            ("left", Some(0)) | ("right", Some(1)) => probing,
            _ => bail!("with a count or seconds, kind can only be inner, or else name the side that has neither"),
        };
        let schemas = [0, 1].map(|side| match outer == Some(1 - side) {
            true => nullable(inputs[side].schema()),
            false => inputs[side].schema().as_ref().clone(),
        });
        let scope = Scope::of_tables(&[("left", &schemas[0]), ("right", &schemas[1])])?;
        let combiner = Combiner::new(&scope, self.filter.as_deref(), self.select)?;
        let mut order = Order::new(&inputs, &[&keys[0], &keys[1]], self.order_by)?;
        order.placed = probing.filter(|&side| !inputs[side].is_global() && inputs[1 - side].is_global());
        let extents = extents.map(|extent| extent.unwrap_or(Extent::NOTHING));
        let (fields, keys) = (combiner.fields(), order.keys.clone());
        order.build(graph, fields, Joiner { combiner, extents, keys, outer, matches_nulls: false })
    }
}

fn nullable(schema: &Schema) -> Schema {
    Schema::new(Fields::from_iter(schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true))))
}

config! {
    /// Waits for a row from each input, and emits them as one.
    Barrier {
        /// The columns of the output, as expressions on `TAG.NAME`. The default is `*`.
        select: Option<Vec<String>>,
        /// Expressions whose values make a group, in every input.
        group_by: Option<Vec<String>>,
        /// Expressions that order rows of the same instant, in every input.
        order_by: Option<Vec<String>>,
    }
}

impl Transform for Barrier {
    fn build(self, graph: &mut Graph<'_>) -> Result<Outputs> {
        let tagged = graph.inputs()?;
        if !(2..256).contains(&tagged.len()) {
            bail!("it takes from 2 to 255 inputs, and has {}", tagged.len());
        }
        let tables = Vec::from_iter(tagged.iter().map(|(tag, input)| (tag.as_str(), &**input.schema())));
        let (combiner, keys) =
            (Combiner::new(&Scope::of_tables(&tables)?, None, self.select)?, self.group_by.unwrap_or_default());
        let inputs = Vec::from_iter(tagged.iter().map(|(_, input)| input.clone()));
        Order::new(&inputs, &vec![&keys[..]; inputs.len()], self.order_by)?.build(
            graph,
            combiner.fields(),
            Zipper(combiner),
        )
    }
}

struct Zipper(Combiner);

impl Machine for Zipper {
    fn advance(&self, ready: &Ready, output: &mut Output<'_>) -> Result<Vec<Vec<u32>>> {
        let count = ready.inputs.len();
        let (mut groups, mut picks) = (vec![vec![Vec::new(); count]; ready.groups], Picks::new(count));
        for (number, input) in ready.inputs.iter().enumerate() {
            (0..input.kept).for_each(|row| groups[input.groups[row]][number].push(row as u32));
        }
        for &(number, row) in &ready.order {
            let input = &ready.inputs[number];
            let queues = &mut groups[input.groups[row as usize]];
            let position = queues[number].len();
            queues[number].push(row);
            if queues.iter().all(|queue| queue.len() > position) {
                picks.rows.iter_mut().zip(queues).for_each(|(rows, queue)| rows.push(queue[position]));
                picks.times.push(input.rows.times.value(row as usize));
            }
        }
        self.0.emit(ready, &picks, output)?;
        let mut kept = vec![Vec::new(); count];
        for queues in &groups {
            let matched = queues.iter().map(Vec::len).min().unwrap_or(0);
            kept.iter_mut().zip(queues).for_each(|(kept, queue)| kept.extend(&queue[matched..]));
        }
        Ok(kept)
    }

    fn needs(&self, _: usize, group: &Tally<'_>) -> usize {
        group.kept.iter().zip(group.new).map(|(kept, new)| kept + new).min().unwrap_or(0)
    }
}
