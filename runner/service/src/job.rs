//! A job before it runs, and the record of it afterwards.

use std::sync::Arc;
use std::time::Instant;

use prost_types::Struct;
use sponge_engine::Metrics;
use sponge_plan::Plan;
use sponge_proto::pipeline::Pipeline;
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use crate::journal::Journal;
use crate::offload::Offload;
use crate::options::JobOptions;

/// What a client submitted.
pub struct Submission {
    pub name: String,
    pub pipeline: Pipeline,
    pub options: Struct,
}

/// A planned job that waits for its artifacts and for `Run`.
pub struct Preparation {
    pub submission: Submission,
    pub options: JobOptions,
    pub plan: Plan,
    /// `None` if the service has no cloud, or the job wants no functions.
    pub offload: Option<Offload>,
    pub directory: TempDir,
    /// Until then, the plan's dependencies are files of the client, which workers must not be served.
    pub staged: bool,
    pub since: Instant,
}

pub struct Job {
    pub id: String,
    pub submission: Submission,
    pub journal: Journal,
    pub metrics: Arc<Metrics>,
    pub cancel: CancellationToken,
    pub drain: CancellationToken,
}
