//! The records of the batches that a group keeps in memory.
//!
//! A batch has rows of many key groups, and goes whole to every heir of its partition. A *share* says which rows of one
//! writer's batches count here. So an heir writes only its shares, and no batch is stored twice.

use std::collections::BTreeSet;

use sponge_coders::time::Millis;
use sponge_coders::{Batch, DecodeError, Reader, put_timestamp};
use sponge_state::{Key, KeyGroups, KeyReader, Owner, StateError, Tag, Transaction, writer_id};

#[derive(Clone)]
pub(super) struct Share {
    writer: u64,
    groups: KeyGroups,
    /// The windows whose last instant is before this have fired.
    closed: Millis,
}

fn batches_of(writer: u64) -> Key {
    Key::new(Tag::Buffered).number(writer)
}

impl Share {
    /// Visits its rows, each batch with the time before which its windows have fired.
    pub fn read(
        &self,
        state: &Transaction,
        mut visit: impl FnMut(Batch, Millis) -> Result<(), StateError>,
    ) -> Result<(), StateError> {
        let all = batches_of(self.writer);
        let mut scan = state.scan(all.clone().time(self.closed).to_vec()..all.range().end)?;
        while let Some(record) = scan.next_record()? {
            let value = &mut Reader::new(&record.value);
            let closed = value.timestamp()?.max(self.closed);
            if let Some(batch) = Batch::load(value, |key| self.groups.has(key))? {
                visit(batch, closed)?;
            }
        }
        Ok(())
    }
}

/// Writes the batches of one partition.
pub(crate) struct BufferedBatches {
    writer: u64,
    inherited: Vec<Share>,
}

impl BufferedBatches {
    pub fn new() -> Self {
        Self { writer: writer_id(), inherited: Vec::new() }
    }

    /// Takes over what the partition's predecessors had of its key groups, and returns that.
    pub(super) fn inherit(&mut self, state: &Transaction) -> Result<Vec<Share>, StateError> {
        self.inherited.clear();
        for record in state.scan(Key::new(Tag::BufferShare).range())?.take(usize::MAX)? {
            let (writer, value) = (KeyReader::new(&record.key).number()?, &mut Reader::new(&record.value));
            let closed = value.timestamp()?;
            let groups = KeyGroups::from_bytes(value.rest()).ok_or(DecodeError::Invalid("set of key groups"))?;
            if groups.meets(state.groups()) {
                self.inherited.push(Share { writer, groups: groups.shared_with(state.groups()), closed });
            }
        }
        Ok(self.inherited.clone())
    }

    pub(super) fn has_inherited(&self) -> bool {
        !self.inherited.is_empty()
    }

    /// Has the next [`Self::settle`] remove the inherited batches.
    pub(super) fn drop_inherited(&mut self) {
        self.inherited.clear();
    }

    /// Writes a batch whose windows end by `last`. Those that end before `closed` had fired when it came.
    pub fn put(&self, state: &mut Transaction, last: Millis, batch: &Batch, closed: Millis) -> Result<(), StateError> {
        let (name, mut value) = (batches_of(self.writer).time(last).number(state.next_serial()), Vec::new());
        put_timestamp(&mut value, closed);
        batch.save(&mut value);
        state.put_new(&name, Owner::SHARED, &value)
    }

    /// Writes the shares, given that the windows before `closed` have fired, and removes the batches that none needs.
    pub fn settle(&self, state: &mut Transaction, closed: Millis) -> Result<(), StateError> {
        let own = Share { writer: self.writer, groups: state.groups().clone(), closed };
        let shares = || self.inherited.iter().chain([&own]);
        state.clear(&Key::new(Tag::BufferShare).range());
        for (index, share) in (0..).zip(shares()) {
            let name = Key::new(Tag::BufferShare).number(share.writer).number(self.writer).number(index);
            let mut value = Vec::new();
            put_timestamp(&mut value, share.closed.max(closed));
            value.extend(share.groups.to_bytes());
            state.put(&name, Owner::SHARED, &value)?;
        }
        let mut unneeded = Key::new(Tag::Buffered).range();
        for writer in BTreeSet::from_iter(shares().map(|share| share.writer)) {
            state.clear(&(unneeded.start..batches_of(writer).time(closed).to_vec()));
            unneeded.start = batches_of(writer).range().end;
        }
        state.clear(&unneeded);
        Ok(())
    }

    /// Removes all batches.
    pub(super) fn clear(&mut self, state: &mut Transaction) {
        self.drop_inherited();
        for tag in [Tag::Buffered, Tag::BufferShare] {
            state.clear(&Key::new(tag).range());
        }
    }
}

#[cfg(test)]
mod tests {
    use sponge_coders::{BatchBuilder, Pane, Row, Window};
    use sponge_state::{Files, Space, StateHandle};

    use super::*;

    #[test]
    fn through_splits_and_merges_each_row_counts_once_unless_its_owner_has_let_it_go() {
        let files = Files::new(Space::temporary(1 << 30).unwrap());
        for seed in 0..40 {
            let mut rng = fastrand::Rng::with_seed(seed);
            // Each row is a key, the last instant of its window, and its round.
            let (mut expected, mut origins) = (Vec::<(u8, Millis, u8)>::new(), Vec::<StateHandle>::new());
            for round in 0..8 {
                let (count, mut heirs) = (rng.usize(1..5), Vec::new());
                for groups in (0..count).map(|index| KeyGroups::even_share(index, count)) {
                    let handle = heirs.push_mut(StateHandle::new(&files, groups.clone()));
                    origins.iter().for_each(|origin| handle.inherit(origin.snapshot()));
                    let (mut state, mut buffered, mut found) =
                        (handle.begin().unwrap(), BufferedBatches::new(), Vec::new());
                    for share in buffered.inherit(&state).unwrap() {
                        let visit = |batch: Batch, _| {
                            batch.for_each(|row| found.push((row.key[0], row.timestamp, row.value[0])));
                            Ok(())
                        };
                        share.read(&state, visit).unwrap();
                    }
                    let mut own = Vec::from_iter(expected.extract_if(.., |(key, ..)| groups.has(&[*key])));
                    found.sort_unstable();
                    own.sort_unstable();
                    assert_eq!(found, own, "seed {seed}");

                    if rng.u8(..5) == 0 {
                        buffered.clear(&mut state);
                        own.clear();
                    }
                    let (closed, mut builder) = (rng.i64(0..=i64::from(round)), BatchBuilder::default());
                    let (last, value) = (rng.i64(closed..12), vec![round; rng.usize(1..4000)]);
                    own.retain(|(_, last, _)| *last >= closed);
                    for key in (0..40).filter(|&key| groups.has(&[key])) {
                        let (windows, pane) = (Window::GLOBAL_LIST, Pane::ONLY);
                        builder.push(Row { key: &[key], value: &value, timestamp: last, windows, pane });
                        own.push((key, last, round));
                    }
                    buffered.put(&mut state, last, &builder.finish().unwrap(), closed).unwrap();
                    buffered.settle(&mut state, closed).unwrap();
                    handle.commit(state);
                    expected.extend(own);
                }
                origins = heirs;
            }
        }
    }
}
