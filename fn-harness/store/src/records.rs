//! Records in memory. Each is its key behind its length, then 0 for a removal or else 1 and its value behind its length.

use bytes::{Buf, Bytes};
use sponge_coders::{DecodeError, Reader};

pub(crate) struct Record<'a> {
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
    pub encoded: &'a [u8],
}

impl<'a> Record<'a> {
    pub fn first_of(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        let reader = &mut Reader::new(bytes);
        let key = reader.prefixed()?;
        let value = if reader.byte()? == 0 { None } else { Some(reader.prefixed()?) };
        Ok(Self { key, value, encoded: &bytes[..bytes.len() - reader.rest().len()] })
    }

    /// Stops at what is not a record.
    pub fn all_of(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || Self::first_of(bytes).ok().inspect(|record| bytes = &bytes[record.encoded.len()..]))
    }
}

/// Some neighbouring records of a partition, in the order of their keys.
#[derive(Default, Clone)]
pub struct Records(pub Bytes);

impl Records {
    /// Keys and values, without the removals.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        Record::all_of(&self.0).filter_map(|record| Some((record.key, record.value?)))
    }
}

/// Moves records from `sources`, of which the first has the last word, until `part` has `enough` bytes or a source is
/// empty. None may be empty before.
pub(crate) fn merge(
    sources: &mut [&mut Bytes],
    part: &mut Vec<u8>,
    enough: usize,
    keeps_removals: bool,
) -> Result<(), DecodeError> {
    let wholes: Vec<_> = sources.iter().map(|source| Bytes::clone(source)).collect();
    let mut heads: Vec<_> = wholes.iter().map(|whole| Record::first_of(whole)).collect::<Result<_, _>>()?;
    let mut is_dry = false;
    while let Some(least) = heads.iter().min_by_key(|head| head.key).filter(|_| !is_dry && part.len() < enough) {
        if least.value.is_some() || keeps_removals {
            part.extend_from_slice(least.encoded);
        }
        let key = least.key;
        for ((head, source), whole) in heads.iter_mut().zip(&mut *sources).zip(&wholes) {
            if head.key == key {
                source.advance(head.encoded.len());
                match source.len() {
                    0 => is_dry = true,
                    left => *head = Record::first_of(&whole[whole.len() - left..])?,
                }
            }
        }
    }
    Ok(())
}
