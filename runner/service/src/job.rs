//! A job that runs, and the record of it afterwards.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use prost::Message;
use sponge_coordinator::Metrics;
use sponge_plan::Plan;
use sponge_proto::fn_api::LogEntry;
use sponge_proto::fn_api::log_entry::severity::Enum as Severity;
use sponge_proto::job_api::job_message::MessageImportance as Importance;
use sponge_proto::job_api::job_state::Enum as State;
use sponge_sdk_host::Secrets;
use sponge_store::StoreError;
use tokio_util::sync::CancellationToken;

use crate::durable::{JobEnd, StateHandle};
use crate::history::History;
use crate::journal::{Journal, is_terminal};
use crate::limits::Limits;
use crate::outline::{Node, outline};
use crate::submission::Submission;
use crate::text::printable;

pub struct Job {
    pub id: String,
    pub submission: Submission,
    /// The size of its pipeline.
    pub bytes: usize,
    /// Empty for one that had ended before the service started.
    pub outline: Vec<Node>,
    pub journal: Journal,
    pub history: History,
    pub metrics: Arc<Metrics>,
    pub cancel: CancellationToken,
    pub drain: CancellationToken,
    /// Stops it, because another job has taken over its state.
    pub updated: CancellationToken,
    /// `None` if it makes no checkpoints.
    pub state_handle: Option<StateHandle>,
    /// Whether a service has resumed it by itself, after a restart.
    pub is_revived: bool,
    /// Whether it is cancelled only because something around it stops, and so may well be run again.
    is_interrupted: AtomicBool,
    /// Whether this service has given it up, though the store has it as running.
    is_stranded: AtomicBool,
}

impl Job {
    pub fn new(id: String, submission: Submission, metrics: Metrics, limits: &Limits) -> Self {
        Self {
            id,
            bytes: submission.pipeline.encoded_len(),
            outline: Vec::new(),
            journal: Journal::new(Secrets::among(&submission.options), limits.max_log_rate),
            submission,
            history: History::default(),
            metrics: metrics.into(),
            cancel: CancellationToken::new(),
            drain: CancellationToken::new(),
            updated: CancellationToken::new(),
            state_handle: None,
            is_revived: false,
            is_interrupted: AtomicBool::new(false),
            is_stranded: AtomicBool::new(false),
        }
    }

    /// One that is to run `plan`.
    pub fn running(self, plan: &Plan, state_handle: Option<StateHandle>, is_revived: bool) -> Self {
        Self { outline: outline(plan), state_handle, is_revived, ..self }
    }

    pub fn ask_to_cancel(&self) {
        self.journal.enter(State::Cancelling);
        self.cancel.cancel();
    }

    /// Cancels it, but keeps a checkpoint that a rerun needs.
    pub fn interrupt(&self) {
        self.is_interrupted.store(true, Ordering::Relaxed);
        self.ask_to_cancel();
    }

    pub fn is_interrupted(&self) -> bool {
        self.is_interrupted.load(Ordering::Relaxed)
    }

    pub fn ask_to_drain(&self) {
        self.journal.enter(State::Draining);
        self.drain.cancel();
    }

    /// Tells its clients, and the service's log.
    pub fn warn(&self, text: String) {
        tracing::warn!(job = self.id, text = printable(&self.journal.secrets.hide(text.clone())), "job warning");
        self.journal.say(Importance::JobMessageWarning, text);
    }

    /// Relays what an SDK has logged.
    ///
    /// Clients report the last error message as the cause of a failure, so no log entry is more than a warning.
    pub fn log(&self, entry: LogEntry) {
        let importance = match entry.severity() {
            Severity::Trace | Severity::Debug => Importance::JobMessageDebug,
            Severity::Unspecified | Severity::Info | Severity::Notice => Importance::JobMessageBasic,
            Severity::Warn | Severity::Error | Severity::Critical => Importance::JobMessageWarning,
        };
        self.journal.relay(
            importance,
            if entry.trace.is_empty() { entry.message } else { format!("{}\n{}", entry.message, entry.trace) },
        );
    }

    /// Has its checkpoints wait for a store that is away, and warns of that.
    pub async fn ride_out_outages(self: &Arc<Self>) {
        let Some(state_handle) = &self.state_handle else { return };
        let job = Arc::downgrade(self);
        let warn = move |text| {
            if let Some(job) = job.upgrade() {
                job.warn(text);
            }
        };
        state_handle.ride_out_outages(warn).await;
    }

    /// Records its end in the store, if it is in one. Returns whether a rerun will go on from its checkpoint.
    pub async fn store_end(&self, state: State, cause: &str) -> Option<Result<bool, StoreError>> {
        let state_handle = self.state_handle.as_ref()?;
        let end = JobEnd {
            id: &self.id,
            state,
            cause: self.journal.secrets.hide(cause.into()),
            metrics: &self.metrics,
            is_interrupted: self.is_interrupted(),
        };
        Some(state_handle.end(end, |text| self.warn(text)).await)
    }

    /// Tells its clients. `cause` is for a job that has failed.
    pub fn end(&self, state: State, cause: String) {
        self.journal.own_up();
        if state == State::Failed {
            self.journal.say(Importance::JobMessageError, cause);
        }
        self.journal.enter(state);
    }

    /// When it ended or, if that was before, when this service learned of it.
    pub fn ended(&self) -> Option<SystemTime> {
        let event = self.journal.state();
        event.timestamp.filter(|_| is_terminal(event.state()))?.try_into().ok()
    }

    /// Fails it here, and leaves the store as it is.
    pub fn strand(&self, cause: &str) {
        self.is_stranded.store(true, Ordering::Relaxed);
        let rest = "This service has stopped the job, and has left its files in the store as they are.";
        self.end(State::Failed, format!("{cause} {rest}"));
    }

    pub fn has_ended(&self) -> bool {
        is_terminal(self.journal.state().state())
    }

    pub fn may_be_forgotten(&self) -> bool {
        self.has_ended() && !self.is_stranded.load(Ordering::Relaxed)
    }
}
