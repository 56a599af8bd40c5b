//! What operators have in common when they write and read the records of a checkpoint.

use sponge_coders::{DecodeError, Reader};

use crate::memory::DiskError;

/// Why records were not taken in.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// They are not what this operator writes.
    #[error(transparent)]
    Misfit(#[from] DecodeError),
    /// They could not be kept.
    #[error(transparent)]
    Disk(#[from] DiskError),
}

/// The first byte of a record's key, which says what the record is. These numbers are a stored format.
#[derive(Debug, Clone, Copy)]
pub enum Tag {
    /// A page of a bag of user state.
    Page = 1,
    /// A timer that is set.
    Timer = 2,
    /// The windows of a stateful stage that have not expired.
    OpenWindows = 3,
    /// The elements of one instant that wait to be sorted by time.
    Sorted = 4,
    /// A key and window of a trigger machine.
    Cell = 5,
    /// The time before which every window of a group has fired.
    Closed = 6,
    /// A batch that a group or a side input keeps.
    Batch = 7,
    /// The latest pane of one key of a side input.
    Pane = 8,
    /// A window of a side input, which may be empty.
    Window = 9,
    /// A batch that waits for side inputs.
    Parked = 10,
}

impl Tag {
    /// Reads the start of a key.
    pub fn of(key: &[u8]) -> Result<(Self, Reader<'_>), DecodeError> {
        use Tag::{Batch, Cell, Closed, OpenWindows, Page, Pane, Parked, Sorted, Timer, Window};
        let mut reader = Reader::new(key);
        let byte = reader.byte()?;
        let all = [Page, Timer, OpenWindows, Sorted, Cell, Closed, Batch, Pane, Window, Parked];
        Ok((all.into_iter().find(|tag| *tag as u8 == byte).ok_or(UNEXPECTED)?, reader))
    }

    /// Writes a key that goes on with what `rest` appends.
    pub fn then(self, rest: impl FnOnce(&mut Vec<u8>)) -> impl FnOnce(&mut Vec<u8>) {
        move |out| {
            out.push(self as u8);
            rest(out);
        }
    }
}

/// For a record that its operator never writes.
pub const UNEXPECTED: DecodeError = DecodeError::Invalid("kind of record");

/// Writes a number so that records sort by it.
pub fn put_index(out: &mut Vec<u8>, index: usize) {
    out.extend_from_slice(&(index as u64).to_be_bytes());
}
