//! Sets of key groups, which are what partitions own.

use bytes::Bytes;
use sponge_coders::{KEY_GROUPS, key_group};

const BYTES: usize = KEY_GROUPS / 8;

/// A set of key groups.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyGroups([u8; BYTES]);

impl KeyGroups {
    /// Every key.
    pub const ALL: Self = Self([u8::MAX; BYTES]);

    /// Those of one of `count` partitions that divide all key groups evenly and in order.
    pub fn even_share(index: usize, count: usize) -> Self {
        (0..KEY_GROUPS).filter(|group| group * count / KEY_GROUPS == index).collect()
    }

    /// What a partition with these groups takes of the records of one with `theirs`, if anything.
    pub fn share_of(&self, theirs: &Self) -> Option<Self> {
        let pairs = || self.0.iter().zip(&theirs.0);
        let takes_any = pairs().any(|(ours, theirs)| ours & theirs != 0);
        let takes_all = pairs().all(|(ours, theirs)| ours & theirs == *theirs);
        takes_any.then(|| if takes_all { Self::ALL } else { self.clone() })
    }

    /// Whether the group of an encoded key is among them.
    #[inline]
    pub fn has(&self, key: &[u8]) -> bool {
        let group = key_group(key);
        self.0[group / 8] >> (group % 8) & 1 == 1
    }

    /// One bit for each group, the lowest first. This is a stored format.
    pub fn to_bytes(&self) -> Bytes {
        Bytes::copy_from_slice(&self.0)
    }

    /// Reads what [`Self::to_bytes`] has written.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }
}

impl FromIterator<usize> for KeyGroups {
    fn from_iter<I: IntoIterator<Item = usize>>(groups: I) -> Self {
        let mut bits = [0; BYTES];
        for group in groups {
            bits[group / 8] |= 1 << (group % 8);
        }
        Self(bits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_restored_to_the_one_partition_that_will_get_its_elements() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..500 {
            let (before, after, key) = (rng.usize(1..70), rng.usize(1..70), rng.u32(..).to_be_bytes());
            let partition_of = |count| key_group(&key) * count / KEY_GROUPS;
            let saved = KeyGroups::even_share(partition_of(before), before).to_bytes();
            let old = KeyGroups::from_bytes(&saved).unwrap();
            let takes =
                |&index: &usize| KeyGroups::even_share(index, after).share_of(&old).is_some_and(|it| it.has(&key));
            assert_eq!(Vec::from_iter((0..after).filter(takes)), [partition_of(after)]);
        }
    }
}
