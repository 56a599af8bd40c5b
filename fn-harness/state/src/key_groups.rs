//! Sets of key groups, which are what partitions own.

use bytes::Bytes;
use sponge_coders::{KEY_GROUPS, key_group};

const BYTES: usize = KEY_GROUPS / 8;

/// The key group that a record belongs to, and moves with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Owner(pub(crate) u16);

impl Owner {
    /// For a record that goes to every heir of its partition.
    pub const SHARED: Self = Self(0x7fff);

    /// The group of an encoded key.
    pub fn of(key: &[u8]) -> Self {
        Self(key_group(key) as u16)
    }

    /// The key group with this number, which is less than [`KEY_GROUPS`].
    pub fn of_group(group: u16) -> Self {
        debug_assert!(usize::from(group) < KEY_GROUPS);
        Self(group)
    }
}

/// A set of key groups.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyGroups([u8; BYTES]);

impl KeyGroups {
    /// Every key.
    pub const ALL: Self = Self([u8::MAX; BYTES]);

    pub(crate) const NONE: Self = Self([0; BYTES]);

    /// Those of one of `count` partitions that divide all key groups evenly and in order.
    pub fn even_share(index: usize, count: usize) -> Self {
        (0..KEY_GROUPS).filter(|group| group * count / KEY_GROUPS == index).collect()
    }

    /// Those that both have.
    pub fn shared_with(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] & other.0[index]))
    }

    pub(crate) fn joined_with(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] | other.0[index]))
    }

    /// Whether both have one.
    pub fn meets(&self, other: &Self) -> bool {
        self.shared_with(other) != Self::NONE
    }

    pub(crate) fn count(&self) -> usize {
        self.0.iter().map(|bits| bits.count_ones() as usize).sum()
    }

    /// Whether a partition with these has the records of `owner`.
    #[inline]
    pub fn owns(&self, Owner(group): Owner) -> bool {
        self.0.get(usize::from(group / 8)).is_none_or(|bits| bits >> (group % 8) & 1 == 1)
    }

    /// Whether the group of an encoded key is among them.
    #[inline]
    pub fn has(&self, key: &[u8]) -> bool {
        self.owns(Owner::of(key))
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
            let takes = |&index: &usize| KeyGroups::even_share(index, after).shared_with(&old).has(&key);
            assert_eq!(Vec::from_iter((0..after).filter(takes)), [partition_of(after)]);
        }
    }
}
