//! Bundles that have run before the watermark allowed it, and whose state and output are not committed.
//!
//! A bundle *descends* from each earlier one with which it shares a key. Bundles that share none commute, so one can be
//! undone, or committed, while the others stay.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use sponge_coders::time::Millis;
use sponge_coders::{Batch, time};
use sponge_state::{DiskError, UserState, Writes};
use sponge_store::Changes;

use super::waiting::Waiting;

/// The most bundles that are uncommitted at once.
const MOST_BUNDLES: usize = 64;
/// A replayed row costs what this many committed ones have earned. In debt, a partition only buffers.
const REPLAY_PRICE: i64 = 10;
const MOST_CREDIT: i64 = 50_000;

struct Guess<T> {
    /// In their order.
    rows: Vec<Batch>,
    /// The latest time of each key, by its hash.
    keys: HashMap<u64, Millis>,
    /// The latest time in it, or in a bundle that it descends from.
    until: Millis,
    /// When it is given up. Set once the watermark has passed its first row, whose output it then holds back.
    deadline: Option<Millis>,
    writes: Writes,
    output: T,
}

impl<T> Guess<T> {
    fn first(&self) -> Millis {
        self.rows[0].timestamp(0)
    }

    fn meets(&self, keys: &HashMap<u64, Millis>) -> bool {
        let (few, many) = if keys.len() < self.keys.len() { (keys, &self.keys) } else { (&self.keys, keys) };
        few.keys().any(|key| many.contains_key(key))
    }
}

pub(super) struct Speculation<T> {
    /// In the order in which they ran.
    guesses: Vec<Guess<T>>,
    credit: i64,
}

fn hash(row: &Batch) -> u64 {
    FixedState::default().hash_one(row.key(0))
}

impl<T> Speculation<T> {
    pub fn new() -> Self {
        Self { guesses: Vec::new(), credit: 1 }
    }

    pub fn is_empty(&self) -> bool {
        self.guesses.is_empty()
    }

    /// Whether rows should run before they are due.
    pub fn pays(&self) -> bool {
        self.credit > 0 && self.guesses.len() < MOST_BUNDLES
    }

    /// The earliest time that is uncommitted.
    pub fn first(&self) -> Millis {
        self.guesses.iter().map(Guess::first).fold(time::END, Millis::min)
    }

    /// The watermark and the processing time at which there is something to decide.
    pub fn wake_at(&self) -> [Millis; 2] {
        let passes = |it: &Guess<T>| if it.deadline.is_some() { it.until } else { it.first() }.min(time::END - 2) + 1;
        let deadlines = self.guesses.iter().filter_map(|it| it.deadline);
        [self.guesses.iter().map(passes).fold(time::END, Millis::min), deadlines.fold(time::END, Millis::min)]
    }

    /// Keeps a bundle that has just run on `rows`, of which there is at least one.
    pub fn add(&mut self, rows: Vec<Batch>, state: &mut UserState, output: T) {
        let keys: HashMap<_, _> = rows.iter().map(|row| (hash(row), row.timestamp(0))).collect();
        let ancestors = self.guesses.iter().filter(|earlier| earlier.meets(&keys)).map(|earlier| earlier.until);
        let until = ancestors.fold(rows[rows.len() - 1].timestamp(0), Millis::max);
        self.guesses.push(Guess { rows, keys, until, deadline: None, writes: state.suspend(), output });
    }

    /// Gives up on rows whose bundle has failed, perhaps only because they were out of order.
    pub fn refuse(&mut self, rows: Vec<Batch>, waiting: &mut Waiting) {
        self.credit = self.credit.min(0) - REPLAY_PRICE * rows.len() as i64;
        rows.into_iter().for_each(|row| waiting.add(row));
    }

    /// Cancels the bundles that should have come after one of the `new` rows, those that are overdue `now`, and their
    /// descendants. Returns the number of rows that wait again.
    pub fn cancel(&mut self, new: &[Batch], now: Millis, waiting: &mut Waiting, state: &mut UserState) -> u64 {
        let mut tainted = HashMap::default();
        let is_wrong = |guess: &mut Guess<T>| {
            let overtakes = |row: &Batch| {
                let at = row.timestamp(0);
                at <= guess.until && guess.keys.get(&hash(row)).is_some_and(|&latest| at <= latest)
            };
            let is_wrong =
                guess.deadline.is_some_and(|at| at <= now) || guess.meets(&tainted) || new.iter().any(overtakes);
            if is_wrong {
                tainted.extend(&guess.keys);
            }
            is_wrong
        };
        let (cancelled, mut count) = (Vec::from_iter(self.guesses.extract_if(.., is_wrong)), 0);
        for Guess { rows, writes, .. } in cancelled.into_iter().rev() {
            state.revoke(writes);
            count += rows.len() as i64;
            rows.into_iter().for_each(|row| waiting.add(row));
        }
        self.credit -= REPLAY_PRICE * count;
        count as u64
    }

    /// The barrier: commits the bundles that no row can overtake any more, and returns their output in order.
    /// Those that the `watermark` has only entered are given until the `deadline`.
    pub fn release(
        &mut self,
        [watermark, deadline]: [Millis; 2],
        waiting: &mut Waiting,
        state: &mut UserState,
    ) -> Result<Vec<T>, DiskError> {
        let mut outputs = Vec::new();
        for Guess { rows, writes, output, .. } in self.guesses.extract_if(.., |guess| guess.until < watermark) {
            state.settle(writes)?;
            waiting.settle(&rows);
            self.credit = MOST_CREDIT.min(self.credit + rows.len() as i64);
            outputs.push(output);
        }
        for guess in self.guesses.iter_mut().filter(|guess| guess.first() < watermark) {
            guess.deadline.get_or_insert(deadline);
        }
        Ok(outputs)
    }

    /// Saves a partition as if its uncommitted bundles had not run.
    pub fn save(
        &mut self,
        waiting: &mut Waiting,
        state: &mut UserState,
        changes: &mut Changes,
    ) -> Result<(), DiskError> {
        waiting.save(self.guesses.iter().flat_map(|guess| &guess.rows), changes);
        state.save_without(self.guesses.iter_mut().map(|guess| &mut guess.writes).collect(), changes)
    }
}
