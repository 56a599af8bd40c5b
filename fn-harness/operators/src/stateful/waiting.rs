//! Elements that wait for the watermark, to be processed in an order that does not depend on how they arrived.
//!
//! That order is by time, and then by their bytes. A timer comes after the elements of its own instant. All of an element is
//! in the key of its record.

use foldhash::HashMap;
use sponge_coders::time::Millis;
use sponge_coders::{Batch, BatchBuilder, Row, time};
use sponge_state::{MAX_PASSED, Owner, Record, StateError, Tag, TimeIndex, Timers, Transaction};

use super::Fired;

/// A bundle with timers takes the rows that a key has at one instant together, up to this weight. Results depend on it, so it
/// does not depend on the memory.
const INSTANT_BYTES: usize = 32 << 20;

pub(crate) struct Waiting {
    index: TimeIndex,
}

impl Default for Waiting {
    fn default() -> Self {
        Self { index: TimeIndex::new(Tag::Waiting, 0) }
    }
}

/// A row that was looked at.
struct Seen {
    record: Record,
    key: Vec<u8>,
    at: Millis,
}

/// The earliest instant of each key that was met.
struct Heads {
    by_key: HashMap<Vec<u8>, Millis>,
    seen: Vec<Seen>,
    /// Every key with a row that is due before this was met.
    frontier: Millis,
}

impl Waiting {
    pub fn add(&mut self, state: &mut Transaction, rows: &Batch) -> Result<(), StateError> {
        for Row { key, value, timestamp, windows, pane } in (0..rows.len()).map(|row| rows.row(row)) {
            let name =
                self.index.key(timestamp).text(key).text(value).text(windows).text(pane).number(state.next_serial());
            self.index.add(state, &name, Owner::of(key), &[])?;
        }
        Ok(())
    }

    /// Finds the first row, of records that it has not added.
    pub fn open(&mut self, state: &Transaction) -> Result<(), StateError> {
        self.index.refresh(state)
    }

    pub fn first(&self) -> Millis {
        self.index.earliest()
    }

    /// Takes these rows out. Each batch is one row.
    fn extract(&mut self, state: &mut Transaction, records: &[Record]) -> Result<Vec<Batch>, StateError> {
        let (mut builder, mut batches) = (BatchBuilder::default(), Vec::new());
        for record in records {
            let (timestamp, mut name) = TimeIndex::read_key(&record.key)?;
            let (key, value, windows, pane) = (&name.text()?, &name.text()?, &name.text()?, &name.text()?);
            builder.push(Row { key, value, timestamp, windows, pane });
            if builder.is_full() {
                batches.extend(builder.finish());
            }
            self.index.remove(state, &record.key, record.owner)?;
        }
        self.index.refresh(state)?;
        batches.extend(builder.finish());
        Ok(batches.iter().flat_map(|batch| (0..batch.len()).map(|row| batch.slice(row..row + 1))).collect())
    }

    /// The next rows from `before` that time, for a DoFn without timers.
    pub fn take(&mut self, state: &mut Transaction, before: Millis, limit: usize) -> Result<Vec<Batch>, StateError> {
        let (mut scan, mut records, mut room) = (self.index.scan(state, before)?, Vec::new(), most_bytes(state));
        while records.len() < limit
            && room > 0
            && let Some(record) = scan.next_record()?
        {
            room = room.saturating_sub(weight(&record));
            records.push(record);
        }
        drop(scan);
        self.extract(state, &records)
    }

    fn heads(&self, state: &Transaction, before: Millis, limit: usize) -> Result<Heads, StateError> {
        let mut heads = Heads { by_key: HashMap::default(), seen: Vec::new(), frontier: time::END };
        let (mut scan, mut chosen, mut passed, mut room) = (self.index.scan(state, before)?, 0, 0, most_bytes(state));
        let mut instant_bytes = 0;
        while let Some(record) = scan.next_record()? {
            let (at, mut name) = TimeIndex::read_key(&record.key)?;
            let key = name.text()?;
            let goes_on = heads.seen.last().is_some_and(|last| last.at == at && last.key == key);
            instant_bytes = weight(&record) + if goes_on { instant_bytes } else { 0 };
            let is_full = chosen >= limit || room == 0 || passed > MAX_PASSED + chosen;
            if (goes_on && instant_bytes > INSTANT_BYTES) || (!goes_on && is_full) {
                heads.frontier = at;
                break;
            } else if *heads.by_key.entry(key.clone()).or_insert(at) == at {
                chosen += 1;
            } else {
                passed += 1;
            }
            room = room.saturating_sub(weight(&record));
            heads.seen.push(Seen { record, key, at });
        }
        Ok(heads)
    }

    /// For each key, either the rows of its next instant or its next timer, since either may set a timer that comes
    /// before all else. Rows are due `before` the one time, and timers before the `watermark`.
    pub fn take_with(
        &mut self,
        state: &mut Transaction,
        timers: &mut Timers,
        [before, watermark]: [Millis; 2],
        limit: usize,
    ) -> Result<(Vec<Batch>, Fired), StateError> {
        let Heads { mut by_key, seen, frontier } = self.heads(state, before, limit)?;
        let goes_first = |key: &[u8], at| {
            let is_first = by_key.get(key).is_none_or(|&head| at < head);
            if is_first {
                by_key.remove(key);
            }
            is_first
        };
        let (fired, unseen) = timers.take_next(state, watermark.min(frontier), limit, goes_first)?;
        let due = seen.into_iter().filter(|row| row.at <= unseen && by_key.get(&row.key) == Some(&row.at));
        Ok((self.extract(state, &Vec::from_iter(due.map(|row| row.record)))?, fired))
    }
}

/// A bundle takes no more once its rows weigh this much.
fn most_bytes(state: &Transaction) -> usize {
    (8 * state.space().allowance()).min(256 << 20)
}

/// About what a row takes in memory on its way into a bundle.
fn weight(record: &Record) -> usize {
    600 + 3 * record.key.len()
}
