//! Windows and their three encodings.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::time::{self, Millis};
use crate::{DecodeError, Reader, iterable, put_prefixed, put_timestamp, put_varint};

/// A window. Windows of one kind sort by their last instant.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Window {
    /// All of time.
    Global,
    /// From `start`, up to but not including `end`.
    #[allow(missing_docs)]
    Interval { end: Millis, start: Millis },
    /// A window type that only its SDK can read, with its last instant.
    #[allow(missing_docs)]
    Custom { max: Millis, bytes: Arc<[u8]> },
}

impl Window {
    /// The encoded list that holds the global window alone.
    pub const GLOBAL_LIST: &[u8] = &[0, 0, 0, 1];

    /// The last instant in the window.
    #[inline]
    pub fn max_timestamp(&self) -> Millis {
        match self {
            Self::Global => time::GLOBAL_WINDOW_MAX,
            Self::Interval { end, .. } => end.saturating_sub(1),
            Self::Custom { max, .. } => *max,
        }
    }

    /// Writes the window.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Global => {}
            Self::Interval { end, start } => {
                put_timestamp(out, *end);
                put_varint(out, end.wrapping_sub(*start));
            }
            Self::Custom { max, bytes } => {
                put_timestamp(out, *max);
                put_prefixed(out, bytes);
            }
        }
    }

    /// Writes a list that holds this window alone.
    #[inline]
    pub fn write_list(&self, out: &mut Vec<u8>) {
        iterable::put_count(out, 1);
        self.write(out);
    }
}

/// How the windows of a collection are encoded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum WindowCodec {
    /// No bytes at all.
    Global,
    /// The end, then the span.
    Interval,
    /// The last instant, then the SDK's bytes behind a length prefix.
    Custom,
}

impl WindowCodec {
    /// Reads one window.
    #[inline]
    pub fn read(self, reader: &mut Reader<'_>) -> Result<Window, DecodeError> {
        Ok(match self {
            Self::Global => Window::Global,
            Self::Interval => {
                let end = reader.timestamp()?;
                Window::Interval { end, start: end.wrapping_sub(reader.varint()?) }
            }
            Self::Custom => Window::Custom { max: reader.timestamp()?, bytes: reader.prefixed()?.into() },
        })
    }

    /// Reads a list of windows.
    #[inline]
    pub fn read_list(self, reader: &mut Reader<'_>, mut visit: impl FnMut(Window)) -> Result<(), DecodeError> {
        self.each_in_list(reader, |reader| self.read(reader).map(&mut visit))
    }

    /// Visits the windows of a list from a [`crate::Batch`], which holds only lists that were read once already.
    #[inline]
    pub fn for_each(self, list: &[u8], visit: impl FnMut(Window)) {
        let read = self.read_list(&mut Reader::new(list), visit);
        debug_assert!(read.is_ok(), "a batch holds windows of another type");
    }

    /// Passes over a list of windows without building them.
    #[inline]
    pub fn skip_list(self, reader: &mut Reader<'_>) -> Result<(), DecodeError> {
        self.each_in_list(reader, |reader| match self {
            Self::Global => Ok(()),
            Self::Interval => reader.take(8).and_then(|_| reader.varint()).map(drop),
            Self::Custom => reader.take(8).and_then(|_| reader.prefixed()).map(drop),
        })
    }

    #[inline]
    fn each_in_list<'a>(
        self,
        reader: &mut Reader<'a>,
        mut window: impl FnMut(&mut Reader<'a>) -> Result<(), DecodeError>,
    ) -> Result<(), DecodeError> {
        // The global window takes no bytes, so the input's length does not bound its copies. SDKs send one.
        let mut allowed: usize = if matches!(self, Self::Global) { 256 } else { usize::MAX };
        iterable::read_blocks(reader, |reader, count| {
            allowed = allowed.checked_sub(count).ok_or(DecodeError::Invalid("number of windows"))?;
            (0..count).try_for_each(|_| window(reader))
        })
    }
}
