//! A job before it runs, and the record of it afterwards.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Instant, SystemTime};

use prost::Message;
use prost_types::Struct;
use sponge_engine::Metrics;
use sponge_plan::Plan;
use sponge_proto::job_api::job_message::MessageImportance as Importance;
use sponge_proto::job_api::job_state::Enum as State;
use sponge_proto::pipeline::Pipeline;
use sponge_sdk_host::Secrets;
use tempfile::TempDir;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use crate::durable::{Keeper, Predecessor};
use crate::journal::{Journal, is_terminal};
use crate::limits::Limits;
use crate::offload::Offload;
use crate::options::JobOptions;
use crate::profiles::Remark;
use crate::text::printable;
use crate::views::{History, Node, outline};

/// What a client submitted.
pub struct Submission {
    pub name: String,
    pub pipeline: Pipeline,
    pub options: Struct,
    pub at: SystemTime,
}

/// A planned job that waits for its artifacts and for `Run`.
pub struct Preparation {
    pub submission: Submission,
    pub options: JobOptions,
    pub plan: Plan,
    /// What its profile has done to that.
    pub remarks: Vec<Remark>,
    /// `None` if it was planned without routers.
    pub offload: Option<Offload>,
    pub predecessor: Option<Predecessor>,
    pub directory: TempDir,
    /// Until then, the plan's dependencies are files of the client, which workers must not be served.
    pub staged: bool,
    pub since: Instant,
    /// Counts it as waiting, wherever it is. `None` for a job that resumes.
    pub _place: Option<OwnedSemaphorePermit>,
}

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
    pub keeper: Option<Keeper>,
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
            keeper: None,
            is_revived: false,
            is_interrupted: AtomicBool::new(false),
            is_stranded: AtomicBool::new(false),
        }
    }

    /// One that is to run `plan`.
    pub fn running(self, plan: &Plan, keeper: Option<Keeper>, is_revived: bool) -> Self {
        Self { outline: outline(plan), keeper, is_revived, ..self }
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
