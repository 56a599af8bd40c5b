//! The payload of a native step, from which a worker builds the step again.

use anyhow::{Context, Result};
use bytes::Bytes;
use prost::Message;
use sponge_proto::pipeline as pb;
use sponge_rows::Layout;

use crate::stream::{Outputs, Stream};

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
    /// The transforms that have been merged into this one. Each comes before those that it reads.
    #[prost(message, repeated, tag = "9")]
    pub members: Vec<Member>,
    /// The files that the step reads, if those are a member's.
    #[prost(string, optional, tag = "10")]
    pub path: Option<String>,
}

impl Recipe {
    /// The inputs, whatever their elements.
    pub fn streams(&self) -> Result<Outputs> {
        let inputs = &self.inputs;
        let stream = |(tag, proto): (&String, &pb::PCollection)| {
            let layout = Layout::of(&proto.coder_id, &inputs.coders).with_context(|| {
                format!("input {tag:?} has no portable type. In Python, declare one with `with_output_types`")
            })?;
            let windowing = proto.windowing_strategy_id.clone();
            let strategy = inputs.windowing_strategies.get(&windowing).context("its windowing is missing")?.clone();
            let is_bounded = proto.is_bounded() != pb::is_bounded::Enum::Unbounded;
            Ok((tag.clone(), Stream { id: proto.unique_name.clone(), layout, is_bounded, windowing, strategy }))
        };
        inputs.pcollections.iter().map(stream).collect()
    }
}

/// A native transform with one output, as a pipeline has applied it.
#[derive(Clone, Message)]
pub struct Member {
    /// What its author has called it.
    #[prost(string, tag = "1")]
    pub name: String,
    /// The id of its output.
    #[prost(string, tag = "2")]
    pub output: String,
    #[prost(message, required, tag = "3")]
    pub(crate) recipe: Recipe,
}

impl Member {
    /// The name under which the catalog lists it.
    pub fn kind(&self) -> &str {
        self.recipe.identifier.rsplit(':').nth(1).unwrap_or_default()
    }

    /// Its settings, as JSON.
    pub fn config(&self) -> &str {
        &self.recipe.config
    }

    /// Its inputs, each with the [id](Stream::id) that it has in the pipeline.
    pub fn inputs(&self) -> Result<Outputs> {
        self.recipe.streams()
    }
}
