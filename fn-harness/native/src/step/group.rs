//! What a native operator emits, and the steps that take it.

use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use arrow::array::{ArrayRef, AsArray, BinaryArray};
use bytes::Bytes;
use sponge_coders::time::Millis;
use sponge_coders::{Batch, Pack, Packed};
use sponge_operator::Collector;
use sponge_rows::{Frame, Place, pack};

use super::{Context, Run, Step};

/// In the place of an input's number, marks rows whose last two columns are the windows and the pane of each.
pub const PLACED: usize = u8::MAX as usize;

/// Packs that an operator has emitted together.
pub struct Group {
    /// The number of the input and the rows of each. A [seed](crate::Graph::seed_last_step) has none.
    pub packs: Vec<(usize, Frame)>,
    /// That of the element.
    pub time: Millis,
    /// The same.
    pub place: Place,
}

impl Group {
    /// The one in a batch, if that is [columnar](Batch::columnar).
    pub(crate) fn of_columnar(batch: &Batch) -> Result<Option<Self>> {
        let Some((packed, run)) = batch.packed().zip(batch.runs().next()) else { return Ok(None) };
        let place = Place { windows: Bytes::copy_from_slice(run.windows), pane: Bytes::copy_from_slice(run.pane) };
        let packs = packed.packs().iter().map(|it| pack::unpack(it.clone(), &place)).collect::<Result<_>>()?;
        Ok(Some(Self { packs, time: batch.timestamp(0), place }))
    }

    /// As a frame of one encoded group.
    pub(crate) fn encode(self) -> Result<Frame> {
        let packs = self.packs.iter().map(|(input, rows)| pack::of(*input, rows)).collect::<Result<_>>()?;
        let batch = Batch::columnar(Packed::Group(packs), self.time, &self.place.windows, &self.place.pane);
        Ok(Frame::at(vec![pack::binary(&[]), pack::binary(batch.value(0))], 1, self.time, &self.place))
    }

    /// The groups in a frame of encoded ones, but for those with no values.
    pub fn decode_all(groups: &Frame, context: &Context<'_>) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for (_, group, time) in pack::pairs(groups) {
            let (mut packs, mut has_values) = (Vec::new(), false);
            context.read_group(group, |pack| {
                has_values = true;
                if !pack.is_empty() {
                    packs.push(pack::read(pack, &groups.place)?);
                }
                Ok(())
            })?;
            all.extend(has_values.then(|| Self { packs, time, place: groups.place.clone() }));
        }
        Ok(all)
    }
}

/// Adds a group to the output of an operator.
pub fn emit_group(output: &mut Collector, Group { packs, time, place }: Group) -> Result<()> {
    let packs = packs.iter().map(|(input, rows)| pack::of(*input, rows)).collect::<Result<Vec<_>>>()?;
    ensure!(
        packs.iter().map(Pack::bytes).sum::<usize>() <= Packed::MOST_BYTES,
        "rows that must be worked on together take nearly 2 GB or more. Use shorter windows, or select fewer columns"
    );
    output.push_batch(0, &Batch::columnar(Packed::Group(packs), time, &place.windows, &place.pane));
    Ok(output.check()?)
}

/// The last two columns of `count` [placed](PLACED) rows that are all in one place.
pub fn place_columns(place: &Place, count: usize) -> [ArrayRef; 2] {
    [&place.windows, &place.pane].map(|it| Arc::new(BinaryArray::from_iter_values(vec![&it[..]; count])) as ArrayRef)
}

/// Emits [placed](PLACED) rows, in their order.
pub fn emit_placed(mut rows: Frame, context: &mut Context<'_>) -> Result<()> {
    let mut last =
        || rows.columns.pop().and_then(|it| it.as_binary_opt::<i32>().cloned()).context("rows have no place");
    let (panes, windows) = (last()?, last()?);
    let place_of = |row: usize| (windows.value(row), panes.value(row));
    let mut start = 0;
    while start < rows.len() {
        let first = place_of(start);
        let count = (start..rows.len()).take_while(|&row| place_of(row) == first).count();
        let place = Place { windows: Bytes::copy_from_slice(first.0), pane: Bytes::copy_from_slice(first.1) };
        context.emit(Frame { place, ..rows.slice(start, count) })?;
        start += count;
    }
    Ok(())
}

struct EachGroup<F>(F);

/// A step behind an operator that carries nothing from one group to the next.
pub fn each_group<F: Fn(Group, &mut Context<'_>) -> Result<()> + Send + Sync>(process: F) -> impl Step {
    EachGroup(process)
}

impl<F: Fn(Group, &mut Context<'_>) -> Result<()> + Send + Sync> Step for EachGroup<F> {
    fn begin(&self) -> Box<dyn Run + '_> {
        Box::new(self)
    }
}

impl<F: Fn(Group, &mut Context<'_>) -> Result<()>> Run for &EachGroup<F> {
    fn process(&mut self, groups: Frame, context: &mut Context<'_>) -> Result<()> {
        Group::decode_all(&groups, context)?.into_iter().try_for_each(|group| self.0(group, context))
    }

    fn process_group(&mut self, group: Group, context: &mut Context<'_>) -> Result<()> {
        self.0(group, context)
    }
}

/// The step behind an operator whose packs are the output of its transform.
pub fn unpack() -> impl Step {
    each_group(|group, context| {
        for (input, rows) in group.packs {
            if input == PLACED { emit_placed(rows, context)? } else { context.emit(rows)? }
        }
        Ok(())
    })
}
