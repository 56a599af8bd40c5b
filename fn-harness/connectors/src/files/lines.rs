//! Splits a text file into pieces of whole records, and tells the line that a record is in.
//!
//! Each piece of a plain file is a restriction, so they are read in parallel. A compressed file can only be read from
//! its start, so it is one restriction, whose reader takes a piece at a time.

use std::ops::Range;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use sponge_native::Residual;
use sponge_rows::Permanent;

use super::storage::Storage;
use super::text::{Position, TextFile, TextReader};

const PIECE_BYTES: u64 = 8 << 20;
const MOST_RECORD_BYTES: usize = 1 << 30;
const RESTRICTION_VERSION: u32 = 2;

/// Follows a format through a file, far enough to know where its records end.
pub(super) trait Scanner {
    /// Takes the next bytes. Returns the offset in them behind the last record that ends there.
    fn scan(&mut self, bytes: &[u8]) -> Option<usize>;

    /// What has been opened and not closed, such as "a quote".
    fn unclosed(&self) -> Option<&'static str>;
}

#[derive(Serialize, Deserialize)]
pub(super) struct Piece {
    pub path: String,
    pub bytes: Range<u64>,
    /// The number of its first line.
    pub line: usize,
}

/// A part of a file, and the layout `L` of its records.
#[derive(Serialize, Deserialize)]
pub(super) struct Restriction<L> {
    version: u32,
    pub part: Part,
    pub layout: L,
}

/// A restriction as a checkpoint may hold it. Version 1 had a form `V1` for each reader.
#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Stored<L, V1> {
    Current(Restriction<L>),
    Version1(V1),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Part {
    Piece(Piece),
    Whole { file: TextFile, start: Position },
}

/// The restrictions for the records of `file`, which begin at `start`.
pub(super) fn split(
    storage: &Storage,
    file: &TextFile,
    start: Position,
    scanner: impl Scanner,
    layout: &impl Serialize,
) -> Result<Vec<Residual>> {
    let residual = |part, size| Residual::new(&Restriction { version: RESTRICTION_VERSION, part, layout }, size as f64);
    if file.is_compressed() {
        return Ok(vec![residual(Part::Whole { file: file.clone(), start }, file.size())?]);
    }
    let (mut pieces, mut residuals) = (Pieces::new(storage, file, start, scanner)?, Vec::new());
    while let Some((piece, text)) = pieces.next()? {
        residuals.push(residual(Part::Piece(piece), text.len() as u64)?);
    }
    Ok(residuals)
}

impl Part {
    /// Visits each of its pieces, with the text.
    pub fn read(
        &self,
        storage: &Storage,
        scanner: impl Scanner,
        mut visit: impl FnMut(&Piece, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut pieces = match self {
            Self::Piece(piece) => return visit(piece, &storage.read(&piece.path, piece.bytes.clone())?),
            Self::Whole { file, start } => Pieces::new(storage, file, *start, scanner)?,
        };
        while let Some((piece, text)) = pieces.next()? {
            visit(&piece, text)?;
        }
        Ok(())
    }
}

/// The pieces of a file, in their order.
pub(super) struct Pieces<'a, S> {
    path: &'a str,
    reader: TextReader<'a>,
    scanner: S,
    /// The piece that was returned last, and what has been scanned behind it.
    buffer: Vec<u8>,
    returned: usize,
    /// Where the next piece begins.
    position: Position,
    piece_bytes: u64,
}

impl<'a, S: Scanner> Pieces<'a, S> {
    pub fn new(storage: &'a Storage, file: &'a TextFile, start: Position, scanner: S) -> Result<Self> {
        let reader = file.open(storage, start.offset)?;
        let (path, buffer) = (file.path(), Vec::new());
        Ok(Self { path, reader, scanner, buffer, returned: 0, position: start, piece_bytes: PIECE_BYTES })
    }

    /// Has pieces of about this size.
    pub fn of_bytes(self, piece_bytes: u64) -> Self {
        Self { piece_bytes, ..self }
    }

    pub fn next(&mut self) -> Result<Option<(Piece, &[u8])>> {
        self.buffer.drain(..self.returned);
        self.returned = self.fill()?;
        let (text, Position { offset, line }) = (&self.buffer[..self.returned], self.position);
        self.position = Position { offset: offset + text.len() as u64, line: line + line_breaks(text) };
        let piece = Piece { path: self.path.into(), bytes: offset..self.position.offset, line };
        Ok((!text.is_empty()).then_some((piece, text)))
    }

    /// Reads until the buffer begins with a piece, and returns its length.
    fn fill(&mut self) -> Result<usize> {
        loop {
            let scanned = self.buffer.len();
            let is_last = (self.reader.append(self.piece_bytes, &mut self.buffer)? as u64) < self.piece_bytes;
            let end = self.scanner.scan(&self.buffer[scanned..]).map_or(0, |end| scanned + end);
            if is_last {
                let Some(what) = self.scanner.unclosed() else { return Ok(self.buffer.len()) };
                bail!(self.refusal(end, &format!("{what} is never closed")));
            }
            // A carriage return stays with the line feed that may follow it, so that the two count as one line.
            let end = end - usize::from(self.buffer[..end].ends_with(b"\r"));
            if end > 0 {
                return Ok(end);
            }
            if self.buffer.len() > MOST_RECORD_BYTES {
                let what = self.scanner.unclosed().unwrap_or("a line");
                bail!(self.refusal(0, &format!("{what} goes on for over 1 GiB")));
            }
        }
    }

    /// An error for the record that follows `offset` in the buffer.
    fn refusal(&self, offset: usize, cause: &str) -> Permanent {
        let start = self.buffer.len() - self.buffer[offset..].trim_ascii_start().len();
        Permanent(format!("{}, line {}: {cause}", self.path, self.position.line + line_breaks(&self.buffer[..start])))
    }
}

pub(super) fn is_line_break(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// The offset behind the last line break.
pub(super) fn last_line_end(bytes: &[u8]) -> Option<usize> {
    bytes.iter().rposition(|&byte| is_line_break(byte)).map(|at| at + 1)
}

/// Carriage returns count in text that has no line feed.
pub(super) fn line_breaks(text: &[u8]) -> usize {
    let mark = if text.contains(&b'\n') { b'\n' } else { b'\r' };
    text.iter().filter(|&&byte| byte == mark).count()
}

/// Names the places in a piece, in their order.
pub(super) struct Locator<'a> {
    pub text: &'a [u8],
    path: &'a str,
    /// The offset that was named last.
    offset: usize,
    line: usize,
}

impl<'a> Locator<'a> {
    pub fn new(piece: &'a Piece, text: &'a [u8]) -> Self {
        Self { text, path: &piece.path, offset: 0, line: piece.line }
    }

    /// The origin and the text of a record, which may have blank lines around it.
    pub fn describe(&mut self, record: Range<usize>) -> (String, String) {
        let breaks = self.text[record.clone()].iter().take_while(|&&byte| is_line_break(byte)).count();
        let start = record.start + breaks;
        self.line += line_breaks(&self.text[self.offset..start]);
        self.offset = start;
        (format!("{}, line {}", self.path, self.line), String::from_utf8_lossy(self.text[record].trim_ascii()).into())
    }
}
