//! ScaleJoin (Gulisano, Nikolakopoulos, Papatriantafilou and Tsigas, 2015): a sliding-window join on any condition.
//!
//! Every thread sees every ready row, and compares it with its share of the other side. Blocks of rows go to the
//! threads in turn, so no values can give one thread more work.

use std::ops::Range;

use anyhow::{Result, ensure};
use sponge_coders::time::Millis;
use sponge_native::{Graph, Outputs, Transform, config, describe_panic, millis};

use super::band::{Band, Columns, bands};
use super::formula::{Formula, Numbers};
use super::pairs::{Combiner, Picks};
use super::{Machine, Order, Output, Ready, Retention};
use crate::Scope;

/// The rows in a block, whose numbers fit the fastest cache.
const BLOCK: usize = 2048;
/// The new rows that are compared with a block while it is there.
const PROBES: usize = 1024;
/// The pairs that the whole condition is tested on at once.
const CANDIDATES: usize = 8192;
const MOST_THREADS: usize = 1024;

config! {
    /// Joins each row of `left` and `right` with every row of the other side that is at most so much older.
    ScaleJoin {
        /// Any condition on `left.NAME` and `right.NAME`.
        filter: String,
        /// The size of the window.
        seconds: f64,
        /// The columns of the output, as expressions. The default is `*`.
        select: Option<Vec<String>>,
        /// The number of threads, by default one for each core. The output does not depend on it.
        threads: Option<usize>,
    }
}

impl Transform for ScaleJoin {
    fn build(self, graph: &mut Graph<'_>) -> Result<Outputs> {
        let inputs = graph.left_and_right()?;
        let scope = Scope::of_tables(&[("left", inputs[0].schema()), ("right", inputs[1].schema())])?;
        let combiner = Combiner::new(&scope, Some(&self.filter), self.select)?;
        let [left, right] = inputs.each_ref().map(|input| input.schema().fields().len());
        let (condition, sides) = (scope.parse(&self.filter)?, [0..left, left..left + right]);
        let mut bands = bands(&scope, &condition, &sides)?;
        let is_narrow = bands.len() > 1 || bands.iter().any(Band::is_closed);
        let formula = if is_narrow { None } else { Formula::new(&scope, condition, sides)? };
        bands.retain(|_| formula.is_none());
        let threads = self.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        ensure!((1..=MOST_THREADS).contains(&threads), "threads must be from 1 to {MOST_THREADS}");
        let (fields, age) = (combiner.fields(), millis("seconds", self.seconds)?);
        Order::new(&inputs, &[&[], &[]], None)?.build(
            graph,
            fields,
            Comparer { combiner, bands, formula, age, threads },
        )
    }
}

struct Comparer {
    combiner: Combiner,
    bands: Vec<Band>,
    /// In the place of bands that would leave many pairs.
    formula: Option<Formula>,
    age: Millis,
    threads: usize,
}

/// A new row, and the rows of the other side that it meets.
struct Probe {
    side: usize,
    row: u32,
    time: Millis,
    others: Range<usize>,
}

/// The position of a probe, and the row that it has matched.
type Match = (usize, u32);

impl Comparer {
    /// The matches in the blocks of one thread.
    fn compare(
        &self,
        thread: usize,
        probes: &[Probe],
        (columns, numbers): &(Columns, Option<Numbers<'_>>),
        ready: &Ready,
    ) -> Result<Vec<Match>> {
        let (mut matches, mut candidates, mut picks, mut passed) = (Vec::new(), Vec::new(), Picks::new(2), Vec::new());
        let mut decide = |candidates: &mut Vec<Match>, picks: &mut Picks| {
            matches.extend(self.combiner.passing(ready, picks)?.into_iter().map(|at| candidates[at]));
            candidates.clear();
            picks.clear();
            anyhow::Ok(())
        };
        let mut registers = numbers.as_ref().map_or(Vec::new(), Numbers::registers);
        for side in [0, 1] {
            let own = probes.iter().enumerate().filter(|(_, probe)| probe.side == side);
            let own = Vec::from_iter(own.map(|(at, probe)| (at, probe, columns.bounds(side, probe.row as usize))));
            let (Some((_, first, _)), Some((_, last, _))) = (own.first(), own.last()) else { continue };
            let blocks = first.others.start / BLOCK..last.others.end.div_ceil(BLOCK);
            for block in blocks.filter(|block| block % self.threads == thread) {
                for (at, probe, bounds) in &own {
                    let rows = probe.others.start.max(block * BLOCK)..probe.others.end.min((block + 1) * BLOCK);
                    match numbers {
                        _ if rows.is_empty() => continue,
                        Some(numbers) => numbers.scan((side, probe.row as usize), rows, &mut registers, &mut passed),
                        None => columns.scan(1 - side, rows, bounds, &mut passed),
                    }
                    for other in passed.drain(..) {
                        candidates.push((*at, other));
                        picks.push(side, probe.row, other, probe.time);
                    }
                    if candidates.len() >= CANDIDATES {
                        decide(&mut candidates, &mut picks)?;
                    }
                }
            }
        }
        decide(&mut candidates, &mut picks)?;
        Ok(matches)
    }
}

impl Machine for Comparer {
    fn advance(&self, ready: &Ready, output: &mut Output<'_>) -> Result<Vec<Vec<u32>>> {
        let columns = (Columns::new(&self.bands, ready), self.formula.as_ref().map(|formula| formula.over(ready)));
        let times = [0, 1].map(|side| ready.inputs[side].rows.times.values());
        let mut windows = [0, 1].map(|side| 0..ready.inputs[side].kept);
        let expire = |window: &mut Range<usize>, side: usize, now: Millis| {
            window.start +=
                times[side][window.clone()].iter().take_while(|&&it| it < now.saturating_sub(self.age)).count();
        };
        for order in ready.order.chunks(PROBES) {
            let probe = |&(side, row): &(usize, u32)| {
                let time = times[side][row as usize];
                windows[side].end += 1;
                expire(&mut windows[1 - side], 1 - side, time);
                Probe { side, row, time, others: windows[1 - side].clone() }
            };
            let probes = Vec::from_iter(order.iter().map(probe));
            let compare = |thread| self.compare(thread, &probes, &columns, ready);
            let mut matches = std::thread::scope(|scope| {
                let others = Vec::from_iter((1..self.threads).map(|thread| scope.spawn(move || compare(thread))));
                let mut matches = compare(0)?;
                for other in others {
                    matches.extend(other.join().map_err(describe_panic)??);
                }
                anyhow::Ok(matches)
            })?;
            // A late row is among rows that may be too far from it.
            matches.retain(|&(at, other)| {
                probes[at].time.abs_diff(times[1 - probes[at].side][other as usize]) <= self.age.unsigned_abs()
            });
            matches.sort_unstable();
            let mut picks = Picks::new(2);
            matches
                .into_iter()
                .for_each(|(at, other)| picks.push(probes[at].side, probes[at].row, other, probes[at].time));
            output.counts.comparisons += probes.iter().map(|probe| probe.others.len() as u64).sum::<u64>();
            self.combiner.emit(ready, &picks, output)?;
        }
        let kept = |side: usize| {
            let mut window = 0..times[side].len();
            expire(&mut window, side, ready.watermark);
            window.map(|row| row as u32).collect()
        };
        Ok([0, 1].map(kept).into())
    }

    fn retention(&self, _: usize) -> Retention {
        Retention { age: Some(self.age), ..Retention::ALL }
    }
}
