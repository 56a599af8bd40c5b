//! Reads the header of an Avro file, and the blocks of a range of it.
//!
//! A block belongs to the range in which the sync marker before it begins. So a file is divided without being read.

use std::fmt::Display;
use std::ops::Range;

use anyhow::{Result, bail, ensure};
use arrow_avro::compression::CompressionCodec;
use arrow_avro::reader::read_header_info;
use bytes::{Buf, Bytes};
use sponge_rows::Permanent;

use crate::avro::container::{self, Heading, MAGIC, MARKER_BYTES, MOST_HEADING_BYTES};
use crate::files::storage::{File, Storage};

/// The sizes that are tried for a header.
const HEADER_BYTES: [u64; 2] = [64 << 10, 16 << 20];
const FETCH_BYTES: usize = 2 << 20;

pub(super) fn damage(file: &File, cause: impl Display) -> Permanent {
    Permanent(format!("{} is damaged or cut short: {cause:#}", file.path))
}

pub(super) struct Header {
    pub schema: String,
    codec: Option<CompressionCodec>,
    marker: [u8; MARKER_BYTES],
    /// The offset of its marker, which is the one before the first block.
    pub first_marker: u64,
}

impl Header {
    pub fn read(storage: &Storage, file: &File) -> Result<Self> {
        for size in HEADER_BYTES {
            let start = storage.read(&file.path, 0..size.min(file.size))?;
            ensure!(start.starts_with(MAGIC), Permanent(format!("{} is no Avro file", file.path)));
            let Ok(header) = read_header_info(&start[..]) else { continue };
            let parse = || {
                let (schema, codec) = (header.writer_schema()?.json_string, header.compression()?);
                container::name_of(codec)?;
                anyhow::Ok(Self {
                    schema,
                    codec,
                    marker: header.sync(),
                    first_marker: header.header_len() - MARKER_BYTES as u64,
                })
            };
            return Ok(parse().map_err(|error| Permanent(format!("{}: {error:#}", file.path)))?);
        }
        bail!(damage(file, "its header has no end"))
    }
}

pub(super) struct Blocks<'a> {
    storage: &'a Storage,
    file: &'a File,
    header: &'a Header,
    /// The bytes from `offset` on that have been fetched.
    fetched: Bytes,
    offset: u64,
}

impl<'a> Blocks<'a> {
    /// Visits the number of records, and their bytes, of each block of `range`.
    pub fn visit(
        storage: &'a Storage,
        file: &'a File,
        header: &'a Header,
        range: Range<u64>,
        mut visit: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut blocks = Self { storage, file, header, fetched: Bytes::new(), offset: range.start };
        blocks.skip_to_marker(range.end)?;
        while blocks.offset < range.end && blocks.offset + (MARKER_BYTES as u64) < file.size {
            let (records, block) = blocks.next_block()?;
            visit(records, &container::decompress(header.codec, &block).map_err(|error| damage(file, error))?)?;
        }
        Ok(())
    }

    /// Has at least `count` bytes at hand, or all that are left.
    fn fetch(&mut self, count: usize) -> Result<()> {
        let (start, wanted) = (self.offset + self.fetched.len() as u64, count.saturating_sub(self.fetched.len()));
        if wanted > 0 && start < self.file.size {
            let end = self.file.size.min(start + wanted.max(FETCH_BYTES) as u64);
            self.fetched = [&self.fetched[..], &self.storage.read(&self.file.path, start..end)?].concat().into();
        }
        Ok(())
    }

    fn skip(&mut self, count: usize) {
        self.fetched.advance(count);
        self.offset += count as u64;
    }

    /// Or to `end`, if no marker begins before that.
    fn skip_to_marker(&mut self, end: u64) -> Result<()> {
        while self.offset < end {
            self.fetch(MARKER_BYTES)?;
            if self.fetched.len() < MARKER_BYTES {
                self.offset = end;
            } else if let Some(at) = self.fetched.windows(MARKER_BYTES).position(|it| it == self.header.marker) {
                self.skip(at);
                break;
            } else {
                self.skip(self.fetched.len() + 1 - MARKER_BYTES);
            }
        }
        Ok(())
    }

    /// Goes from one marker to the next.
    fn next_block(&mut self) -> Result<(usize, Bytes)> {
        self.fetch(MARKER_BYTES + MOST_HEADING_BYTES)?;
        let mut rest = &self.fetched[MARKER_BYTES..];
        let heading = Heading::read(&mut rest).map_err(|error| damage(self.file, error))?;
        self.skip(self.fetched.len() - rest.len());
        self.fetch(heading.bytes + MARKER_BYTES)?;
        ensure!(
            self.fetched.get(heading.bytes..).is_some_and(|it| it.starts_with(&self.header.marker)),
            damage(self.file, format!("the block at byte {} has no end", self.offset))
        );
        let block = self.fetched.slice(..heading.bytes);
        self.skip(heading.bytes);
        Ok((heading.records, block))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
    use arrow::datatypes::Int64Type;
    use fastrand::Rng;

    use super::*;
    use crate::avro::{Decoder, Encoder};

    /// A file of the numbers from 0, how many those are, and where its blocks end.
    fn some_file(rng: &mut Rng) -> (Vec<u8>, i64, Vec<usize>) {
        use CompressionCodec::{Deflate, Snappy, ZStandard};
        let rows = |numbers: Range<i64>| {
            RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from_iter_values(numbers)) as ArrayRef)]).unwrap()
        };
        let codec = rng.choice([None, Some(Deflate), Some(Snappy), Some(ZStandard)]).unwrap();
        let mut writer =
            container::Writer::new(Encoder::new("Row", rows(0..0).schema().fields()).unwrap(), codec).unwrap();
        let (mut bytes, mut count, mut ends) = (Vec::new(), 0, Vec::new());
        for _ in 0..rng.usize(1..6) {
            let next = count + rng.i64(1..40);
            bytes.extend(writer.block(&rows(count..next)).unwrap());
            ends.push(bytes.len());
            count = next;
        }
        (bytes, count, ends)
    }

    fn read(bytes: &[u8], range_bytes: usize) -> Result<Vec<i64>> {
        let saved = tempfile::NamedTempFile::new()?;
        std::fs::write(&saved, bytes)?;
        let file = File { path: saved.path().display().to_string(), size: bytes.len() as u64 };
        let header = Header::read(&Storage::Local, &file)?;
        let mut decoder = Decoder::new(&header.schema, None)?;
        for start in (header.first_marker..file.size).step_by(range_bytes) {
            Blocks::visit(&Storage::Local, &file, &header, start..start + range_bytes as u64, |records, mut bytes| {
                (0..records).try_for_each(|_| decoder.add(&mut bytes))
            })?;
        }
        Ok(decoder.flush()?.column(0).as_primitive::<Int64Type>().values().to_vec())
    }

    #[test]
    fn ranges_of_any_size_have_each_record_once() {
        for seed in 0..200 {
            let rng = &mut Rng::with_seed(seed);
            let (bytes, count, _) = some_file(rng);
            assert_eq!(read(&bytes, rng.usize(1..100)).unwrap(), Vec::from_iter(0..count), "seed {seed}");
        }
    }

    #[test]
    fn a_cut_within_a_block_is_noticed_and_no_damage_panics() {
        for seed in 0..400 {
            let rng = &mut Rng::with_seed(seed);
            let (mut bytes, _, ends) = some_file(rng);
            let (at, range_bytes) = (rng.usize(..bytes.len()), rng.usize(1..100));
            if let Ok(numbers) = read(&bytes[..at], range_bytes) {
                assert!(ends.contains(&at) || numbers.is_empty(), "seed {seed}");
            }
            bytes[at] ^= rng.u8(1..);
            drop(read(&bytes, range_bytes));
        }
    }
}
