//! Which firing of a trigger produced an element.

use crate::{DecodeError, Reader, put_varint};

/// When a pane fired, relative to the watermark passing the end of its window.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Timing {
    /// Before.
    Early,
    /// The first firing after.
    OnTime,
    /// Any later firing.
    Late,
    /// No trigger produced the element.
    Unknown,
}

/// Beam's `PaneInfo`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pane {
    /// No pane of this key and window came before.
    pub first: bool,
    /// None will follow.
    pub last: bool,
    /// When it fired.
    pub timing: Timing,
    /// The number of panes before it.
    pub index: i64,
    /// The number of panes before it that were not early, or -1 if it is early.
    pub on_time_index: i64,
}

const ONE_INDEX: u8 = 0x10;
const TWO_INDICES: u8 = 0x20;
const HAS_METADATA: u8 = 0x80;

impl Pane {
    /// The encoded pane of an element that no trigger produced.
    pub const NO_FIRING: &[u8] = &[0x0f];
    /// The encoded pane of a window that fires once, on time.
    pub const ONLY: &[u8] = &[0x07];

    /// Reads a pane, and skips the element metadata that may follow it.
    #[inline]
    pub fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let tag = reader.byte()?;
        let timing = [Timing::Early, Timing::OnTime, Timing::Late, Timing::Unknown][usize::from(tag >> 2 & 3)];
        let implied = |index| (index, if timing == Timing::Early { -1 } else { index });
        let (index, on_time_index) = match tag & 0x70 {
            0 => implied(0),
            ONE_INDEX => implied(reader.varint()?),
            TWO_INDICES => (reader.varint()?, reader.varint()?),
            _ => return Err(DecodeError::Invalid("pane")),
        };
        if tag & HAS_METADATA != 0 {
            reader.prefixed()?;
        }
        Ok(Self { first: tag & 1 != 0, last: tag & 2 != 0, timing, index, on_time_index })
    }

    /// Writes the pane in its shortest form.
    pub fn write(&self, out: &mut Vec<u8>) {
        let tag = u8::from(self.first) | u8::from(self.last) << 1 | (self.timing as u8) << 2;
        let implied = self.timing == Timing::Early || self.index == self.on_time_index;
        if !implied {
            out.push(tag | TWO_INDICES);
            put_varint(out, self.index);
            put_varint(out, self.on_time_index);
        } else if self.index != 0 {
            out.push(tag | ONE_INDEX);
            put_varint(out, self.index);
        } else {
            out.push(tag);
        }
    }
}
