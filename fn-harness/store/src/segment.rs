//! Writes segments, and merges them a part at a time.

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::objects::PART_BYTES;
use crate::records::Record;
use crate::{Changes, Format, Records, Segment, Store, StoreError};

pub(crate) const FOLDER: &str = "segments";
/// Less than this stays in the manifest, which saves a request.
const INLINE_BYTES: usize = 16 << 10;
/// Fewer stored segments than this are not worth reading back to merge.
const MERGE_AT_LEAST: usize = 4;

/// Writes the segments of one job, and remembers every object that it has begun.
pub(crate) struct Writer<'a> {
    pub store: &'a Store,
    pub begun: &'a Mutex<Vec<String>>,
}

impl Writer<'_> {
    /// Adds `changes` to a lane's segments. Merges the newest where they have grown as large as one before them, so
    /// that both their number and the work for each record grow with the logarithm of the state.
    pub async fn extend(&self, mut chain: Vec<Segment>, changes: Changes) -> Result<Vec<Segment>, StoreError> {
        let (mut segment, mut part) = (Segment::default(), Vec::new());
        let is_large = changes.len() > 1 << 20;
        let records = if is_large { tokio::task::block_in_place(|| changes.sorted()) } else { changes.sorted() };
        for record in records.iter().filter(|record| record.value.is_some() || !chain.is_empty()) {
            part.extend_from_slice(record.encoded);
            if part.len() >= PART_BYTES {
                self.add(&mut segment, std::mem::take(&mut part)).await?;
            }
        }
        drop(records);
        drop(changes);
        self.add(&mut segment, part).await?;
        chain.extend((segment.bytes > 0).then_some(segment));

        let is_worth_merging = |&first: &usize| {
            let (oldest, newer) = (&chain[first], &chain[first + 1..]);
            let is_free = chain[first..].iter().all(|segment| segment.parts.is_empty());
            let newer_bytes: u64 = newer.iter().map(|segment| segment.bytes).sum();
            is_free || (newer.len() + 1 >= MERGE_AT_LEAST && newer_bytes >= oldest.bytes)
        };
        if let Some(first) = (0..chain.len().saturating_sub(1)).find(is_worth_merging) {
            let mut merge = Merge::new(self.store, &chain[first..], first > 0);
            let mut merged = Segment::default();
            while let Some(part) = merge.next_part().await? {
                self.add(&mut merged, part).await?;
            }
            chain.truncate(first);
            chain.extend((merged.bytes > 0).then_some(merged));
        }
        Ok(chain)
    }

    /// Only the last part may be small.
    async fn add(&self, segment: &mut Segment, part: Vec<u8>) -> Result<(), StoreError> {
        segment.bytes += part.len() as u64;
        if part.len() < INLINE_BYTES {
            segment.rest = part.into();
            return Ok(());
        }
        let name = format!("{FOLDER}/{}", Uuid::new_v4().simple());
        self.begun.lock().push(name.clone());
        self.store.put(&name, Format::SEGMENT, part.into()).await?;
        segment.parts.push(name);
        Ok(())
    }
}

impl Store {
    /// The records that a lane's segments come to.
    pub async fn records(&self, chain: &[Segment]) -> Result<Records, StoreError> {
        let (mut merge, mut parts) = (Merge::new(self, chain, false), Vec::new());
        while let Some(part) = merge.next_part().await? {
            parts.push(part.into());
        }
        Ok(Records(parts))
    }
}

struct Cursor {
    /// What is still to be fetched, last first.
    left: Segment,
    unread: Bytes,
}

struct Merge<'a> {
    store: &'a Store,
    /// Newest first.
    cursors: Vec<Cursor>,
    keeps_removals: bool,
}

impl<'a> Merge<'a> {
    fn new(store: &'a Store, chain: &[Segment], keeps_removals: bool) -> Self {
        let cursor = |segment: &Segment| {
            let mut left = segment.clone();
            left.parts.reverse();
            Cursor { left, unread: Bytes::new() }
        };
        Self { store, cursors: chain.iter().rev().map(cursor).collect(), keeps_removals }
    }

    async fn next_part(&mut self) -> Result<Option<Vec<u8>>, StoreError> {
        let mut part = Vec::new();
        while part.len() < PART_BYTES {
            for Cursor { left, unread } in self.cursors.iter_mut().filter(|cursor| cursor.unread.is_empty()) {
                *unread = match left.parts.pop() {
                    Some(name) => self.store.get(&name, Format::SEGMENT).await?,
                    None => std::mem::take(&mut left.rest),
                };
            }
            self.cursors.retain(|cursor| !cursor.unread.is_empty());
            if self.cursors.is_empty() {
                break;
            }
            let is_large = self.cursors.iter().any(|cursor| cursor.unread.len() > 1 << 20);
            if is_large { tokio::task::block_in_place(|| self.fill(&mut part)) } else { self.fill(&mut part) }
                .map_err(|error| StoreError::Unreadable(self.store.describe(FOLDER), error.to_string()))?;
        }
        Ok((!part.is_empty()).then_some(part))
    }

    /// Merges until the part is full, or a cursor needs its next object.
    fn fill(&mut self, part: &mut Vec<u8>) -> Result<(), sponge_coders::DecodeError> {
        let sources: Vec<_> = self.cursors.iter().map(|cursor| cursor.unread.clone()).collect();
        let mut heads: Vec<_> = sources.iter().map(|source| Record::first_of(source)).collect::<Result<_, _>>()?;
        let mut is_dry = false;
        while let Some(least) = heads.iter().min_by_key(|head| head.key).filter(|_| !is_dry && part.len() < PART_BYTES)
        {
            if least.value.is_some() || self.keeps_removals {
                part.extend_from_slice(least.encoded);
            }
            let key = least.key;
            for ((head, cursor), source) in heads.iter_mut().zip(&mut self.cursors).zip(&sources) {
                if head.key == key {
                    cursor.unread.advance(head.encoded.len());
                    match cursor.unread.len() {
                        0 => is_dry = true,
                        left => *head = Record::first_of(&source[source.len() - left..])?,
                    }
                }
            }
        }
        Ok(())
    }
}
