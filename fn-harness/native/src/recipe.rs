//! The payload of a native step, from which a worker builds the step again.

use bytes::Bytes;
use prost::Message;
use sponge_proto::pipeline as pb;

pub(crate) const RECIPE_VERSION: u32 = 1;

/// All that an expansion depends on. Job records hold it.
#[derive(Clone, Message)]
pub(crate) struct Recipe {
    #[prost(uint32, tag = "1")]
    pub version: u32,
    #[prost(string, tag = "2")]
    pub identifier: String,
    /// As JSON.
    #[prost(string, tag = "3")]
    pub config: String,
    /// Collections by their tag, with their coders and windowing.
    #[prost(message, required, tag = "4")]
    pub inputs: pb::Components,
    /// What the expansion has read from outside.
    #[prost(bytes = "bytes", optional, tag = "5")]
    pub memo: Option<Bytes>,
    #[prost(string, tag = "6")]
    pub step: String,
    #[prost(bool, tag = "7")]
    pub is_deterministic: bool,
    /// What `now()` gives in a bounded transform that calls it, in microseconds.
    #[prost(int64, optional, tag = "8")]
    pub fixed_time: Option<i64>,
}
