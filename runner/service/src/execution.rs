//! Runs one job, from starting its workers to its terminal state.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use sponge_engine::{Durability, JobError};
use sponge_plan::Plan;
use sponge_proto::fn_api::{LogEntry, log_entry::severity::Enum as Severity};
use sponge_proto::job_api::job_message::MessageImportance as Importance;
use sponge_proto::job_api::job_state::Enum as State;
use sponge_sdk_host::{Host, HostConfig};
use sponge_store::StoreError;
use tempfile::TempDir;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::job::Job;
use crate::offload::Offload;
use crate::options::JobOptions;

/// When the job reaches its terminal state, its workers and its files are gone, and the store knows.
///
/// Once the service is `closing`, a job with checkpoints makes a last one and stops without ending.
pub async fn execute(
    job: Arc<Job>,
    plan: Plan,
    options: JobOptions,
    offload: Option<Offload>,
    durability: Option<Durability>,
    directory: TempDir,
    closing: CancellationToken,
) {
    if let Some(keeper) = &job.keeper {
        keeper.ride_out_outages(&job).await;
    }
    let (functions, scaling) = offload.and_then(|offload| offload.start(&job, &plan, &options)).unzip();
    let (logs, warnings) = (job.clone(), job.clone());
    let config = HostConfig {
        job_id: job.id.clone(),
        options: options.for_workers,
        slots: options.settings.slots,
        start_timeout: options.start_timeout,
        directory: directory.path().into(),
        log: Box::new(move |entry| log(&logs, entry)),
    };
    let outcome = match Host::start(&plan, config).await {
        Err(error) => Err(JobError::Failed(format!("Sponge cannot serve the Fn API: {error}"))),
        Ok(host) => {
            job.journal.enter(State::Running);
            let setting = sponge_engine::Job {
                settings: options.settings,
                executors: host.executors(),
                functions,
                metrics: job.metrics.clone(),
                warn: Box::new(move |warning| warnings.journal.say(Importance::JobMessageWarning, warning)),
                drain: job.drain.clone(),
            };
            // In a task of its own, so that a panic fails this job alone.
            let outcome = supervise(&job, tokio::spawn(sponge_engine::run(plan, setting, durability)), closing).await;
            drop(scaling);
            host.stop().await;
            outcome
        }
    };
    drop(directory);
    match outcome {
        Ok(None) => {}
        Ok(Some(state)) => end(&job, state, String::new()).await,
        Err(JobError::Store(error)) => job.strand(&error.to_string()),
        Err(error) => end(&job, State::Failed, error.to_string()).await,
    }
}

/// Returns the state in which the job ends, if it does, once its engine is gone.
async fn supervise(
    job: &Job,
    mut engine: JoinHandle<Result<(), JobError>>,
    closing: CancellationToken,
) -> Result<Option<State>, JobError> {
    let suspended = async {
        closing.cancelled().await;
        let Some(keeper) = &job.keeper else { return Some(State::Cancelled) };
        keeper.suspend().await.map(DropGuard::disarm);
        None
    };
    let state = tokio::select! {
        biased;
        () = job.updated.cancelled() => Some(State::Updated),
        () = job.cancel.cancelled() => Some(State::Cancelled),
        finished = &mut engine => {
            return finished?.map(|()| Some(if job.drain.is_cancelled() { State::Drained } else { State::Done }));
        }
        state = suspended => state,
    };
    engine.abort();
    drop(engine.await);
    Ok(state)
}

async fn end(job: &Job, state: State, cause: String) {
    match OptionFuture::from(job.keeper.as_ref().map(|keeper| keeper.end(job, state, &cause))).await {
        Some(Err(error @ StoreError::Fenced(_))) => return job.strand(&error.to_string()),
        Some(Err(error)) => {
            let text = format!("The store does not know that the job has ended, so a restart would resume it. {error}");
            job.journal.say(Importance::JobMessageWarning, text);
        }
        _ => {}
    }
    job.end(state, cause);
}

/// Clients report the last error message as the cause of a failure, so no log entry is more than a warning.
pub fn log(job: &Job, entry: LogEntry) {
    let importance = match entry.severity() {
        Severity::Trace | Severity::Debug => Importance::JobMessageDebug,
        Severity::Unspecified | Severity::Info | Severity::Notice => Importance::JobMessageBasic,
        Severity::Warn | Severity::Error | Severity::Critical => Importance::JobMessageWarning,
    };
    job.journal.say(
        importance,
        if entry.trace.is_empty() { entry.message } else { format!("{}\n{}", entry.message, entry.trace) },
    );
}
