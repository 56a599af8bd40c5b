//! What a checkpoint consists of, as protocol buffers.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use crate::saved_state::{SavedState, object_of};
use crate::version_1::Segment;

/// One checkpoint of a job.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Manifest {
    /// Tells one run of one service from every other.
    #[prost(string, tag = "1")]
    pub(crate) writer: String,
    /// Empty if the job starts from nothing, or has nothing left to keep.
    #[prost(message, repeated, tag = "2")]
    pub tasks: Vec<TaskState>,
    /// Its committed metrics, as Beam's `MetricResults`.
    #[prost(bytes = "bytes", tag = "3")]
    pub metrics: Bytes,
    /// Whether it had been told to drain.
    #[prost(bool, tag = "4")]
    pub draining: bool,
    /// Set once the job is over.
    #[prost(message, optional, tag = "5")]
    pub ending: Option<Ending>,
    /// Whether its sources may have been told that they need not deliver again what it holds.
    #[prost(bool, tag = "6")]
    pub has_acknowledged: bool,
}

/// How a job ended.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Ending {
    /// Beam's `JobState`.
    #[prost(int32, tag = "1")]
    pub state: i32,
    /// Why, if it failed.
    #[prost(string, tag = "2")]
    pub cause: String,
}

/// Finds a task again in another plan.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct Identity {
    /// The kind of its operator.
    #[prost(string, tag = "1")]
    pub kind: String,
    /// The name of its transform.
    #[prost(string, tag = "2")]
    pub name: String,
    /// How many tasks of that kind and name come before it.
    #[prost(uint32, tag = "3")]
    pub ordinal: u32,
}

/// One task in a checkpoint.
#[derive(Clone, PartialEq, prost::Message)]
pub struct TaskState {
    /// Which one.
    #[prost(message, required, tag = "1")]
    pub identity: Identity,
    /// The watermark at its input.
    #[prost(sint64, tag = "2")]
    pub input_watermark: i64,
    /// The watermark at its output.
    #[prost(sint64, tag = "3")]
    pub watermark: i64,
    /// Those of all workers.
    #[prost(message, repeated, tag = "4")]
    pub partitions: Vec<PartitionState>,
    /// Whether it has ever processed an element.
    #[prost(bool, tag = "5")]
    pub has_worked: bool,
    /// For a triggered side input, the keys for which the group before it has fired.
    #[prost(bytes = "bytes", tag = "6")]
    pub group_keys: Bytes,
}

/// One partition in a checkpoint.
#[derive(Clone, PartialEq, prost::Message)]
pub struct PartitionState {
    /// In version 1, its state.
    #[prost(message, repeated, tag = "1")]
    pub state_segments: Vec<Segment>,
    /// In version 1, its input.
    #[prost(message, repeated, tag = "2")]
    pub input_segments: Vec<Segment>,
    /// In a keyed task, one bit for each of its key groups. Version 1 has none: its partitions divide the key groups
    /// evenly and in order.
    #[prost(bytes = "bytes", tag = "3")]
    pub key_groups: Bytes,
    /// What its operator keeps, if anything.
    #[prost(message, optional, tag = "4")]
    pub state: Option<SavedState>,
    /// The input that it has not committed, if any.
    #[prost(message, optional, tag = "5")]
    pub input: Option<SavedState>,
}

impl PartitionState {
    /// Whether it has neither state nor input.
    pub fn is_empty(&self) -> bool {
        self.saved().next().is_none() && self.segments().next().is_none()
    }

    fn saved(&self) -> impl Iterator<Item = &SavedState> {
        self.state.iter().chain(&self.input)
    }

    fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.state_segments.iter().chain(&self.input_segments)
    }
}

impl Manifest {
    fn partitions(&self) -> impl Iterator<Item = &PartitionState> {
        self.tasks.iter().flat_map(|task| &task.partitions)
    }

    /// The names of its state files.
    pub fn files(&self) -> BTreeSet<String> {
        let files = self.partitions().flat_map(PartitionState::saved).flat_map(SavedState::files);
        files.map(|file| file.name.clone()).collect()
    }

    pub(crate) fn objects(&self) -> BTreeSet<String> {
        let parts = self.partitions().flat_map(PartitionState::segments).flat_map(|segment| segment.parts.clone());
        self.files().iter().map(|file| object_of(file)).chain(parts).collect()
    }

    /// The size of its records.
    pub fn bytes(&self) -> u64 {
        let saved = || self.partitions().flat_map(PartitionState::saved);
        let files = BTreeMap::from_iter(saved().flat_map(SavedState::files).map(|file| (&file.name, file.bytes)));
        let segments = self.partitions().flat_map(PartitionState::segments).map(|segment| segment.bytes);
        saved()
            .map(|state| state.recent.len() as u64)
            .chain(files.into_values())
            .chain(segments)
            .fold(0, u64::saturating_add)
    }
}
