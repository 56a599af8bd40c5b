//! What the steps of a job, and of a task, have in common.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use sponge_coders::ElementCodec;
use sponge_coders::time::Millis;
use sponge_plan::{Operator, Stage, TaskId};

use crate::memory::Space;
use crate::operators::dropped;
use crate::operators::polling::Polling;
use crate::outbox::Outbox;
use crate::sites::{Site, Trouble};
use crate::state::{Pages, SideInput};
use crate::{Job, JobError};

/// How long a bundle of a stream may stand still, unless its job says otherwise.
const USUAL_BUNDLE_TIMEOUT: Duration = Duration::from_secs(600);

pub(crate) struct JobContext {
    pub job: Arc<Job>,
    /// The executors on the VM, by environment.
    pub sites: Vec<Vec<Arc<Site>>>,
    /// For an elastic job, how often a lane that keeps up starts a bundle.
    pub beat: Option<Duration>,
    pub pages: Arc<Pages>,
    pub views: HashMap<TaskId, Arc<SideInput>>,
    /// One stage's share of the latency target.
    pub stage_budget: Duration,
    /// Whether a `TestStream` drives the job. Its processing time then stands still between events, and a task
    /// starts only when those before it are idle, so that results do not depend on bundles or slots.
    pub lockstep: bool,
    /// Whether it is a stream that no `TestStream` drives.
    pub is_live: bool,
}

pub(crate) struct TaskContext {
    pub shared: Arc<JobContext>,
    pub id: TaskId,
    pub name: String,
    pub operator: Operator,
    pub bounded: bool,
    pub stable_input: bool,
    pub input: ElementCodec,
    pub elements: dropped::Elements,
    pub drop_warnings: dropped::Warnings,
    pub outputs: Vec<OutputContext>,
    pub trouble: Mutex<Trouble>,
    pub polling: Polling,
    /// For a group, the triggered views that are told for which keys it fires.
    pub key_readers: Vec<TaskId>,
}

pub(crate) struct OutputContext {
    pub codec: ElementCodec,
    /// Into how many parts by key its readers want it, each number once.
    pub partitionings: Vec<usize>,
}

impl TaskContext {
    pub fn stage(&self) -> Option<&Arc<Stage>> {
        if let Operator::Stage(stage) = &self.operator { Some(stage) } else { None }
    }

    pub fn space(&self) -> &Arc<Space> {
        &self.shared.job.space
    }

    pub fn outbox(&self) -> Outbox {
        Outbox::new(&self.outputs, self.space())
    }

    /// Whether its bundles may run before the watermark allows.
    pub fn may_speculate(&self) -> bool {
        let is_wanted = self.shared.job.settings.determinism.as_ref().is_some_and(|mode| mode.speculates);
        is_wanted && !self.bounded && !self.shared.lockstep && !self.stable_input
    }

    /// How long a bundle may make no progress before it is given up.
    pub fn hang_limit(&self) -> Option<Duration> {
        let usual = (!self.bounded).then_some(USUAL_BUNDLE_TIMEOUT);
        let limit = self.shared.job.settings.bundle_timeout.or(usual).filter(|limit| !limit.is_zero())?;
        Some(self.trouble.lock().hang_limit(limit))
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> JobError {
        JobError::Failed(format!("{:?} failed: {cause}", self.name))
    }
}

pub(crate) fn wall_clock() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as Millis)
}
