//! Divides rows by the key groups of their keys.

use sponge_coders::{KEY_GROUPS, key_group};

/// Sends each key group to one of some *buckets*. A bucket is a partition of this worker, or another worker.
#[derive(Debug)]
pub struct KeyRouting {
    id: usize,
    buckets: usize,
    bucket_of: [u16; KEY_GROUPS],
}

impl KeyRouting {
    /// `id` is the same for a routing and for those that replace it when workers come and go.
    pub fn new(id: usize, bucket_of_group: impl Fn(usize) -> usize) -> Self {
        let bucket_of = std::array::from_fn(|group| bucket_of_group(group) as u16);
        Self { id, buckets: bucket_of.iter().max().map_or(0, |last| usize::from(*last) + 1), bucket_of }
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
        self.bucket_of[key_group(key)].into()
    }
}
