//! The bytes of a text file, which may be compressed.

use std::io::{self, Read};

use anyhow::{Result, bail};
use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};
use sponge_rows::Permanent;

use super::storage::{File, Storage};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
/// How much of a file is looked at for its layout.
const HEAD_BYTES: u64 = 1 << 20;
const MOST_FETCH_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Compression {
    Gzip,
    Zstd,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct TextFile {
    file: File,
    compression: Option<Compression>,
}

/// A place in the text of a file, after decompression.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Position {
    pub offset: u64,
    pub line: usize,
}

/// The start of a file's text, without its byte order mark.
pub(super) struct Head {
    pub text: Vec<u8>,
    pub start: Position,
}

impl TextFile {
    /// The first bytes say how it is compressed, whatever its name.
    pub fn inspect(storage: &Storage, file: File) -> Result<(Self, Head)> {
        let mut text = Vec::from(storage.read(&file.path, 0..file.size.min(HEAD_BYTES))?);
        let compression = match text[..] {
            [0x1f, 0x8b, ..] => Some(Compression::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Compression::Zstd),
            _ => None,
        };
        let this = Self { file, compression };
        if this.is_compressed() {
            text.clear();
            this.open(storage, 0)?.append(HEAD_BYTES, &mut text)?;
        }
        if let Some(format) = other_format(&text) {
            bail!(Permanent(format!("{} is {format}. Save it as UTF-8, plain or with gzip or zstd", this.path())));
        }
        let mark = if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        text.drain(..mark);
        Ok((this, Head { text, start: Position { offset: mark as u64, line: 1 } }))
    }

    pub fn path(&self) -> &str {
        &self.file.path
    }

    /// As it is stored.
    pub fn size(&self) -> u64 {
        self.file.size
    }

    pub fn is_compressed(&self) -> bool {
        self.compression.is_some()
    }

    /// Its text from `offset` on.
    pub fn open<'a>(&'a self, storage: &'a Storage, offset: u64) -> Result<TextReader<'a>> {
        let stored = |next| Stored { storage, file: &self.file, next, fetched: Bytes::new() };
        let input: Box<dyn Read> = match self.compression {
            None => return Ok(TextReader { input: Box::new(stored(offset)), path: self.path() }),
            Some(Compression::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(stored(0))),
            Some(Compression::Zstd) => Box::new(zstd::Decoder::new(stored(0))?),
        };
        let mut reader = TextReader { input, path: self.path() };
        reader.append(offset, &mut Vec::new())?;
        Ok(reader)
    }
}

fn other_format(start: &[u8]) -> Option<&'static str> {
    Some(match start {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, ..] | [_, 0, ..] => "UTF-16",
        [b'P', b'K', 3, 4, ..] => "a ZIP archive or a workbook",
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => "compressed with bzip2",
        [0xfd, b'7', b'z', b'X', b'Z', ..] => "compressed with xz",
        [b'P', b'A', b'R', b'1', 0x15, ..] => "Parquet",
        _ if start.get(257..263).is_some_and(|magic| matches!(magic, b"ustar\0" | b"ustar ")) && start[99] == 0 => {
            "a tar archive"
        }
        _ => return None,
    })
}

pub(super) struct TextReader<'a> {
    input: Box<dyn Read + 'a>,
    path: &'a str,
}

impl TextReader<'_> {
    /// Appends `count` bytes to `text`, or fewer at the end of the file. Returns how many.
    pub fn append(&mut self, count: u64, text: &mut Vec<u8>) -> Result<usize> {
        self.input.by_ref().take(count).read_to_end(text).map_err(|error| match error.downcast::<StorageError>() {
            Ok(StorageError(error)) => error,
            Err(error) => Permanent(format!("{} is damaged or cut short: {error}", self.path)).into(),
        })
    }
}

/// Passes through a decompressor, so that an outage is not taken for a damaged file.
#[derive(Debug)]
struct StorageError(anyhow::Error);

impl std::fmt::Display for StorageError {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(out)
    }
}

impl std::error::Error for StorageError {}

/// The bytes of a file, fetched in ranges that grow.
struct Stored<'a> {
    storage: &'a Storage,
    file: &'a File,
    next: u64,
    fetched: Bytes,
}

impl Read for Stored<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.fetched.is_empty() && self.next < self.file.size {
            let end = self.file.size.min(self.next + self.next.clamp(HEAD_BYTES, MOST_FETCH_BYTES));
            let fetched = self.storage.read(&self.file.path, self.next..end);
            self.fetched = fetched.map_err(|error| io::Error::other(StorageError(error)))?;
            self.next = end;
        }
        (&mut self.fetched).reader().read(out)
    }
}
