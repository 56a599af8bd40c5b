//! What a coordinator and its workers say to each other. Each call names its answer, which is in a [`Result`].

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sponge_coders::time::Millis;

use super::HostId;
use crate::JobError;
use crate::layout::{LaneId, Shape};
use crate::memory::DiskError;
use crate::outbox::Parcel;
use crate::retries::Health;
use crate::saved::Groups;
use crate::sites::Duty;
use crate::state::FiredKey;
use crate::step::{Counts, Item, Outlook};

pub(super) type Result<T> = std::result::Result<T, Fault>;
/// The number of something in a worker's stock. None is used twice in a job.
pub(super) type StockId = u64;
pub(super) type StepId = u64;

#[derive(Serialize, Deserialize)]
pub(super) enum Call {
    /// To a worker: forget everything, and start anew under this id. No answer.
    Begin(HostId, Shape),
    /// To a worker. A [`Report`].
    Step(Box<Order>),
    /// To a worker: the bundle of this step should give work back. No answer.
    Share(StepId),
    /// To a worker: save a lane, and drop it if it is leaving. A [`Dump`].
    Save { lane: LaneId, is_leaving: bool },
    /// To a worker: the next part of a dump, if there is one.
    Part(StockId),
    /// To a worker. The lane's [`Outlook`], or why the records do not fit.
    Load { lane: LaneId, records: Bytes, groups: Groups },
    /// To a worker. An empty answer.
    Finalize(StockId),
    /// To a worker: this is needed no more. No answer.
    Release(StockId),
    /// To a worker, from anyone. [`Freight`].
    Fetch(StockId, Range<usize>),
    /// To anyone: the bytes of a page of the large group with this token.
    Page(Bytes, usize),

    /// To the coordinator: one input of a step, as [`Freight`].
    Input(StepId, usize),
    /// To the coordinator: a page of a side input, for a state key. Its data and its continuation token.
    Side { step: StepId, key: Bytes, from: usize },
    /// To the coordinator: what a bundle has split off, and what it keeps. No answer.
    Spare { step: StepId, given: Vec<Item<Cargo>>, kept: Vec<Item<Cargo>> },
    /// To the coordinator: the metrics of failed and running bundles. No answer.
    Attempts(Bytes),
}

/// Whether `bytes` are a call, or an answer of any kind.
pub fn read_any(bytes: &[u8]) -> bool {
    use sponge_link::is_message;
    is_message::<Call>(bytes)
        | is_message::<Result<Report>>(bytes)
        | is_message::<Result<Dump>>(bytes)
        | is_message::<Result<Freight>>(bytes)
}

/// A [`JobError`] on its way.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Fault {
    Failed(String),
    Lost(String),
}

impl Fault {
    /// For a call from before the job went back to a checkpoint.
    pub fn stale() -> Self {
        Self::Lost("A worker no longer has what it was asked for".into())
    }
}

impl From<JobError> for Fault {
    fn from(error: JobError) -> Self {
        if let JobError::Lost(cause) = error { Self::Lost(cause) } else { Self::Failed(error.to_string()) }
    }
}

impl From<DiskError> for Fault {
    fn from(error: DiskError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<Fault> for JobError {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Failed(cause) => Self::Failed(cause),
            Fault::Lost(cause) => Self::Lost(cause),
        }
    }
}

/// A batch in Arrow IPC, and the token and number of pages of each large group that it names.
#[derive(Serialize, Deserialize)]
pub(super) struct Freight {
    pub ipc: Bytes,
    pub groups: Vec<(Bytes, usize)>,
}

/// A batch that a worker has made.
#[derive(Serialize, Deserialize)]
pub(super) enum Cargo {
    /// So small that it is not worth a round trip.
    Inline(Bytes),
    Stocked {
        id: StockId,
        len: usize,
        bytes: usize,
    },
}

/// Where a step finds an input.
#[derive(Serialize, Deserialize)]
pub(super) enum Source {
    Coordinator(Freight),
    /// If that cannot be reached, the coordinator passes it on.
    Worker {
        host: HostId,
        address: String,
        id: StockId,
        rows: Range<usize>,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub id: StepId,
    pub lane: LaneId,
    pub seat: usize,
    pub input: Vec<Item<Source>>,
    /// The watermark, the processing time and the synchronized time.
    pub clocks: [Millis; 3],
    pub watermark_after: Millis,
    pub duty: Duty,
    pub health: Health,
    pub is_cut: bool,
    pub latency: Option<f64>,
    pub is_draining: bool,
    pub side_tokens: Vec<Bytes>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Report {
    pub parcels: Vec<Parcel<Cargo>>,
    pub unread: Vec<Item<Cargo>>,
    pub deferred: Vec<(Item<Cargo>, Duration)>,
    pub finalize: Vec<StockId>,
    pub outlook: Option<Outlook>,
    pub metrics: Bytes,
    pub counts: Counts,
    pub seconds: f64,
    pub read: u64,
    pub fired_keys: Vec<FiredKey>,
    pub spilled: u64,
}

/// What a lane has saved.
#[derive(Serialize, Deserialize)]
pub(super) enum Dump {
    Inline(Vec<Bytes>),
    Stocked(StockId),
}
