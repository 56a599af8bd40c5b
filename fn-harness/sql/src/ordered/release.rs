//! Hands rows to a sink in an order that does not depend on how they arrived.
//!
//! A sink writes to the world outside, so it is a step that can be tried again, and its rows wait in bags of user state.

use anyhow::Result;
use arrow::array::BooleanArray;
use sponge_coders::time::Millis;
use sponge_coders::{Reader, Timer, Window};
use sponge_native::{Bag, Context, Graph, Outputs, Run, Step, Stream};
use sponge_rows::{Frame, Place, pack};

use crate::sort;

/// Packs that are not ready, nothing, and the time that the timer is set for. An update needs all three to stay.
const BAGS: [&str; 3] = ["waiting", "kept", "due"];

/// Calls `sink`, which keeps a `bag`, with each shard's rows as the watermark passes them. `packs` holds the `rows`.
pub fn behind_barrier(
    graph: &mut Graph<'_>,
    [rows, packs]: [&Stream; 2],
    bag: &str,
    sink: impl Fn(&[u8], &Frame, &mut Context<'_>) -> Result<()> + Send + Sync + 'static,
) -> Result<Outputs> {
    let (bags, no_rows) = ([&BAGS[..], &[bag]].concat(), Frame::empty(rows.schema(), &Place::GLOBAL));
    graph.keyed("Release", packs, (&bags, false), &[], Release { no_rows, sink })
}

struct Release<F> {
    no_rows: Frame,
    sink: F,
}

/// Makes sure that the timer fires by `time`.
fn wake(shard: &[u8], window: &Window, time: Millis, context: &mut Context<'_>) -> Result<()> {
    let (time, due) = (time.min(window.max_timestamp()), Bag::new(BAGS[2], shard, window));
    let set_for = context.get(&due, |at| Ok(i64::from_be_bytes(Reader::new(at).array()?)))?;
    if set_for.is_some_and(|at| at <= time) {
        return Ok(());
    }
    context.set(&due, &time.to_be_bytes())?;
    context.set_timer(shard, window, time)
}

impl<F: Fn(&[u8], &Frame, &mut Context<'_>) -> Result<()> + Send + Sync> Step for Release<F> {
    fn begin(&self) -> Box<dyn Run + '_> {
        Box::new(self)
    }
}

impl<F: Fn(&[u8], &Frame, &mut Context<'_>) -> Result<()>> Run for &Release<F> {
    fn process(&mut self, frame: Frame, context: &mut Context<'_>) -> Result<()> {
        let watermark = context.watermark()?;
        for (shard, pack, earliest) in pack::pairs(&frame) {
            if earliest < watermark {
                let times = pack::read(pack, &frame.place)?.1.times;
                context.count("late_elements", times.values().iter().filter(|&&time| time < watermark).count() as u64);
            }
            for window in context.windows(&frame.place) {
                context.append(&Bag::new(BAGS[0], shard, &window), pack)?;
                wake(shard, &window, earliest, context)?;
            }
        }
        Ok(())
    }

    fn on_timer(&mut self, timer: &Timer, context: &mut Context<'_>) -> Result<()> {
        let (shard, window, watermark) = (Reader::new(&timer.key).prefixed()?, &timer.window, context.watermark()?);
        let ([waiting, _, due], place) = (BAGS.map(|name| Bag::new(name, shard, window)), Place::GLOBAL.within(window));
        let mut packs = vec![Frame { place: place.clone(), ..self.no_rows.clone() }];
        context.read(&waiting, |pack| pack::read(pack, &place).map(|(_, rows)| packs.push(rows)))?;
        // Often, no row is then out of order.
        packs.sort_by_key(|rows| rows.times.values().first().copied());
        let mut rows = Frame::concat(&packs)?;
        [&waiting, &due].into_iter().try_for_each(|bag| context.clear(bag))?;

        if watermark <= window.max_timestamp() {
            let is_ready = BooleanArray::from_unary(&rows.times, |time| time < watermark);
            let later = rows.filter(&arrow::compute::not(&is_ready)?)?;
            if let Some(first) = arrow::compute::min(&later.times) {
                context.append(&waiting, &pack::write(0, &later)?)?;
                wake(shard, window, first, context)?;
            }
            rows = rows.filter(&is_ready)?;
        }
        if rows.is_empty() { Ok(()) } else { (self.sink)(shard, &sort::sort_by(&rows, || Ok(Vec::new()))?, context) }
    }
}
