//! Commits the offsets of a consumer group, and never takes one back.
//!
//! A job that resumes from an older checkpoint reads records again. So the offsets that are due are gathered, and each
//! is compared with what the group has before it is sent.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::Result;
use parking_lot::Mutex;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use super::client::{Cluster, Connection, PATIENCE, Reader, offset_in, within};

/// By topic and partition.
type Offsets = BTreeMap<(String, i32), i64>;

#[derive(Default)]
struct Committer {
    reader: Option<Reader>,
    failed_at: Option<Instant>,
}

pub(super) struct Group {
    cluster: Cluster,
    /// Checkpoints cover them, and the group may lack them.
    due: Mutex<Offsets>,
    committer: Mutex<Committer>,
    wants_retry: AtomicBool,
}

impl Group {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, due: Mutex::default(), committer: Mutex::default(), wants_retry: AtomicBool::new(false) }
    }

    /// True once after a commit has failed. Any later commit sends those offsets too.
    pub fn wants_retry(&self) -> bool {
        self.wants_retry.swap(false, Ordering::Relaxed)
    }

    pub fn commit(&self, topic: String, partition: i32, next: i64) -> Result<()> {
        let asked = Instant::now();
        self.add([((topic, partition), next)].into());
        let mut committer = self.committer.lock();
        // That failure has been reported, and the retry covers this offset.
        if committer.failed_at.is_some_and(|at| at > asked) {
            return Ok(());
        }
        let due = std::mem::take(&mut *self.due.lock());
        if due.is_empty() {
            return Ok(());
        }
        match self.send(committer.reader.take(), due.clone()) {
            Ok(reader) => {
                committer.reader = Some(reader);
                Ok(())
            }
            Err(error) => {
                self.add(due);
                committer.failed_at = Some(Instant::now());
                self.wants_retry.store(true, Ordering::Relaxed);
                Err(error.context("the offsets of its group will be committed later"))
            }
        }
    }

    fn add(&self, offsets: Offsets) {
        let mut due = self.due.lock();
        for (partition, next) in offsets {
            due.entry(partition).and_modify(|known| *known = next.max(*known)).or_insert(next);
        }
    }

    fn send(&self, reader: Option<Reader>, due: Offsets) -> Result<Reader> {
        // With these timeouts, a commit that is given up here has expired, and cannot overtake a later one.
        let settings =
            [("isolation.level", "read_uncommitted"), ("session.timeout.ms", "10000"), ("socket.timeout.ms", "10000")];
        let reader = reader.map_or_else(|| self.cluster.reader(&settings), Ok)?;
        within(2 * PATIENCE, move || {
            commit_forward(&reader, &due).map_err(|error| reader.explain(error))?;
            Ok(reader)
        })
    }
}

fn commit_forward(reader: &Reader, due: &Offsets) -> Result<()> {
    reader.serve_events();
    let (mut asked, mut forward) = (TopicPartitionList::new(), TopicPartitionList::new());
    for (topic, partition) in due.keys() {
        asked.add_partition(topic, *partition);
    }
    let committed = reader.committed_offsets(asked, PATIENCE)?;
    for ((topic, partition), &next) in due {
        let is_forward = match offset_in(&committed, topic, *partition)? {
            // An offset past the end is of an earlier topic with that name.
            Some(committed) if committed > next => committed > reader.fetch_watermarks(topic, *partition, PATIENCE)?.1,
            committed => committed != Some(next),
        };
        if is_forward {
            forward.add_partition_offset(topic, *partition, Offset::Offset(next))?;
        }
    }
    if forward.count() > 0 {
        reader.commit(&forward, CommitMode::Sync)?;
    }
    Ok(())
}
