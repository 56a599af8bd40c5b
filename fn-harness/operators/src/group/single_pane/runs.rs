//! KeyGroups what does not fit in memory: rows go to disk in runs that are sorted by key, and a window merges its runs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;
use sponge_coders::time::Millis;
use sponge_coders::{Batch, BatchBuilder, Pane, Row, Window, WindowCodec, time};
use sponge_operator::JobError;
use sponge_state::{DiskError, Space, StoredBatch};
use sponge_windows::OutputTime;

use crate::group::emit::{Emitter, Heading};

/// A merge holds one block of each run.
const BLOCK_BYTES: usize = 128 << 10;

/// Rows of the same windows, in the order of their keys' hashes. In a run of sessions, each row has one window, and
/// the rows of a key are in the order of their starts.
pub(super) struct Run {
    pub blocks: Vec<StoredBatch>,
}

/// A row on its way into a run.
pub(super) struct Entry {
    hash: u64,
    /// Its batch and its row there.
    at: (u32, u32),
    /// For a session, its start and end.
    span: Option<(Millis, Millis)>,
}

fn hash(key: &[u8]) -> u64 {
    FixedState::default().hash_one(key)
}

impl Entry {
    pub fn new(batches: &[Batch], at: (u32, u32), span: Option<(Millis, Millis)>) -> Self {
        Self { hash: hash(batches[at.0 as usize].key(at.1 as usize)), at, span }
    }
}

impl Run {
    pub fn write(batches: &[Batch], mut entries: Vec<Entry>, space: &Arc<Space>) -> Result<Self, DiskError> {
        let key = |entry: &Entry| batches[entry.at.0 as usize].key(entry.at.1 as usize);
        entries.sort_unstable_by_key(|entry| (entry.hash, entry.span, entry.at));
        for alike in entries.chunk_by_mut(|a, b| a.hash == b.hash) {
            // Only keys whose hashes collide are out of order, and the sort is stable.
            alike.sort_by_key(key);
        }
        let (mut blocks, mut builder, mut bytes, mut own) = (Vec::new(), BatchBuilder::default(), 0, Vec::new());
        for (index, Entry { at, span, .. }) in entries.iter().enumerate() {
            let mut row = batches[at.0 as usize].row(at.1 as usize);
            if let Some((start, end)) = *span {
                own.clear();
                Window::Interval { start, end }.write_list(&mut own);
                row = Row { windows: &own, ..row };
            }
            builder.push(row);
            bytes += row.key.len() + row.value.len() + row.windows.len() + 16;
            if (bytes >= BLOCK_BYTES || index + 1 == entries.len())
                && let Some(block) = builder.finish()
            {
                blocks.push(StoredBatch::on_disk(&block, space)?);
                bytes = 0;
            }
        }
        Ok(Self { blocks })
    }
}

/// The next row of a run, in the order of the merge.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    hash: u64,
    key: Vec<u8>,
    span: Option<(Millis, Millis)>,
    run: usize,
}

struct Cursor<'a> {
    unread: std::slice::Iter<'a, StoredBatch>,
    block: Batch,
    row: usize,
}

impl Cursor<'_> {
    fn advance(&mut self) -> Result<bool, DiskError> {
        self.row += 1;
        if self.row == self.block.len() {
            let Some(next) = self.unread.next() else { return Ok(false) };
            (self.block, self.row) = (next.read()?, 0);
        }
        Ok(true)
    }

    fn describe(&self, head: &mut Head, sessions: bool) {
        let key = self.block.key(self.row);
        head.hash = hash(key);
        key.clone_into(&mut head.key);
        if sessions {
            WindowCodec::Interval.for_each(self.block.row(self.row).windows, |window| {
                head.span = if let Window::Interval { start, end } = window { Some((start, end)) } else { None };
            });
        }
    }
}

/// Emits the groups of `window` or, if there is none, the sessions.
pub(super) fn fire(
    runs: &[Arc<Run>],
    window: Option<&Window>,
    output_time: OutputTime,
    emitter: &mut Emitter<'_>,
) -> Result<(), JobError> {
    let (mut cursors, mut heads) = (Vec::new(), BinaryHeap::new());
    for (first, rest) in runs.iter().filter_map(|run| run.blocks.split_first()) {
        let mut head = Head { run: cursors.len(), ..Head::default() };
        cursors
            .push_mut(Cursor { unread: rest.iter(), block: first.read()?, row: 0 })
            .describe(&mut head, window.is_none());
        heads.push(Reverse(head));
    }
    let mut key = Vec::new();
    while let Some(Reverse(first)) = heads.peek() {
        key.clone_from(&first.key);
        let (mut span, mut count, mut combined) = (first.span, 0, None);
        while let Some(mut head) = heads.peek_mut().filter(|head| {
            count == 0 || (head.0.key == key && head.0.span.zip(span).is_none_or(|(next, open)| next.0 < open.1))
        }) {
            let cursor = &mut cursors[head.0.run];
            let timestamp = cursor.block.timestamp(cursor.row);
            emitter.gather(cursor.block.value(cursor.row))?;
            combined = Some(combined.map_or(timestamp, |before| output_time.combine(before, timestamp)));
            span = span.zip(head.0.span).map(|(open, next)| (open.0, open.1.max(next.1)));
            count += 1;
            match cursor.advance()? {
                true => cursor.describe(&mut head.0, window.is_none()),
                false => drop(PeekMut::pop(head)),
            }
        }
        let session = span.map_or(Window::Global, |(start, end)| Window::Interval { start, end });
        let window = window.unwrap_or(&session);
        let combined = combined.filter(|_| output_time != OutputTime::EndOfWindow);
        let timestamp = combined.unwrap_or(time::END).min(window.max_timestamp());
        emitter.emit_gathered(Heading { key: &key, window, pane: Pane::ONLY, timestamp, count })?;
    }
    Ok(())
}
