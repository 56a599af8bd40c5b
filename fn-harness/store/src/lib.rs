//! What outlives a process: checkpoints and job records, as checksummed and versioned objects in a folder or in S3.
//!
//! The state of a partition is a list of immutable files, which its worker puts here. A numbered [`Manifest`] lists those
//! of all partitions, and a checkpoint exists once its manifest does.

mod backend;
mod envelope;
mod log;
mod manifest;
mod objects;
mod saved_state;
mod version_1;

pub use backend::open_bucket;
pub use envelope::Format;
pub use log::Log;
pub use manifest::{Ending, Identity, Manifest, PartitionState, TaskState};
pub use objects::Store;
pub use saved_state::{FileStore, SavedFile, SavedRange, SavedRun, SavedState};
pub use version_1::{Segment, SegmentReader};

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
    /// Another machine or thread has met the fault, and this is what it says.
    #[error("{0}")]
    Relayed(String),
}
