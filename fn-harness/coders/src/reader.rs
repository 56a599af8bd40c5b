//! The primitives that every coder is made of.

use crate::time::Millis;

/// Why bytes could not be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// More bytes could complete the value.
    #[error("the data ends in the middle of a value")]
    Truncated,
    /// No bytes could complete the value.
    #[error("the data holds an invalid {0}")]
    Invalid(&'static str),
}

/// A cursor over encoded bytes. No input makes it panic.
#[derive(Debug, Clone, Copy)]
pub struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    /// Starts at the first of `bytes`.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    /// The bytes that are still unread.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// Whether every byte has been read.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    /// The next `len` bytes.
    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], DecodeError> {
        let (head, rest) = self.rest.split_at_checked(len).ok_or(DecodeError::Truncated)?;
        self.rest = rest;
        Ok(head)
    }

    /// The next `N` bytes.
    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (head, rest) = self.rest.split_first_chunk().ok_or(DecodeError::Truncated)?;
        self.rest = rest;
        Ok(*head)
    }

    /// The next byte.
    #[inline]
    pub fn byte(&mut self) -> Result<u8, DecodeError> {
        self.array().map(|[byte]| byte)
    }

    /// A base-128 integer; a negative one takes ten bytes.
    #[inline]
    pub fn varint(&mut self) -> Result<i64, DecodeError> {
        let mut value = 0;
        for shift in (0..70).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value as i64);
            }
        }
        Err(DecodeError::Invalid("varint"))
    }

    /// A varint that counts something.
    #[inline]
    pub fn length(&mut self) -> Result<usize, DecodeError> {
        usize::try_from(self.varint()?).map_err(|_| DecodeError::Invalid("length"))
    }

    /// The bytes behind a length prefix.
    #[inline]
    pub fn prefixed(&mut self) -> Result<&'a [u8], DecodeError> {
        let len = self.length()?;
        self.take(len)
    }

    /// A time: big-endian, with the sign bit flipped so that bytes sort as times do.
    #[inline]
    pub fn timestamp(&mut self) -> Result<Millis, DecodeError> {
        Ok(i64::from_be_bytes(self.array()?) ^ i64::MIN)
    }

    /// Runs `read`, and returns the bytes that it consumed.
    #[inline]
    pub fn span<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, DecodeError>) -> Result<&'a [u8], DecodeError> {
        let before = self.rest;
        read(self)?;
        Ok(&before[..before.len() - self.rest.len()])
    }
}

/// Writes what [`Reader::varint`] reads.
#[inline]
pub fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut value = value as u64;
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Writes what [`Reader::prefixed`] reads.
#[inline]
pub fn put_prefixed(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

/// Writes what [`Reader::timestamp`] reads.
#[inline]
pub fn put_timestamp(out: &mut Vec<u8>, time: Millis) {
    out.extend_from_slice(&(time ^ i64::MIN).to_be_bytes());
}
