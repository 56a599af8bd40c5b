//! The numbers by which the exactly-once sink tells what Kafka already has.
//!
//! The packs of a shard are numbered in order. That alone would not do for a job that starts from an older savepoint,
//! since it gives other packs the numbers that its predecessor has committed. So each also has a stamp, which grows
//! with its number and is never behind the clock.

use anyhow::{Result, bail};
use sponge_coders::Reader;

/// Marks a stamp, and its version. In version 1, a number had no stamp, and no pack begins with a zero.
const STAMPED: [u8; 2] = [0, 2];

/// The place of a pack, or of an instant, in its shard. Each run of a job has a `series` of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Number {
    pub series: u128,
    pub index: i64,
    /// In milliseconds. Deterministic mode leaves it at 0.
    pub stamp: i64,
}

impl Number {
    pub fn first(series: u128) -> Self {
        Self { series, index: 0, stamp: 0 }
    }

    pub fn successor(self) -> Self {
        Self { index: self.index + 1, ..self }
    }

    /// Whether Kafka has the pack with this number, if it has committed all before `next`.
    pub fn is_before(self, next: Self) -> bool {
        self.series == next.series && (self.stamp, self.index) < (next.stamp, next.index)
    }

    /// Those of one series sort by their index.
    pub fn bytes(self) -> Vec<u8> {
        [&self.series.to_be_bytes()[..], &self.index.to_be_bytes(), &STAMPED, &self.stamp.to_be_bytes()].concat()
    }

    /// Also returns what follows it.
    pub fn read(bytes: &[u8]) -> Result<(Self, &[u8])> {
        let mut reader = Reader::new(bytes);
        let (series, index) = (u128::from_be_bytes(reader.array()?), i64::from_be_bytes(reader.array()?));
        let mut stamp = 0;
        if reader.rest().first() == Some(&0) {
            if reader.array()? != STAMPED {
                bail!("its state is in a format of a later release");
            }
            stamp = i64::from_be_bytes(reader.array()?);
        }
        Ok((Self { series, index, stamp }, reader.rest()))
    }

    /// What goes with its index, which is the offset of a consumer group. Version 1 was the series alone.
    pub fn metadata(self) -> String {
        format!("2:{:x}:{}", self.series, self.stamp)
    }

    /// `None` if no sink has committed it.
    pub fn of_offset(index: i64, metadata: &str) -> Option<Self> {
        let (series, stamp) = match metadata.strip_prefix("2:") {
            Some(rest) => rest.split_once(':')?,
            None => (metadata, "0"),
        };
        Some(Self { series: u128::from_str_radix(series, 16).ok()?, index, stamp: stamp.parse().ok()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_survive_state_and_kafka() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..100 {
            let number = Number { series: rng.u128(..), index: rng.i64(0..), stamp: rng.i64(0..) };
            assert_eq!(Number::read(&[&number.bytes()[..], b"pack"].concat()).unwrap(), (number, &b"pack"[..]));
            assert_eq!(Number::of_offset(number.index, &number.metadata()), Some(number));
        }
    }

    #[test]
    fn version_1_is_read_and_comes_before_any_stamp() {
        let stored = [&0xab_u128.to_be_bytes()[..], &7_i64.to_be_bytes(), &[1, 0]].concat();
        let ((old, pack), committed) = (Number::read(&stored).unwrap(), Number::of_offset(8, "ab").unwrap());
        assert_eq!((old, pack), (Number { series: 0xab, index: 7, stamp: 0 }, &[1, 0][..]));
        assert_eq!(Number::read(&stored[..24]).unwrap().0, old);
        assert!(old.is_before(committed) && !old.successor().is_before(committed));
        assert!(!Number { stamp: 1, ..old }.is_before(committed));
    }
}
