//! Chooses the waiting work with the steepest slope, and then the least slack, without a sort.
//!
//! Buckets are a grid. Its rows are slopes, rounded to powers of two. Its columns are the ticks at which slack runs out,
//! so work stays in its bucket as it ages. A timing wheel moves it on at each knee of its curve.

use std::sync::Arc;

use slab::Slab;

use crate::Curve;
use crate::chains::Chains;
use crate::ring::{self, Ring};

const ROWS: usize = 16;
/// Rows are slopes from this down, and the last is for none.
const STEEPEST: f64 = 256.0;
const TICK: f64 = 0.001;
const WHEEL: usize = ring::SIZE;
/// Behind the columns for one turn of the wheel come those for more slack than that, and for work past its last knee.
const LATER: usize = WHEEL;
const NEVER: usize = WHEEL + 1;
const COLUMNS: usize = WHEEL + 2;
/// One choice in so many is of whatever has waited longest, so that nothing starves.
const FAIR_EVERY: u64 = 16;

fn row(slope: f64) -> usize {
    if slope > 0.0 { ((STEEPEST / slope).log2().ceil() as usize).min(ROWS - 2) } else { ROWS - 1 }
}

/// The rows that work under one curve passes through, each with the latency at which it leaves.
#[derive(Debug, Clone)]
pub struct Course(Arc<[(f64, usize)]>);

impl From<&Curve> for Course {
    fn from(curve: &Curve) -> Self {
        let starts = [f64::NEG_INFINITY].into_iter().chain(curve.knees());
        Self(curve.knees().chain([f64::INFINITY]).zip(starts.map(|start| row(curve.slope(start)))).collect())
    }
}

struct Entry<T> {
    item: T,
    origin: f64,
    course: Course,
    /// The tick in which it next changes its cell.
    moves_at: u64,
}

/// Waiting work.
pub struct Buckets<T> {
    entries: Slab<Entry<T>>,
    cells: Chains,
    /// For each row, the ticks that may have entries.
    filled: [Ring; ROWS],
    /// By the tick of their next move. The last list holds those that are being moved.
    wheel: Chains,
    arrivals: Chains,
    tick: u64,
    choices: u64,
}

impl<T> Default for Buckets<T> {
    fn default() -> Self {
        let (cells, wheel, arrivals) = (Chains::new(ROWS * COLUMNS), Chains::new(WHEEL + 1), Chains::new(1));
        Self { entries: Slab::new(), cells, filled: Default::default(), wheel, arrivals, tick: 0, choices: 0 }
    }
}

impl<T> Buckets<T> {
    /// If it ran `now`, its results would have this `latency`.
    pub fn push(&mut self, now: f64, latency: f64, course: &Course, item: T) {
        self.advance(now);
        let id = self.entries.insert(Entry { item, origin: now - latency, course: course.clone(), moves_at: 0 });
        self.arrivals.push(0, id);
        self.place(id, now);
    }

    /// Takes the most urgent.
    pub fn pop(&mut self, now: f64) -> Option<T> {
        self.advance(now);
        let oldest = self.arrivals.first(0)?;
        self.choices += 1;
        let id = if self.choices.is_multiple_of(FAIR_EVERY) { oldest } else { self.most_urgent()? };
        [&mut self.cells, &mut self.wheel, &mut self.arrivals].into_iter().for_each(|chains| chains.remove(id));
        Some(self.entries.remove(id).item)
    }

    fn most_urgent(&mut self) -> Option<usize> {
        self.filled.iter_mut().enumerate().find_map(|(row, filled)| {
            let first = |column| self.cells.first(row * COLUMNS + column);
            while let Some(column) = filled.first_from((self.tick + 1) as usize % WHEEL) {
                match first(column) {
                    None => filled.remove(column),
                    found => return found,
                }
            }
            first(LATER).or_else(|| first(NEVER))
        })
    }

    fn place(&mut self, id: usize, now: f64) {
        let entry = &mut self.entries[id];
        let legs = &entry.course.0;
        let (end, row) = legs[legs.partition_point(|leg| leg.0 <= now - entry.origin).min(legs.len() - 1)];
        if end.is_infinite() {
            self.cells.push(row * COLUMNS + NEVER, id);
            return self.wheel.remove(id);
        }
        let due = (((entry.origin + end) / TICK).ceil() as u64).max(self.tick + 1);
        let column = if due - self.tick > WHEEL as u64 {
            entry.moves_at = due - WHEEL as u64;
            LATER
        } else {
            entry.moves_at = due;
            self.filled[row].insert(due as usize % WHEEL);
            due as usize % WHEEL
        };
        self.cells.push(row * COLUMNS + column, id);
        self.wheel.push(entry.moves_at as usize % WHEEL, id);
    }

    fn advance(&mut self, now: f64) {
        let before = self.tick;
        self.tick = before.max((now / TICK) as u64);
        if self.entries.is_empty() {
            return;
        }
        for tick in (before + 1..=self.tick).take(WHEEL) {
            while let Some(id) = self.wheel.first(tick as usize % WHEEL) {
                self.wheel.push(WHEEL, id);
            }
        }
        while let Some(id) = self.wheel.first(WHEEL) {
            match self.entries[id].moves_at {
                later if later > self.tick => self.wheel.push(later as usize % WHEEL, id),
                _ => self.place(id, now),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_choice_is_from_the_best_cell_however_time_moves() {
        let curves = ["0.01:1,0.1:0", "0.2:1,1:0.9,1.5:0", "6:1,30:0"].map(|text| text.parse::<Curve>().unwrap());
        let (courses, mut rng) = (curves.each_ref().map(Course::from), fastrand::Rng::with_seed(0));
        let (mut buckets, mut waiting, mut now) = (Buckets::default(), Vec::new(), 0.0);
        for _ in 0..20_000 {
            now += rng.f64().powi(40) * 9.0;
            if rng.usize(..40) >= waiting.len() {
                let (curve, latency) = (rng.usize(..3), rng.f64().powi(4));
                waiting.push((curve, now - latency));
                buckets.push(now, latency, &courses[curve], (curve, now - latency));
                continue;
            }
            // A move may be up to a tick late, and slack is known to a tick.
            let ranks = |&(curve, origin): &(usize, f64), error: i64| {
                [0.0, 1.0].map(|late| {
                    let latency = now - origin - late * TICK;
                    let ticks = match curves[curve].slack(latency) / TICK {
                        f64::INFINITY => 2 * WHEEL as i64,
                        ticks => ticks.min(WHEEL as f64) as i64,
                    };
                    (row(curves[curve].slope(latency)), ticks + error)
                })
            };
            let best = waiting.iter().flat_map(|it| ranks(it, 2).into_iter().max()).min().unwrap();
            let chosen = buckets.pop(now).unwrap();
            let position = waiting.iter().position(|it| *it == chosen).unwrap();
            match buckets.choices % FAIR_EVERY {
                0 => assert_eq!(position, 0),
                _ => assert!(ranks(&chosen, 0).into_iter().any(|rank| rank <= best), "{chosen:?} at {now}"),
            }
            waiting.remove(position);
        }
    }

    #[test]
    fn work_that_is_worth_nothing_still_gets_its_turn() {
        let (course, mut buckets) = (Course::from(&Curve::for_target(1.0)), Buckets::default());
        buckets.push(0.0, 99.0, &course, "late");
        let mut turn = || {
            buckets.push(0.0, 1.5, &course, "urgent");
            buckets.pop(0.0).unwrap()
        };
        assert_eq!((0..100).position(|_| turn() == "late"), Some(15));
    }
}
