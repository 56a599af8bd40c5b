//! Gives up what a job has done since its latest checkpoint, because a worker has gone with a part of that.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::{News, Stance};
use crate::JobError;
use crate::schedule::Scheduler;

/// A job that loses this many workers without reaching a checkpoint is taken to be what kills them.
const MOST_LOSSES: usize = 10;
/// How long the bundles that a checkpoint covers have to be finalized.
const FINALIZE_PATIENCE: Duration = Duration::from_secs(1);

impl Scheduler {
    /// Leaves `durable` ready for the next scheduler of the job.
    pub(in crate::schedule) async fn abandon(&mut self, cause: &str) -> Result<(), JobError> {
        self.steps.shutdown().await;
        self.moving.shutdown().await;
        let Some(durable) = &mut self.durable else { return Ok(()) };
        durable.saving.shutdown().await;
        // A write that was dropped might still land, and the log would take that for another service's.
        if let Some(written) = durable.writing.join_next().await {
            match self.on_durable(News::Written(written?)) {
                Ok(()) | Err(JobError::Lost(_)) => {}
                Err(error) => return Err(error),
            }
        }
        _ = timeout(FINALIZE_PATIENCE, self.finalizing.finish()).await;

        let (Some(durable), job) = (&mut self.durable, &self.shared.job) else { return Ok(()) };
        durable.losses += 1;
        if durable.losses >= MOST_LOSSES {
            let count = durable.losses;
            return Err(JobError::Failed(format!(
                "{cause}. That has happened {count} times since the last checkpoint."
            )));
        }
        (job.warn)(format!("{cause}. The job goes back to its latest checkpoint."));
        job.metrics.count("rollbacks", 1);
        (durable.cut, durable.unfinalized, durable.was_draining, durable.frontier) = Default::default();
        (durable.cut_at, durable.has_rewound) = (Instant::now(), true);
        durable.stance = match std::mem::replace(&mut durable.stance, Stance::Running) {
            Stance::Stopping(reply) => Stance::Settling(Instant::now(), reply),
            other => other,
        };
        Ok(())
    }
}
