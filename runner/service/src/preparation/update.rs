//! The moment at which a job takes over from the one that it updates.

use sponge_store::Manifest;
use tokio_util::sync::DropGuard;
use tonic::Status;

use crate::durable::StateHandle;
use crate::durable::record::Record;
use crate::execution::{Execution, Standby};
use crate::handover::{Predecessor, status};
use crate::planning::shorten;

/// An update whose old job still runs.
pub struct Update {
    pub(super) predecessor: Predecessor,
    /// That of the new job, which the store does not have yet.
    pub(super) record: Record,
}

impl Update {
    /// Readies the `new` job while the old one runs, and then gives it that one's state. If it fails, the old job runs on.
    pub async fn complete(
        self,
        mut execution: Execution,
        new: &StateHandle,
        called_off: impl Future<Output = Status>,
    ) -> Result<Standby, Status> {
        if let Some(durability) = &mut execution.durability {
            let old = self.predecessor.running.as_ref().and_then(|old| old.state_handle.as_ref());
            durability.predecessor = old.map(StateHandle::placement);
        }
        let job = execution.job.clone();
        let unable = |cause: String| {
            let cause = job.journal.secrets.hide(cause);
            Status::failed_precondition(shorten(format!("The new job cannot start, so the old one runs on. {cause}")))
        };
        let mut standby = execution.stand_by().await.map_err(|error| unable(error.to_string()))?;
        let pausing = async {
            standby.ready().await.map_err(unable)?;
            self.predecessor.checkpoint().await
        };
        let paused = tokio::select! {
            biased;
            refusal = called_off => Err(refusal),
            Some(refusal) = self.end_of_old_job() => Err(refusal),
            paused = pausing => paused,
        };
        let taken = match paused {
            Ok((manifest, paused)) => self.take_state(new, manifest, paused).await,
            Err(refusal) => Err(refusal),
        };
        if let Err(refusal) = taken {
            standby.dismiss().await;
            return Err(refusal);
        }
        Ok(standby)
    }

    async fn end_of_old_job(&self) -> Option<Status> {
        let old = self.predecessor.running.as_ref()?;
        tokio::select! {
            () = old.cancel.cancelled() => {}
            () = old.updated.cancelled() => {}
        }
        Some(Status::failed_precondition(format!("{} has ended.", old.id)))
    }

    /// The old job is told to stop only once nothing can fail.
    async fn take_state(self, new: &StateHandle, manifest: Manifest, paused: Option<DropGuard>) -> Result<(), Status> {
        new.log.lock().await.take_over(manifest, &self.predecessor.folder).await.map_err(status)?;
        self.record.write(&new.folder).await.map_err(status)?;
        if let Some((old, paused)) = self.predecessor.running.zip(paused) {
            old.updated.cancel();
            // It stands still until it is gone.
            paused.disarm();
        }
        Ok(())
    }
}
