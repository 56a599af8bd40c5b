//! Why a job fails.

use std::sync::Arc;

use sponge_state::DiskError;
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
    Store(StoreError),
    /// A worker has gone with a part of the job. This is the one class that a return to a checkpoint mends.
    #[error("{0}. Only a job with checkpoints survives that; see --store.")]
    Lost(String),
    /// Sponge itself.
    #[error("Sponge has a bug; please report it: {0}")]
    Bug(String),
}

impl JobError {
    /// Carries it through the store, from a stream of records that could not be read.
    pub fn interrupting(self) -> StoreError {
        StoreError::Interrupted(Arc::new(self))
    }
}

impl From<StoreError> for JobError {
    fn from(error: StoreError) -> Self {
        let StoreError::Interrupted(cause) = &error else { return Self::Store(error) };
        cause.downcast_ref::<Self>().cloned().unwrap_or_else(|| Self::External(cause.to_string()))
    }
}

impl From<DiskError> for JobError {
    fn from(error: DiskError) -> Self {
        Self::External(error.to_string())
    }
}

impl From<JoinError> for JobError {
    fn from(error: JoinError) -> Self {
        Self::Bug(error.to_string())
    }
}
