//! The settings that a job gives to its host.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sponge_proto::fn_api::LogEntry;
use sponge_state::Space;

/// Receives what SDK workers log.
pub type LogSink = Arc<dyn Fn(LogEntry) + Send + Sync>;

/// What a host needs to know about its job.
pub struct HostConfig {
    /// Starts the ids of its workers.
    pub job_id: String,
    /// The pipeline options that workers get.
    pub options: prost_types::Struct,
    /// The number of cores to use.
    pub slots: usize,
    /// How long a worker has to connect.
    pub start_timeout: Duration,
    /// A folder for the workers' files.
    pub directory: PathBuf,
    /// The memory and the disk that native transforms share with the engine.
    pub space: Arc<Space>,
    /// Where their logs go.
    pub log: LogSink,
}
