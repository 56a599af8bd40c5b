//! Writes segments, and merges them a part at a time.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::objects::PART_BYTES;
use crate::records::{self, Record};
use crate::{Format, Parts, Records, Segment, Store, StoreError};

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
    /// Adds `changes` to a partition's segments. Merges the newest where they have grown as large as one before them, so
    /// that both their number and the work for each record grow with the logarithm of the state.
    pub async fn extend(&self, mut chain: Vec<Segment>, mut changes: Parts) -> Result<Vec<Segment>, StoreError> {
        let (mut segment, mut part) = (Segment::default(), Vec::new());
        while let Some(Records(records)) = changes.try_next().await? {
            let kept = Record::all_of(&records).filter(|record| record.value.is_some() || !chain.is_empty());
            kept.for_each(|record| part.extend_from_slice(record.encoded));
            if part.len() >= PART_BYTES {
                self.add(&mut segment, std::mem::take(&mut part)).await?;
            }
        }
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
    /// The records that a partition's segments come to.
    pub fn records(&self, chain: &[Segment]) -> Parts {
        let next = async |mut merge: Merge| Ok(merge.next_part().await?.map(|part| (Records(part.into()), merge)));
        stream::try_unfold(Merge::new(self, chain, false), next).boxed()
    }
}

struct Cursor {
    /// What is still to be fetched, last first.
    left: Segment,
    unread: Bytes,
}

struct Merge {
    store: Store,
    /// Newest first.
    cursors: Vec<Cursor>,
    keeps_removals: bool,
}

impl Merge {
    fn new(store: &Store, chain: &[Segment], keeps_removals: bool) -> Self {
        let cursor = |segment: &Segment| {
            let mut left = segment.clone();
            left.parts.reverse();
            Cursor { left, unread: Bytes::new() }
        };
        Self { store: store.clone(), cursors: chain.iter().rev().map(cursor).collect(), keeps_removals }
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
            let mut sources: Vec<_> = self.cursors.iter_mut().map(|cursor| &mut cursor.unread).collect();
            let mut fill = || records::merge(&mut sources, &mut part, PART_BYTES, self.keeps_removals);
            if is_large { tokio::task::block_in_place(fill) } else { fill() }
                .map_err(|error| StoreError::Unreadable(self.store.describe(FOLDER), error.to_string()))?;
        }
        Ok((!part.is_empty()).then_some(part))
    }
}
