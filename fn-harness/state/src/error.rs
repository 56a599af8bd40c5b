//! Why state cannot be kept or read.

use sponge_coders::DecodeError;
use sponge_store::StoreError;

/// Each is a sentence for the user.
#[derive(Debug, Clone, thiserror::Error)]
pub enum StateError {
    /// A native operator cannot read or write its rows. The text names its transform.
    #[error("{0}")]
    Rows(String),
    /// A job's disk is full, or broken.
    #[error("The job's data cannot be kept in {folder}: {cause}. Make room there, or choose another --data-dir.")]
    #[allow(missing_docs)]
    Disk { folder: String, cause: String },
    /// A file in a job's folder is not as it was written.
    #[error("A file of the job's state in {folder} is damaged: {cause}.")]
    #[allow(missing_docs)]
    Damaged { folder: String, cause: &'static str },
    /// A file of a checkpoint is missing or damaged.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A record is not what its operator writes.
    #[error("The job's state does not fit its pipeline: {0}.")]
    Misfit(#[from] DecodeError),
}
