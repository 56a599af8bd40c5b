//! What a checkpoint consists of, as protocol buffers.

use bytes::Bytes;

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
    /// Oldest first. A later record replaces an earlier one.
    #[prost(message, repeated, tag = "1")]
    pub state: Vec<Segment>,
    /// The input that it has not committed; at most one.
    #[prost(message, repeated, tag = "2")]
    pub queue: Vec<Segment>,
    /// In a keyed task, one bit for each of its key groups. Version 1 has none: its partitions divide the key groups
    /// evenly and in order.
    #[prost(bytes = "bytes", tag = "3")]
    pub key_groups: Bytes,
}

/// Records in the order of their keys.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Segment {
    /// The objects that hold them.
    #[prost(string, repeated, tag = "1")]
    pub(crate) parts: Vec<String>,
    /// The last of them, if those are too few for an object of their own.
    #[prost(bytes = "bytes", tag = "2")]
    pub(crate) rest: Bytes,
    #[prost(uint64, tag = "3")]
    pub(crate) bytes: u64,
}

impl Manifest {
    fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.tasks
            .iter()
            .flat_map(|task| &task.partitions)
            .flat_map(|partition| partition.state.iter().chain(&partition.queue))
    }

    pub(crate) fn objects(&self) -> impl Iterator<Item = &String> {
        self.segments().flat_map(|segment| &segment.parts)
    }

    /// The size of its records.
    pub fn bytes(&self) -> u64 {
        self.segments().map(|segment| segment.bytes).sum()
    }
}
