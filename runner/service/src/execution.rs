//! Runs one job, from starting its workers to its terminal state.

use std::sync::Arc;

use sponge_plan::Plan;
use sponge_proto::fn_api::{LogEntry, log_entry::severity::Enum as Severity};
use sponge_proto::job_api::job_message::MessageImportance as Importance;
use sponge_proto::job_api::job_state::Enum as State;
use sponge_sdk_host::{Host, HostConfig};
use tempfile::TempDir;

use crate::job::Job;
use crate::offload::Offload;
use crate::options::JobOptions;

/// When the job reaches its terminal state, its workers and its files are gone.
pub async fn execute(job: Arc<Job>, plan: Plan, options: JobOptions, offload: Option<Offload>, directory: TempDir) {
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
        Err(error) => Err(format!("Sponge cannot serve the Fn API: {error}")),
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
            let finished =
                tokio::spawn(job.cancel.clone().run_until_cancelled_owned(sponge_engine::run(plan, setting))).await;
            drop(scaling);
            host.stop().await;
            match finished {
                Ok(None) => Ok(State::Cancelled),
                Ok(Some(Ok(()))) => Ok(if job.drain.is_cancelled() { State::Drained } else { State::Done }),
                Ok(Some(Err(error))) => Err(error.to_string()),
                Err(panic) => Err(format!("Sponge has a bug; please report it: {panic}")),
            }
        }
    };
    drop(directory);
    job.journal.enter(outcome.unwrap_or_else(|cause| {
        job.journal.say(Importance::JobMessageError, cause);
        State::Failed
    }));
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
