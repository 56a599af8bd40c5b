//! The times at which partitions are activated by the clock.

use std::collections::BTreeSet;

use tokio::time::Instant;

use super::layout::PartitionId;

/// At most one for each partition.
#[derive(Default)]
pub(crate) struct Alarms {
    by_time: BTreeSet<(Instant, PartitionId)>,
    by_partition: foldhash::HashMap<PartitionId, Instant>,
}

impl Alarms {
    /// Replaces or clears the alarm of `partition`.
    pub fn set(&mut self, partition: PartitionId, at: Option<Instant>) {
        if let Some(before) = self.by_partition.remove(&partition) {
            self.by_time.remove(&(before, partition));
        }
        if let Some(at) = at {
            self.by_partition.insert(partition, at);
            self.by_time.insert((at, partition));
        }
    }

    pub fn next(&self) -> Option<Instant> {
        self.by_time.first().map(|(at, _)| *at)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<PartitionId> {
        let &(_, partition) = self.by_time.first().filter(|(at, _)| *at <= now)?;
        self.set(partition, None);
        Some(partition)
    }
}
