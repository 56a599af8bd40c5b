//! Holds rows in state until they are ready, and keeps what a machine needs of those before them.

use anyhow::{Context as _, Result};
use arrow::array::BooleanArray;
use sponge_coders::time::Millis;
use sponge_coders::{Reader, Timer, Window};
use sponge_native::{Bag, Context, Run, Step, Stream};
use sponge_rows::{Frame, Place, pack};

use super::{Machine, Order, Ready};

/// Packs that are not ready, packs that were kept, and the time that the timer is set for.
pub(super) const BAGS: [&str; 3] = ["waiting", "kept", "due"];
/// New rows are appended to those that were kept until most are stale, or they are in this many packs.
const MOST_PACKS: usize = 64;

pub(super) struct Gate {
    pub order: Order,
    pub machine: Box<dyn Machine>,
}

impl Step for Gate {
    fn begin(&self) -> Box<dyn Run + '_> {
        Box::new(self)
    }
}

impl Gate {
    /// The packs of each input in a bag, behind an empty one.
    fn load(&self, bag: &Bag, place: &Place, context: &Context<'_>) -> Result<Vec<Vec<Frame>>> {
        let mut inputs =
            Vec::from_iter(self.order.inputs.iter().map(|input| vec![Frame::empty(input.schema(), place)]));
        context.read(bag, |pack| {
            let (input, rows) = pack::read(pack, place)?;
            inputs.get_mut(input).context("the rows that were stored earlier have more inputs")?.push(rows);
            Ok(())
        })?;
        Ok(inputs)
    }

    /// Makes sure that the timer fires by `time`.
    fn wake(&self, key: &[u8], window: &Window, time: Millis, context: &mut Context<'_>) -> Result<()> {
        let time = if self.machine.waits_for_end() { window.max_timestamp() } else { time.min(window.max_timestamp()) };
        let due = Bag::new(BAGS[2], key, window);
        let set_for = context.get(&due, |at| Ok(i64::from_be_bytes(Reader::new(at).array()?)))?;
        if set_for.is_some_and(|at| at <= time) {
            return Ok(());
        }
        context.set(&due, &time.to_be_bytes())?;
        context.set_timer(key, window, time)
    }
}

fn concat(inputs: Vec<Vec<Frame>>) -> Result<Vec<Frame>> {
    inputs.into_iter().map(|packs| Frame::concat(&packs)).collect()
}

fn store(bag: &Bag, input: usize, rows: &Frame, context: &Context<'_>) -> Result<()> {
    if rows.is_empty() { Ok(()) } else { context.append(bag, &pack::write(input, rows)?) }
}

fn keep(bag: &Bag, ready: &Ready, wanted: Vec<Vec<u32>>, packs: usize, context: &Context<'_>) -> Result<()> {
    let (needed, all) = (wanted.iter().map(Vec::len).sum::<usize>(), ready.inputs.iter().map(|it| it.rows.len()).sum());
    let appends = 2 * needed > all && packs < MOST_PACKS;
    if !appends {
        context.clear(bag)?;
    }
    for (number, (input, mut wanted)) in ready.inputs.iter().zip(wanted).enumerate() {
        wanted.sort_unstable();
        let rows = if appends {
            input.rows.slice(input.kept, input.rows.len() - input.kept)
        } else {
            input.rows.take(wanted)?
        };
        store(bag, number, &rows, context)?;
    }
    Ok(())
}

impl Run for &Gate {
    fn process(&mut self, frame: Frame, context: &mut Context<'_>) -> Result<()> {
        let watermark = context.watermark()?;
        for (_, pack, _) in pack::pairs(&frame).filter(|(_, pack, earliest)| *earliest < watermark && !pack.is_empty())
        {
            let times = pack::read(pack, &frame.place)?.1.times;
            context.count("late_elements", times.values().iter().filter(|&&time| time < watermark).count() as u64);
        }
        for window in context.windows(&frame.place) {
            for (key, pack, earliest) in pack::pairs(&frame) {
                // A seed has no rows.
                if !pack.is_empty() {
                    context.append(&Bag::new(BAGS[0], key, &window), pack)?;
                }
                self.wake(key, &window, earliest, context)?;
            }
        }
        Ok(())
    }

    fn on_timer(&mut self, timer: &Timer, context: &mut Context<'_>) -> Result<()> {
        let (key, window, watermark) = (Reader::new(&timer.key).prefixed()?, &timer.window, context.watermark()?);
        let ([waiting, kept, due], place) =
            (BAGS.map(|name| Bag::new(name, key, window)), Place::GLOBAL.within(window));
        let has_ended = watermark > window.max_timestamp();
        let mut new = self.load(&waiting, &place, context)?;
        // Often, no row is then out of order.
        new.iter_mut().for_each(|packs| packs.sort_by_key(|rows| rows.times.values().first().copied()));
        let mut new = concat(new)?;
        [&waiting, &due].into_iter().try_for_each(|bag| context.clear(bag))?;
        let mut next = window.max_timestamp();
        for (input, rows) in new.iter_mut().enumerate().filter(|_| !has_ended) {
            let is_ready = BooleanArray::from_unary(&rows.times, |time| time < watermark);
            let later = rows.filter(&arrow::compute::not(&is_ready)?)?;
            next = arrow::compute::min(&later.times).map_or(next, |first| first.min(next));
            store(&waiting, input, &later, context)?;
            *rows = rows.filter(&is_ready)?;
        }
        let old = self.load(&kept, &place, context)?;
        let packs = old.iter().map(|packs| packs.len() - 1).sum();
        let ends_at = has_ended.then(|| window.max_timestamp());
        let lateness = self.order.inputs.iter().map(|input| input.strategy.allowed_lateness).max().unwrap_or(0);
        let watermark = watermark.saturating_sub(lateness);
        let ready = Ready { shard: key.into(), watermark, ends_at, ..self.order.arrange(concat(old)?, &new)? };
        drop(new);
        let wanted = self.machine.advance(&ready, context)?;
        if has_ended && !self.order.inputs.iter().any(Stream::takes_late_rows) {
            return context.clear(&kept);
        }
        keep(&kept, &ready, wanted, packs, context)?;
        if has_ended { Ok(()) } else { self.wake(key, window, next, context) }
    }
}
