//! Lets the Parquet library read a file of which only the needed ranges have been fetched.

use bytes::{Buf, Bytes};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

/// Some ranges of a file, by their starts.
pub(super) struct Fetched {
    pub size: u64,
    pub ranges: Vec<(u64, Bytes)>,
}

impl Fetched {
    fn from(&self, start: u64) -> parquet::errors::Result<Bytes> {
        let part = self.ranges.iter().find(|(at, bytes)| (*at..at + bytes.len() as u64).contains(&start));
        part.map(|(at, bytes)| bytes.slice((start - at) as usize..)).ok_or_else(outside)
    }
}

fn outside() -> ParquetError {
    ParquetError::EOF("an offset is outside of its part of the file".into())
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Fetched {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        self.from(start).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        Some(self.from(start)?)
            .filter(|bytes| length <= bytes.len())
            .map(|bytes| bytes.slice(..length))
            .ok_or_else(outside)
    }
}
