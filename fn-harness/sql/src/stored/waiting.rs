//! The rows of one window that wait for the watermark.
//!
//! They stay in the columns that they came in, as *chunks* in the order of their first times. For a snapshot, or when
//! memory is short, the new ones are sorted and written. So releasing rows reads and rewrites few that must stay.

use std::collections::BTreeMap;

use anyhow::Result;
use arrow::array::{ArrayRef, BooleanArray};
use arrow::compute::{max, min, not};
use sponge_coders::Window;
use sponge_coders::time::{self, Millis};
use sponge_rows::{Frame, Place};
use sponge_state::{Key, KeyReader, Tag, Transaction, writer_id};

use super::codec::{Entry, RowCodec};

/// Of a chunk that has been sorted.
const CHUNK_ROWS: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ChunkId {
    first: Millis,
    /// No chunk of another partition has it, unless both have inherited that chunk.
    serial: u64,
    input: u8,
}

struct Chunk {
    /// `None` if only its records have them.
    rows: Option<Frame>,
    is_saved: bool,
}

/// Rows that no longer wait.
pub(crate) struct Released {
    /// Of each input, in no order.
    pub inputs: Vec<Vec<Frame>>,
    /// They are all that were before this time.
    pub until: Millis,
}

pub(crate) struct WaitingRows {
    prefix: Key,
    place: Place,
    chunks: BTreeMap<ChunkId, Chunk>,
    serial: u64,
    bytes: usize,
}

/// The rows of `frames` in order of time, in chunks.
fn sorted_chunks(frames: &[Frame]) -> Result<Vec<Frame>> {
    if frames.is_empty() {
        return Ok(Vec::new());
    }
    let mut rows = Frame::concat(frames)?;
    if !rows.times.values().is_sorted() {
        let mut order = Vec::from_iter(rows.times.values().iter().copied().zip(0_u32..));
        order.sort_by_key(|(time, _)| *time);
        rows = rows.take(order.into_iter().map(|(_, row)| row).collect())?;
    }
    Ok((0..rows.len()).step_by(CHUNK_ROWS).map(|start| rows.slice(start, CHUNK_ROWS.min(rows.len() - start))).collect())
}

impl WaitingRows {
    pub fn new(window: &Window) -> Self {
        let (prefix, place) = (Key::new(Tag::WaitingRows).window(window), Place::GLOBAL.within(window));
        Self { prefix, place, chunks: BTreeMap::new(), serial: writer_id(), bytes: 0 }
    }

    /// Lists the chunks that have records.
    pub fn open(&mut self, state: &Transaction) -> Result<()> {
        let mut rest = self.prefix.range();
        while let Some(record) = state.first(rest.clone())? {
            let mut name = KeyReader::new(&record.key);
            name.window()?;
            let id = ChunkId { first: name.time()?, serial: name.number()?, input: name.byte()? };
            rest.start = self.name(id).range().end;
            self.chunks.entry(id).or_insert(Chunk { rows: None, is_saved: true });
        }
        Ok(())
    }

    fn name(&self, id: ChunkId) -> Key {
        self.prefix.clone().time(id.first).number(id.serial).raw(&[id.input])
    }

    /// What it takes in memory.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// No row is earlier. The end of time if there is none.
    pub fn first(&self) -> Millis {
        self.chunks.first_key_value().map_or(time::END, |(id, _)| id.first)
    }

    pub fn add(&mut self, input: usize, rows: Frame) {
        self.insert(input, rows, false);
    }

    fn insert(&mut self, input: usize, rows: Frame, is_saved: bool) -> Option<ChunkId> {
        self.serial = self.serial.wrapping_add(1);
        let id = ChunkId { first: min(&rows.times)?.min(time::END - 2), serial: self.serial, input: input as u8 };
        self.bytes += rows.bytes();
        self.chunks.insert(id, Chunk { rows: Some(rows), is_saved });
        Some(id)
    }

    /// Takes the rows `before` a time or, if those are many, the earliest of them: about `enough`, and whole instants.
    pub fn release(
        &mut self,
        before: Millis,
        enough: usize,
        codecs: &[RowCodec],
        state: &mut Transaction,
    ) -> Result<Released> {
        let (mut taken, mut count, mut instant, mut last_saved) = (Vec::new(), 0, Millis::MIN, None);
        while let Some(next) = self.chunks.first_entry()
            && next.key().first < before
            && (count < enough || next.key().first == instant)
        {
            let (id, chunk) = next.remove_entry();
            self.bytes -= chunk.rows.as_ref().map_or(0, Frame::bytes);
            let rows = chunk.rows.map_or_else(|| self.read(id, &codecs[usize::from(id.input)], state), Ok)?;
            (count, instant) = (count + rows.len(), id.first);
            last_saved = chunk.is_saved.then_some(id).or(last_saved);
            taken.push((usize::from(id.input), rows));
        }
        if let Some(id) = last_saved {
            state.clear(&(self.prefix.to_vec()..self.name(id).range().end));
        }

        let until = before.min(self.first());
        let (mut inputs, mut later) = (vec![Vec::new(); codecs.len()], vec![Vec::new(); codecs.len()]);
        for (input, rows) in taken {
            if max(&rows.times).is_none_or(|last| last < until) {
                inputs[input].push(rows);
            } else {
                let is_ready = BooleanArray::from_unary(&rows.times, |time| time < until);
                later[input].push(rows.filter(&not(&is_ready)?)?);
                inputs[input].push(rows.filter(&is_ready)?);
            }
        }
        for (input, frames) in later.iter().enumerate() {
            sorted_chunks(frames)?.into_iter().for_each(|rows| self.add(input, rows));
        }
        Ok(Released { inputs, until })
    }

    fn read(&self, id: ChunkId, codec: &RowCodec, state: &Transaction) -> Result<Frame> {
        let records = state.scan(self.name(id).range())?.take(usize::MAX)?;
        codec.decode(records.iter().flat_map(|record| Entry::all(&record.value)), &self.place)
    }

    /// Writes the rows that have no records. `keys` gives those of some rows of an input.
    pub fn write_back(
        &mut self,
        codecs: &[RowCodec],
        keys: impl Fn(usize, &Frame) -> Result<Vec<ArrayRef>>,
        state: &mut Transaction,
    ) -> Result<()> {
        let mut unsaved = vec![Vec::new(); codecs.len()];
        for (id, chunk) in self.chunks.extract_if(.., |_, chunk| !chunk.is_saved) {
            self.bytes -= chunk.rows.as_ref().map_or(0, Frame::bytes);
            unsaved[usize::from(id.input)].extend(chunk.rows);
        }
        for (input, frames) in unsaved.into_iter().enumerate() {
            for rows in sorted_chunks(&frames)? {
                let records = codecs[input].records(&rows, &keys(input, &rows)?, state.groups())?;
                let Some(id) = self.insert(input, rows, true) else { continue };
                for (number, (owner, value)) in (0_u32..).zip(records) {
                    state.put_new(&self.name(id).raw(&number.to_be_bytes()), owner, &value)?;
                }
            }
        }
        Ok(())
    }

    /// Leaves the rows that have been written to the state backend.
    pub fn evict(&mut self) {
        for chunk in self.chunks.values_mut().filter(|chunk| chunk.is_saved) {
            self.bytes -= chunk.rows.take().as_ref().map_or(0, Frame::bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{AsArray, Int64Array};
    use arrow::datatypes::{DataType, Int64Type};
    use sponge_state::{Files, KeyGroups, Space, StateHandle};

    use super::*;

    #[test]
    fn through_snapshots_and_splits_each_row_is_released_once_and_in_its_turn() {
        let files = Files::new(Space::temporary(1 << 30).unwrap());
        let (codecs, keys) =
            ([RowCodec::new(vec![DataType::Int64]).unwrap()], |_, rows: &Frame| Ok(rows.columns.clone()));
        for seed in 0..8 {
            let (mut rng, whole) = (fastrand::Rng::with_seed(seed), StateHandle::new(&files, KeyGroups::ALL));
            let (mut expected, mut found) = (Vec::new(), Vec::new());
            let mut release = |waiting: &mut WaitingRows, before, enough, state: &mut Transaction| {
                while waiting.first() < before {
                    let Released { inputs, until } = waiting.release(before, enough, &codecs, state).unwrap();
                    for rows in &inputs[0] {
                        assert!(max(&rows.times) < Some(until) && until <= waiting.first(), "seed {seed}");
                        found.extend_from_slice(rows.columns[0].as_primitive::<Int64Type>().values());
                    }
                }
            };

            let (mut waiting, mut state) = (WaitingRows::new(&Window::Global), whole.begin().unwrap());
            for watermark in 0..30 {
                let times = Int64Array::from_iter_values((0..rng.usize(..20)).map(|_| watermark + rng.i64(-2..15)));
                let numbers = Int64Array::from_iter_values((expected.len() as i64..).take(times.len()));
                expected.extend_from_slice(numbers.values());
                waiting.add(0, Frame { columns: vec![Arc::new(numbers)], times, place: Place::GLOBAL });
                match rng.u8(..4) {
                    0 => waiting.write_back(&codecs, keys, &mut state).unwrap(),
                    1 => waiting.evict(),
                    _ => release(&mut waiting, watermark, rng.usize(1..30), &mut state),
                }
            }
            waiting.write_back(&codecs, keys, &mut state).unwrap();
            whole.commit(state);

            for heir in (0..3).map(|index| StateHandle::new(&files, KeyGroups::even_share(index, 3))) {
                heir.inherit(whole.snapshot());
                let (mut waiting, mut state) = (WaitingRows::new(&Window::Global), heir.begin().unwrap());
                waiting.open(&state).unwrap();
                release(&mut waiting, time::END, 5, &mut state);
                assert!(state.first(vec![0]..vec![255]).unwrap().is_none() && waiting.bytes() == 0, "seed {seed}");
            }
            found.sort_unstable();
            assert_eq!(found, expected, "seed {seed}");
        }
    }
}
