//! Collects the records of a partition in any order, and gives them back sorted. Past a bound, they wait in a file.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use sponge_coders::put_prefixed;

use crate::Records;
use crate::records::{self, Record};

/// About the size of a block in a file. A merge holds one of each run.
const BLOCK_BYTES: usize = 128 << 10;
/// About the size of what [`Sorted`] gives at a time.
const PART_BYTES: usize = 1 << 20;

/// The records of a partition that have changed since its last checkpoint. The last word on a key counts.
#[derive(Default)]
pub struct Changes {
    bytes: Vec<u8>,
    scratch: Vec<u8>,
    /// The most that it keeps in memory, and the folder for the rest.
    bound: Option<(usize, PathBuf)>,
    /// With its length.
    file: Option<(Arc<File>, u64)>,
    /// Oldest first.
    runs: Vec<Run>,
    fault: Option<io::Error>,
}

/// Sorted records.
#[derive(Default)]
struct Run {
    unread: Bytes,
    /// Each with its offset and length.
    blocks: VecDeque<(Arc<File>, u64, usize)>,
}

impl Changes {
    /// Keeps about `bytes` in memory, and the rest in a nameless file in `folder`.
    pub fn bounded(bytes: usize, folder: PathBuf) -> Self {
        Self { bound: Some((bytes, folder)), ..Self::default() }
    }

    /// Sets the record whose key and value these append.
    pub fn put(&mut self, key: impl FnOnce(&mut Vec<u8>), value: impl FnOnce(&mut Vec<u8>)) {
        self.field(key);
        self.bytes.push(1);
        self.field(value);
        self.keep_bound();
    }

    /// Removes a record, if it is there.
    pub fn remove(&mut self, key: impl FnOnce(&mut Vec<u8>)) {
        self.field(key);
        self.bytes.push(0);
        self.keep_bound();
    }

    /// Adds changes that were made after these.
    pub fn append(&mut self, mut later: Self) {
        if !later.runs.is_empty() {
            self.seal();
            self.runs.append(&mut later.runs);
        }
        self.bytes.append(&mut later.bytes);
        self.fault = self.fault.take().or(later.fault);
    }

    /// The bytes that it has in memory.
    pub fn held(&self) -> usize {
        self.bytes.len()
    }

    fn field(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.scratch.clear();
        write(&mut self.scratch);
        put_prefixed(&mut self.bytes, &self.scratch);
    }

    fn keep_bound(&mut self) {
        if self.bound.as_ref().is_some_and(|(most, _)| self.bytes.len() > *most) {
            self.fault = self.fault.take().or_else(|| self.write_run().err());
            self.bytes.clear();
        }
    }

    fn write_run(&mut self) -> io::Result<()> {
        let (file, length) = match (&mut self.file, &self.bound) {
            (Some(open), _) => open,
            (none, Some((_, folder))) => none.insert((Arc::new(tempfile::tempfile_in(folder)?), 0)),
            (None, None) => return Ok(()),
        };
        let (mut run, mut block, mut records) = (Run::default(), Vec::new(), sorted(&self.bytes).into_iter());
        while let Some(record) = records.next() {
            block.extend_from_slice(record.encoded);
            if block.len() >= BLOCK_BYTES || records.len() == 0 {
                file.write_all(&block)?;
                run.blocks.push_back((file.clone(), *length, block.len()));
                *length += block.len() as u64;
                block.clear();
            }
        }
        self.runs.push(run);
        Ok(())
    }

    /// Makes a run of what is in memory.
    fn seal(&mut self) {
        let bytes = std::mem::take(&mut self.bytes);
        let mut unread = Vec::with_capacity(bytes.len());
        sorted(&bytes).iter().for_each(|record| unread.extend_from_slice(record.encoded));
        self.runs.push(Run { unread: unread.into(), blocks: VecDeque::new() });
    }

    /// All of them, with the removals.
    pub fn into_sorted(self) -> Sorted {
        Sorted(self)
    }

    /// What a checkpoint would hold after these changes, oldest first.
    pub fn replay(all: impl IntoIterator<Item = Self>) -> io::Result<Records> {
        let mut sum = Self::default();
        all.into_iter().for_each(|changes| sum.append(changes));
        let parts: Vec<_> = sum.into_sorted().map(|part| part.map(|part| part.0)).collect::<Result<_, _>>()?;
        Ok(Records(parts.concat().into()))
    }
}

fn sorted(bytes: &[u8]) -> Vec<Record<'_>> {
    let mut records: Vec<_> = Record::all_of(bytes).collect();
    records.sort_by(|a, b| a.key.cmp(b.key));
    records.dedup_by(|later, earlier| (later.key == earlier.key).then(|| std::mem::swap(later, earlier)).is_some());
    records
}

/// Changes in the order of their keys, a part at a time.
pub struct Sorted(Changes);

impl Sorted {
    /// About how many bytes the next part takes to make.
    pub fn effort(&self) -> usize {
        self.0.bytes.len() + if self.0.file.is_some() { PART_BYTES } else { 0 }
    }

    fn next_part(&mut self) -> io::Result<Vec<u8>> {
        let (changes, mut part) = (&mut self.0, Vec::new());
        changes.fault.take().map_or(Ok(()), Err)?;
        if !changes.bytes.is_empty() {
            changes.seal();
        }
        while part.len() < PART_BYTES && !changes.runs.is_empty() {
            for run in changes.runs.iter_mut().filter(|run| run.unread.is_empty()) {
                if let Some((file, offset, length)) = run.blocks.pop_front() {
                    let mut block = vec![0; length];
                    file.read_exact_at(&mut block, offset)?;
                    run.unread = block.into();
                }
            }
            changes.runs.retain(|run| !run.unread.is_empty());
            let mut sources: Vec<_> = changes.runs.iter_mut().rev().map(|run| &mut run.unread).collect();
            records::merge(&mut sources, &mut part, PART_BYTES, true).map_err(io::Error::other)?;
        }
        Ok(part)
    }
}

impl Iterator for Sorted {
    type Item = io::Result<Records>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_part().map(|part| (!part.is_empty()).then(|| Records(part.into()))).transpose()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn the_last_word_counts_wherever_it_has_waited() {
        for seed in 0..50 {
            let (mut rng, mut expected, mut all) = (fastrand::Rng::with_seed(seed), BTreeMap::new(), Vec::new());
            for _ in 0..3 {
                let most = 1 << rng.u8(10..21);
                let changes = all.push_mut(Changes::bounded(most, std::env::temp_dir()));
                for _ in 0..rng.usize(..300) {
                    let (key, value) = (rng.u8(..), vec![rng.u8(..); rng.usize(..5000)]);
                    if rng.u8(..4) == 0 {
                        changes.remove(|out| out.push(key));
                        expected.remove(&key);
                    } else {
                        changes.put(|out| out.push(key), |out| out.extend(&value));
                        expected.insert(key, value);
                    }
                    assert!(changes.held() <= most);
                }
            }
            let records = Changes::replay(all).unwrap();
            assert!(records.iter().map(|(key, value)| (key[0], value.to_vec())).eq(expected), "seed {seed}");
        }
    }

    #[test]
    fn a_file_that_cannot_be_written_is_an_error_and_not_a_gap() {
        let mut changes = Changes::bounded(0, "/no/such/folder".into());
        changes.put(|out| out.push(1), |_| {});
        assert!(changes.into_sorted().next().unwrap().is_err());
    }
}
