//! Join and Barrier, which combine the rows of a group from several inputs.

use anyhow::{Result, bail, ensure};
use arrow::buffer::NullBuffer;
use sponge_coders::time::Millis;
use sponge_native::{Context, Graph, Outputs, Transform, config, millis};
use sponge_rows::FRAME_ROWS;

use super::pairs::{Combiner, Picks};
use super::{Machine, Order, Ready};
use crate::sort::insert_by_time;
use crate::{Exprs, join_windows};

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
        /// inner, the default, or in Beam's windows also left, right or full.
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
        ensure!(kind == "inner", "with a count or seconds, kind can only be inner");
        let combiner =
            Combiner::new(&[("left", &inputs[0]), ("right", &inputs[1])], self.filter.as_deref(), self.select)?;
        let order = Order::new(&inputs, &[&keys[0], &keys[1]], self.order_by)?;
        let extents = extents.map(|extent| extent.unwrap_or(Extent { count: 0, age: 0 }));
        let (fields, keys) = (combiner.fields(), order.keys.clone());
        order.build(graph, fields, Joiner { combiner, extents, keys })
    }
}

/// The rows of a group that a side keeps.
#[derive(Clone, Copy)]
struct Extent {
    count: usize,
    age: Millis,
}

impl Extent {
    fn new(count: Option<usize>, seconds: Option<f64>) -> Result<Option<Self>> {
        let age = seconds.map(|seconds| millis("seconds", seconds)).transpose()?;
        let extent = Self { count: count.unwrap_or(usize::MAX), age: age.unwrap_or(Millis::MAX) };
        Ok((count.is_some() || age.is_some()).then_some(extent))
    }

    /// Rows that are kept by age are in order of time, and others in the order in which they came.
    #[inline]
    fn add(self, row: u32, rows: &mut Vec<u32>, times: &[Millis]) {
        if self.age == Millis::MAX {
            rows.push(row);
        } else {
            insert_by_time(rows, row, times);
        }
    }

    /// Leaves out the rows after `last`, which there can be for a late row.
    #[inline]
    fn until<'a>(self, last: Millis, rows: &'a [u32], times: &[Millis]) -> &'a [u32] {
        let is_within = |row: &u32| times[*row as usize] <= last;
        if self.age == Millis::MAX || rows.last().is_none_or(is_within) {
            return rows;
        }
        &rows[..rows.partition_point(is_within)]
    }

    #[inline]
    fn at<'a>(self, now: Millis, rows: &'a [u32], times: &[Millis]) -> &'a [u32] {
        let rows = &rows[rows.len().saturating_sub(self.count)..];
        if self.age == Millis::MAX {
            return rows;
        }
        &rows[rows.partition_point(|&row| times[row as usize] < now.saturating_sub(self.age))..]
    }
}

struct Joiner {
    combiner: Combiner,
    extents: [Extent; 2],
    keys: Vec<Exprs>,
}

impl Machine for Joiner {
    fn advance(&self, ready: &Ready, context: &mut Context<'_>) -> Result<Vec<Vec<u32>>> {
        let (mut sides, mut picks) = (vec![vec![Vec::new(); ready.groups]; 2], Picks::new(2));
        let mut null_keys = Vec::new();
        let times = [0, 1].map(|side| ready.inputs[side].rows.times.values());
        for (side, (input, keys)) in ready.inputs.iter().zip(&self.keys).enumerate() {
            for row in 0..input.kept {
                self.extents[side].add(row as u32, &mut sides[side][input.groups[row]], times[side]);
            }
            let either = |nulls: Option<_>, key: &arrow::array::ArrayRef| {
                NullBuffer::union(nulls.as_ref(), key.logical_nulls().as_ref())
            };
            null_keys.push(keys.evaluate(&input.rows)?.iter().fold(None, either));
        }
        for &(side, row) in &ready.order {
            if null_keys[side].as_ref().is_some_and(|nulls| nulls.is_null(row as usize)) {
                continue;
            }
            let (group, time) = (ready.inputs[side].groups[row as usize], times[side][row as usize]);
            let (own, opposite) = (self.extents[side], self.extents[1 - side]);
            let others = opposite.until(time.saturating_add(own.age), &sides[1 - side][group], times[1 - side]);
            for &other in opposite.at(time, others, times[1 - side]) {
                picks.push(side, row, other, time);
            }
            if own.count > 0 {
                own.add(row, &mut sides[side][group], times[side]);
            }
            if picks.times.len() >= FRAME_ROWS {
                self.combiner.flush(ready, &mut picks, context)?;
            }
        }
        self.combiner.flush(ready, &mut picks, context)?;
        let kept = |side: usize| {
            sides[side].iter().flat_map(move |rows| self.extents[side].at(ready.watermark, rows, times[side]))
        };
        Ok([0, 1].map(|side| kept(side).copied().collect()).into())
    }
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
        let tables = Vec::from_iter(tagged.iter().map(|(tag, input)| (tag.as_str(), input)));
        let (combiner, keys) = (Combiner::new(&tables, None, self.select)?, self.group_by.unwrap_or_default());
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
    fn advance(&self, ready: &Ready, context: &mut Context<'_>) -> Result<Vec<Vec<u32>>> {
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
        self.0.emit(ready, &picks, context)?;
        let mut kept = vec![Vec::new(); count];
        for queues in &groups {
            let matched = queues.iter().map(Vec::len).min().unwrap_or(0);
            kept.iter_mut().zip(queues).for_each(|(kept, queue)| kept.extend(&queue[matched..]));
        }
        Ok(kept)
    }
}
