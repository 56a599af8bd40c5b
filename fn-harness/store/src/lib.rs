//! What outlives a process: checkpoints and job records, as checksummed and versioned objects in a folder or in S3.
//!
//! The state of a partition is a set of *records*. Each checkpoint adds a *segment* with those that have changed, and a
//! numbered [`Manifest`] that lists every segment still needed. A checkpoint exists once its manifest does.

mod backend;
mod changes;
mod envelope;
mod log;
mod manifest;
mod objects;
mod records;
mod segment;

pub use backend::open as open_objects;
pub use changes::{Changes, Sorted};
pub use envelope::Format;
pub use log::{Log, PartitionChanges, Snapshot, TaskChanges};
pub use manifest::{Ending, Identity, Manifest, PartitionState, Segment, TaskState};
pub use objects::Store;
pub use records::Records;

/// The records of a partition, in order.
pub type Parts = futures_util::stream::BoxStream<'static, Result<Records, StoreError>>;

/// Why the store did not do what was asked. Each is a sentence for the user.
#[derive(Debug, Clone, thiserror::Error)]
pub enum StoreError {
    /// It may work later.
    #[error("The store cannot {0}.")]
    Unavailable(String),
    /// An object is not there.
    #[error("{0} is missing.")]
    Missing(String),
    /// An object is damaged, or of an unknown version.
    #[error("{0} cannot be read: {1}.")]
    Unreadable(String, String),
    /// This writer is no longer the one that owns the job.
    #[error("Another service has taken over {0}.")]
    Fenced(String),
    /// What was to be written did not arrive.
    #[error("{0}")]
    Interrupted(std::sync::Arc<dyn std::error::Error + Send + Sync>),
}
