//! The header of a pack, the element in which native transforms send many rows through a shuffle or into state.
//!
//! The engine reads nothing else of a pack. It needs the header to say how many rows a late one has taken with it.

use crate::{DecodeError, Reader};

/// Version 1 did not have the number of rows.
const VERSION: u8 = 2;

/// What comes before the Arrow stream of a pack.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PackHeader {
    /// The number of the transform's input that its rows came from.
    pub input: u8,
    /// How many rows of that input it stands for. A partial aggregate has fewer itself.
    pub rows: Option<u64>,
}

impl PackHeader {
    /// Appends the header of a new pack.
    pub fn write(input: u8, rows: u64, out: &mut Vec<u8>) {
        out.extend([VERSION, input]);
        out.extend(rows.to_le_bytes());
    }

    /// Reads the header of a pack of any version so far.
    pub fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        match reader.array()? {
            [1, input] => Ok(Self { input, rows: None }),
            [VERSION, input] => Ok(Self { input, rows: Some(u64::from_le_bytes(reader.array()?)) }),
            _ => Err(DecodeError::Invalid("version of stored rows")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_versions_are_read_up_to_their_rows() {
        let mut new = Vec::new();
        PackHeader::write(3, 3267, &mut new);
        for (header, rows) in [(&[1, 3][..], None), (&new, Some(3267))] {
            let pack = [header, b"rows"].concat();
            let mut reader = Reader::new(&pack);
            assert_eq!(PackHeader::read(&mut reader).unwrap(), PackHeader { input: 3, rows });
            assert_eq!(reader.rest(), b"rows");
        }
        assert!(PackHeader::read(&mut Reader::new(&[VERSION + 1; 16])).is_err());
    }
}
