//! Divides rows by the key groups of their keys.

use sponge_coders::{KEY_GROUPS, key_group};

/// Sends each key group to one of some *buckets*. A bucket is a partition of this worker, or another worker.
#[derive(Debug)]
pub struct KeyRouting {
    id: usize,
    buckets: usize,
    /// Whether elements are packs, whose rows each have a key group.
    divides_packs: bool,
    bucket_of: [u16; KEY_GROUPS],
}

impl KeyRouting {
    /// `id` is the same for a routing and for those that replace it when workers come and go.
    pub fn new(id: usize, bucket_of_group: impl Fn(usize) -> usize) -> Self {
        let bucket_of = std::array::from_fn(|group| bucket_of_group(group) as u16);
        Self {
            id,
            buckets: bucket_of.iter().max().map_or(0, |last| usize::from(*last) + 1),
            divides_packs: false,
            bucket_of,
        }
    }

    /// The same for the input of native operators, if it `is_so`.
    pub fn of_packs(self, is_so: bool) -> Self {
        Self { divides_packs: is_so, ..self }
    }

    pub(crate) fn divides_packs(&self) -> bool {
        self.divides_packs
    }

    #[inline]
    pub(crate) fn bucket_of_group(&self, group: usize) -> usize {
        self.bucket_of[group].into()
    }

    /// What it was made with.
    pub fn id(&self) -> usize {
        self.id
    }

    pub(crate) fn buckets(&self) -> usize {
        self.buckets
    }

    #[inline]
    pub(crate) fn bucket(&self, key: &[u8]) -> usize {
        self.bucket_of_group(key_group(key))
    }
}
