//! Windowed values at the SDK boundary.

use serde::{Deserialize, Serialize};

use crate::time::{self, Millis};
use crate::{Batch, DecodeError, Pane, Reader, Row, Shape, Window, WindowCodec, put_timestamp};

/// What precedes each value on the wire.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Header {
    /// The timestamp, the windows and the pane.
    Full,
    /// Nothing. Every element is in the global window, and no consumer looks at its timestamp or pane.
    Omitted,
}

/// Moves the elements of one collection between the wire and batches.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ElementCodec {
    /// What precedes each value.
    pub header: Header,
    /// The encoding of its windows.
    pub window: WindowCodec,
    /// The shape of the key. Elements that are no pairs have the empty key, `Shape::Fixed(0)`.
    pub key: Shape,
    /// The shape of what follows the key.
    pub value: Shape,
}

impl ElementCodec {
    /// The codec of values that are no pairs, in the global window.
    pub fn global(header: Header, value: Shape) -> Self {
        Self { header, window: WindowCodec::Global, key: Shape::Fixed(0), value }
    }

    /// Visits each whole element in `bytes`, and returns the start of an element that they cut short.
    #[inline]
    pub fn read_prefix<'a>(&self, bytes: &'a [u8], mut visit: impl FnMut(Row<'a>)) -> Result<&'a [u8], DecodeError> {
        let mut reader = Reader::new(bytes);
        while !reader.is_empty() {
            let rest = reader.rest();
            match self.read_one(&mut reader) {
                Ok(_) if reader.rest().len() == rest.len() => return Err(DecodeError::Invalid("element")),
                Ok(row) => visit(row),
                Err(DecodeError::Truncated) => return Ok(rest),
                Err(error) => return Err(error),
            }
        }
        Ok(&[])
    }

    /// Visits each element in `bytes`, which must end with a whole one.
    pub fn read_all<'a>(&self, bytes: &'a [u8], visit: impl FnMut(Row<'a>)) -> Result<(), DecodeError> {
        if self.read_prefix(bytes, visit)?.is_empty() { Ok(()) } else { Err(DecodeError::Truncated) }
    }

    #[inline]
    fn read_one<'a>(&self, reader: &mut Reader<'a>) -> Result<Row<'a>, DecodeError> {
        let (timestamp, windows, pane): (Millis, _, _) = match self.header {
            Header::Full => {
                (reader.timestamp()?, reader.span(|reader| self.window.skip_list(reader))?, reader.span(Pane::read)?)
            }
            Header::Omitted => (time::MIN, Window::GLOBAL_LIST, Pane::NO_FIRING),
        };
        Ok(Row { key: self.key.take(reader)?, value: self.value.take(reader)?, timestamp, windows, pane })
    }
}

impl Row<'_> {
    /// Writes the element with its full header.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        put_timestamp(out, self.timestamp);
        out.extend_from_slice(self.windows);
        out.extend_from_slice(self.pane);
        out.extend_from_slice(self.key);
        out.extend_from_slice(self.value);
    }
}

impl Batch {
    /// Writes every element with its full header.
    pub fn write(&self, out: &mut Vec<u8>) {
        self.for_each(|row| row.write(out));
    }
}
