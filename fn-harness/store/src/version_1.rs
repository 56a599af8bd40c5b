//! Reads the segments in which a checkpoint of version 1 has its records.
//!
//! A record is its key behind its length, then 0 for a removal or else 1 and its value behind its length.

use bytes::Bytes;
use sponge_coders::{DecodeError, Reader};

use crate::{Format, Store, StoreError};

pub(crate) const FOLDER: &str = "segments";

/// Records in the order of their keys.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Segment {
    /// The objects that hold them.
    #[prost(string, repeated, tag = "1")]
    pub(crate) parts: Vec<String>,
    /// The last of them, if those are too few for an object of their own.
    #[prost(bytes = "bytes", tag = "2")]
    pub(crate) rest: Bytes,
    #[prost(uint64, tag = "3")]
    pub(crate) bytes: u64,
}

struct Record {
    key: Bytes,
    value: Option<Bytes>,
}

fn take_record(unread: &mut Bytes) -> Result<Record, DecodeError> {
    let reader = &mut Reader::new(unread);
    let key = unread.slice_ref(reader.prefixed()?);
    let value = if reader.byte()? == 0 { None } else { Some(unread.slice_ref(reader.prefixed()?)) };
    *unread = unread.slice_ref(reader.rest());
    Ok(Record { key, value })
}

struct Cursor {
    parts: std::vec::IntoIter<String>,
    rest: Bytes,
    unread: Bytes,
    head: Option<Record>,
}

/// The records that some segments come to, in the order of their keys.
pub struct SegmentReader {
    store: Store,
    /// Newest first.
    cursors: Vec<Cursor>,
}

impl SegmentReader {
    /// A later one of the `segments` replaces the records of an earlier one.
    pub fn new(store: &Store, segments: &[Segment]) -> Self {
        let cursor = |it: &Segment| Cursor {
            parts: it.parts.clone().into_iter(),
            rest: it.rest.clone(),
            unread: Bytes::new(),
            head: None,
        };
        Self { store: store.clone(), cursors: segments.iter().rev().map(cursor).collect() }
    }

    /// The next key and its value.
    pub async fn next(&mut self) -> Result<Option<(Bytes, Bytes)>, StoreError> {
        loop {
            self.fill().await?;
            let Some(key) = self.cursors.iter().filter_map(|it| it.head.as_ref()).map(|it| &it.key).min().cloned()
            else {
                return Ok(None);
            };
            let versions = self.cursors.iter_mut().filter_map(|cursor| cursor.head.take_if(|head| head.key == key));
            if let Some(value) = Vec::from_iter(versions).swap_remove(0).value {
                return Ok(Some((key, value)));
            }
        }
    }

    async fn fill(&mut self) -> Result<(), StoreError> {
        for cursor in self.cursors.iter_mut().filter(|cursor| cursor.head.is_none()) {
            if cursor.unread.is_empty() {
                cursor.unread = match cursor.parts.next() {
                    Some(name) => self.store.get(&name, Format::SEGMENT).await?,
                    None => std::mem::take(&mut cursor.rest),
                };
            }
            if !cursor.unread.is_empty() {
                let unreadable =
                    |error: DecodeError| StoreError::Unreadable(self.store.describe(FOLDER), error.to_string());
                cursor.head = Some(take_record(&mut cursor.unread).map_err(unreadable)?);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use sponge_coders::put_prefixed;

    use super::*;

    #[tokio::test]
    async fn segments_come_to_the_last_value_of_each_key() {
        for seed in 0..100 {
            let (mut rng, store) = (fastrand::Rng::with_seed(seed), Store::in_memory());
            let (mut segments, mut expected) = (Vec::new(), BTreeMap::new());
            for number in 0..rng.u8(..6) {
                let (mut segment, mut records) = (Segment::default(), Vec::new());
                for key in Vec::from_iter((0..30).filter(|_| rng.bool())) {
                    put_prefixed(&mut records, &[key]);
                    if rng.u8(..4) == 0 {
                        records.push(0);
                        expected.remove(&key);
                    } else {
                        records.push(1);
                        put_prefixed(&mut records, &[number]);
                        expected.insert(key, number);
                    }
                    if rng.u8(..6) == 0 {
                        let name = segment.parts.push_mut(format!("{FOLDER}/{number}-{key}"));
                        store.put(name, Format::SEGMENT, std::mem::take(&mut records).into()).await.unwrap();
                    }
                }
                segments.push(Segment { rest: records.into(), ..segment });
            }
            let (mut reader, mut found) = (SegmentReader::new(&store, &segments), Vec::new());
            while let Some((key, value)) = reader.next().await.unwrap() {
                found.push((key[0], value[0]));
            }
            assert_eq!(found, Vec::from_iter(expected), "seed {seed}");
        }
    }
}
