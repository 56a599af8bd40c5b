//! A Bloom filter of a partition's bags, with which a Java worker knows a bag to be empty without asking.
//!
//! `BagFilter.java` reads it. Its length is a power of two, and each half of a hash names one bit.

use sponge_coders::{DecodeError, Reader};

use super::Transaction;
use super::disk::Disk;
use crate::blocking::compute;
use crate::page::Refusal;

/// This leaves room for the bags that the worker adds before it asks again.
const BYTES_FOR_A_BAG: usize = 4;
const LEAST_BYTES: usize = 8 << 10;
const MOST_BYTES: usize = 16 << 20;

impl Transaction {
    /// Empty if bags are on disk, where listing them would cost more than it saves.
    pub fn filter(&self) -> Result<Vec<u8>, Refusal> {
        let inner = self.lock()?;
        if !inner.disk.as_ref().is_none_or(Disk::is_empty) {
            return Ok(Vec::new());
        }
        let bags = inner.windows.values().map(|cells| cells.len()).sum::<usize>();
        let mut bits = vec![0; (bags * BYTES_FOR_A_BAG).clamp(LEAST_BYTES, MOST_BYTES).next_power_of_two()];
        let mask = bits.len() - 1;
        compute(bits.len(), || {
            for (window, cell) in inner.windows.iter().flat_map(|(at, cells)| cells.keys().map(move |key| (at, key))) {
                let cell = &mut Reader::new(cell);
                let hash = hash([window, cell.prefixed()?, cell.prefixed()?]);
                [hash, hash >> 32].into_iter().for_each(|probe| bits[(probe >> 3) as usize & mask] |= 1 << (probe & 7));
            }
            Ok::<_, DecodeError>(())
        })?;
        Ok(bits)
    }
}

/// FNV-1a, mixed so that both halves depend on every byte.
fn hash(parts: [&[u8]; 3]) -> u64 {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    let hash = parts.into_iter().flatten().fold(0xcbf2_9ce4_8422_2325, step);
    let hash = (hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    hash ^ hash >> 32
}
