//! Recognises the steps of native transforms that have a path, in a new pipeline and in a stored one.

use prost::Message;
use prost::bytes::Bytes;
use sponge_proto::pipeline as pb;
use sponge_proto::urns::{native, transform};

const WRITE_FILES: &str = "beam:schematransform:sponge:write_files:v1";

/// The fields of a native transform's recipe that are of use here.
#[derive(Clone, Message)]
struct Recipe {
    #[prost(string, tag = "2")]
    identifier: String,
    #[prost(string, tag = "3")]
    config: String,
    #[prost(bytes = "bytes", optional, tag = "5")]
    memo: Option<Bytes>,
    #[prost(string, tag = "6")]
    step: String,
    #[prost(string, optional, tag = "10")]
    path: Option<String>,
}

/// A step of a native reader of files, or of `WriteFiles`.
#[derive(Debug)]
pub struct FileStep {
    /// Its name within its transform.
    pub name: String,
    /// The pattern that is read, or the prefix that is written.
    pub path: String,
    /// For `WriteFiles`, the format.
    pub format: Option<String>,
    /// For `WriteFiles`, whether `path` is the folder of a partitioned table.
    pub is_partitioned: bool,
    /// For `WriteFiles`, what tells this expansion from any other. One that was stored with a single phase has none.
    pub sink_id: Option<Bytes>,
}

impl FileStep {
    /// The step that a transform is, if it is one.
    pub fn of(spec: &pb::FunctionSpec) -> Option<Self> {
        if spec.urn != transform::PARDO {
            return None;
        }
        let function =
            pb::ParDoPayload::decode(spec.payload.clone()).ok()?.do_fn.filter(|it| it.urn == native::STEP)?;
        let recipe = Recipe::decode(function.payload).ok()?;
        let config: serde_json::Value = serde_json::from_str(&recipe.config).ok()?;
        let writes = recipe.identifier == WRITE_FILES;
        Some(Self {
            name: recipe.step,
            path: recipe.path.or_else(|| config["path"].as_str().map(Into::into))?,
            format: config["format"].as_str().filter(|_| writes).map(Into::into),
            sink_id: recipe.memo.filter(|_| writes),
            is_partitioned: config["partition_by"].as_array().is_some_and(|columns| !columns.is_empty()),
        })
    }

    /// Whether it is the step `name` of a `WriteFiles`.
    pub fn is_of_sink(&self, name: &str) -> bool {
        self.format.is_some() && self.name == name
    }
}
