//! Why a job fails.

use sponge_state::StateError;
use sponge_store::StoreError;
use tokio::task::JoinError;

/// Why a job failed, for its user. The variant says whose fault that is.
#[derive(Debug, Clone, thiserror::Error)]
pub enum JobError {
    /// Its code, its data or its SDK, after all the retries that it has asked for.
    #[error("{0}")]
    User(String),
    /// The machine, such as a full disk.
    #[error("{0}")]
    External(String),
    /// Its checkpoints cannot be used. They are as they were.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A worker has gone with a part of the job. This is the one class that a return to a checkpoint mends.
    #[error("{0}. Only a job with checkpoints survives that; see --store.")]
    Lost(String),
    /// Sponge itself.
    #[error("Sponge has a bug; please report it: {0}")]
    Bug(String),
}

impl From<StateError> for JobError {
    fn from(error: StateError) -> Self {
        match error {
            StateError::Store(error) => Self::Store(error),
            StateError::Rows(cause) => Self::User(cause),
            other => Self::External(other.to_string()),
        }
    }
}

impl From<JoinError> for JobError {
    fn from(error: JoinError) -> Self {
        Self::Bug(error.to_string())
    }
}
