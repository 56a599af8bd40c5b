//! A job between its submission and its start: planned, and then given its place in the store.

mod create;
mod rerun;
mod update;

use std::sync::Arc;
use std::time::Instant;

use sponge_plan::Plan;
use tempfile::TempDir;
use tokio::sync::OwnedSemaphorePermit;

pub use self::create::{Created, create};
pub use self::update::Update;
use crate::handover::Predecessor;
use crate::job::Job;
use crate::offload::Offload;
use crate::options::JobOptions;
use crate::profiles::Remark;
use crate::submission::Submission;

/// The jobs of this service, as one that is about to start has to know them.
pub trait Neighbours: Sync {
    /// Those that have started.
    fn jobs(&self) -> Vec<Arc<Job>>;

    /// Whether this one is on its way to that. The store may list it already.
    fn is_starting(&self, id: &str) -> bool;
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
