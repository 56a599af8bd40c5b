//! One window of a side input at one moment, and the index that finds its keys.

use std::sync::{Arc, OnceLock};

use sponge_coders::{Batch, BatchBuilder, iterable};

use crate::blocking::compute;
use crate::memory::{Charge, DiskError, Space, StoredBatch, Table};
use crate::page::{Page, page};

/// About what an index in memory takes for a key, and for a value.
const INDEX_BYTES: (usize, usize) = (100, 8);

/// It does not change, whatever is added to its side input.
pub struct Snapshot {
    batches: Vec<StoredBatch>,
    space: Arc<Space>,
    index: OnceLock<Result<Index, DiskError>>,
}

/// Keys are numbered in the order in which they appear.
struct Index {
    /// All keys, unless they are on disk. Then only those that are too long for that.
    numbers: foldhash::HashMap<Box<[u8]>, usize>,
    /// The number of keys.
    len: usize,
    values: Values,
}

enum Values {
    /// The batch and the row of each value, by the number of its key.
    Memory { batches: Vec<Batch>, rows: Vec<Vec<(u32, u32)>>, _charge: Charge },
    /// For each key, its number and how many values it has; and for each number, its key and then its values.
    Disk { numbers: Table, items: Table, counts: Vec<usize> },
}

fn item(number: usize, position: usize) -> Vec<u8> {
    [(number as u64).to_be_bytes(), (position as u64).to_be_bytes()].concat()
}

impl Index {
    fn in_memory(batches: Vec<Batch>, space: &Space) -> Self {
        let (mut numbers, mut rows) = (foldhash::HashMap::<Box<[u8]>, _>::default(), Vec::new());
        for (position, batch) in batches.iter().enumerate() {
            for row in 0..batch.len() {
                let number = *numbers.entry(batch.key(row).into()).or_insert(rows.len());
                rows.resize_with(numbers.len(), Vec::new);
                rows[number].push((position as u32, row as u32));
            }
        }
        let bytes = rows.len() * INDEX_BYTES.0 + batches.iter().map(Batch::len).sum::<usize>() * INDEX_BYTES.1;
        Self { numbers, len: rows.len(), values: Values::Memory { batches, rows, _charge: space.charge(bytes) } }
    }

    fn on_disk(batches: &[StoredBatch], space: &Arc<Space>) -> Result<Self, DiskError> {
        let (numbers, items, mut counts) = (Table::new(space), Table::new(space), Vec::new());
        let mut long = foldhash::HashMap::<Box<[u8]>, _>::default();
        for batch in batches {
            let batch = batch.read()?;
            for (key, value) in (0..batch.len()).map(|row| (batch.key(row), batch.value(row))) {
                let number = number_on_disk(&long, &numbers, key)?.unwrap_or(counts.len());
                if number == counts.len() {
                    match key.len() {
                        ..=Table::KEY_BYTES => numbers.insert(key, &number.to_ne_bytes())?,
                        _ => drop(long.insert(key.into(), number)),
                    }
                    items.insert(&item(number, 0), key)?;
                    counts.push(0);
                }
                counts[number] += 1;
                items.insert(&item(number, counts[number]), value)?;
            }
        }
        Ok(Self { numbers: long, len: counts.len(), values: Values::Disk { numbers, items, counts } })
    }

    fn number(&self, key: &[u8]) -> Result<Option<usize>, DiskError> {
        match &self.values {
            Values::Memory { .. } => Ok(self.numbers.get(key).copied()),
            Values::Disk { numbers, .. } => number_on_disk(&self.numbers, numbers, key),
        }
    }

    fn count(&self, number: usize) -> usize {
        match &self.values {
            Values::Memory { rows, .. } => rows[number].len(),
            Values::Disk { counts, .. } => counts[number],
        }
    }

    /// Appends a value of a key or, for `None`, the key.
    fn write(&self, number: usize, value: Option<usize>, out: &mut Vec<u8>) -> Result<(), DiskError> {
        match &self.values {
            Values::Memory { batches, rows, .. } => {
                let (batch, row) = rows[number][value.unwrap_or(0)];
                let (batch, row) = (&batches[batch as usize], row as usize);
                out.extend_from_slice(if value.is_some() { batch.value(row) } else { batch.key(row) });
            }
            Values::Disk { items, .. } => {
                let found = items.get(&item(number, value.map_or(0, |position| position + 1)))?;
                found.inspect(|bytes| out.extend_from_slice(bytes));
            }
        }
        Ok(())
    }
}

fn number_on_disk(
    long: &foldhash::HashMap<Box<[u8]>, usize>,
    numbers: &Table,
    key: &[u8],
) -> Result<Option<usize>, DiskError> {
    if key.len() > Table::KEY_BYTES {
        return Ok(long.get(key).copied());
    }
    Ok(numbers.get(key)?.and_then(|number| number.first_chunk().copied()).map(usize::from_ne_bytes))
}

/// The same rows, in the order of their bytes.
pub(super) fn sort(batches: &[StoredBatch], space: &Arc<Space>) -> Result<Vec<StoredBatch>, DiskError> {
    compute(batches.iter().map(StoredBatch::bytes).sum(), || {
        let (batches, mut rows) = (batches.iter().map(StoredBatch::read).collect::<Result<Vec<_>, _>>()?, Vec::new());
        batches.iter().for_each(|batch| batch.for_each(|row| rows.push(row)));
        rows.sort_unstable_by_key(|row| (row.key, row.value));
        let (mut builder, mut sorted) = (BatchBuilder::default(), Vec::new());
        for row in rows {
            builder.push(row);
            if builder.is_full() {
                sorted.extend(builder.finish());
            }
        }
        sorted.into_iter().chain(builder.finish()).map(|batch| StoredBatch::new(batch, space)).collect()
    })
}

impl Snapshot {
    pub(super) fn new(batches: Vec<StoredBatch>, space: &Arc<Space>) -> Arc<Self> {
        Arc::new(Self { batches, space: space.clone(), index: OnceLock::new() })
    }

    fn index(&self) -> Result<&Index, DiskError> {
        let build = || match self.batches.iter().map(|batch| batch.at_hand().cloned()).collect() {
            Some(batches) => Ok(Index::in_memory(batches, &self.space)),
            None => Index::on_disk(&self.batches, &self.space),
        };
        let bytes = || self.batches.iter().map(StoredBatch::bytes).sum();
        let index = self.index.get().unwrap_or_else(|| compute(bytes(), || self.index.get_or_init(build)));
        index.as_ref().map_err(Clone::clone)
    }

    /// The page of all elements that begins at `from`.
    pub fn elements(&self, from: usize) -> Result<Page, DiskError> {
        page(from..self.batches.len(), |position, out| {
            let batch = self.batches[position].read()?;
            for row in 0..batch.len() {
                out.extend_from_slice(batch.key(row));
                out.extend_from_slice(batch.value(row));
            }
            Ok(())
        })
    }

    /// The same for the values of one key.
    pub fn values(&self, key: &[u8], from: usize) -> Result<Page, DiskError> {
        let index = self.index()?;
        let Some(number) = index.number(key)? else { return Ok(Page::default()) };
        page(from..index.count(number), |position, out| index.write(number, Some(position), out))
    }

    /// The same for the keys, each perhaps with its values.
    pub fn keys(&self, from: usize, with_values: bool) -> Result<Page, DiskError> {
        let index = self.index()?;
        page(from..index.len, |number, out| {
            index.write(number, None, out)?;
            if with_values {
                iterable::put_count(out, index.count(number));
                (0..index.count(number)).try_for_each(|position| index.write(number, Some(position), out))?;
            }
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use sponge_coders::{BatchBuilder, Pane, Row, Window};

    use super::*;

    #[test]
    fn it_answers_the_same_from_disk() {
        let (mut rng, space) = (fastrand::Rng::with_seed(0), Space::temporary(1 << 30).unwrap());
        let keys = [vec![], vec![1], vec![1, 2], vec![3; 70_000], vec![9]];
        let mut batch = |_| {
            let mut builder = BatchBuilder::default();
            for _ in 0..rng.usize(1..20) {
                let (key, value) = (&keys[rng.usize(..4)], &vec![rng.u8(..); rng.usize(..50)]);
                builder.push(Row { key, value, timestamp: 0, windows: Window::GLOBAL_LIST, pane: Pane::ONLY });
            }
            builder.finish().unwrap()
        };
        let batches: Vec<_> = (0..10).map(&mut batch).collect();
        let answers = |keep: &dyn Fn(&Batch) -> StoredBatch| {
            let snapshot = Snapshot::new(batches.iter().map(keep).collect(), &space);
            let whole = [snapshot.elements(3), snapshot.keys(0, true), snapshot.keys(1, false)];
            Vec::from_iter(keys.iter().map(|key| snapshot.values(key, 1)).chain(whole).map(Result::unwrap))
        };
        let from_memory = answers(&|batch| StoredBatch::in_memory(batch.clone(), &space));
        assert!(from_memory == answers(&|batch| StoredBatch::on_disk(batch, &space).unwrap()));
        assert_eq!(from_memory.iter().filter(|answer| answer.data.is_empty()).count(), 1);
    }
}
