//! What the router of a task in an elastic job has learnt.

use sponge_operator::WorkKind;
use sponge_operators::{Fading, Ratio, TaskContext};
use sponge_plan::{EnvironmentId, Route};
use tokio::time::Instant;

use super::backlog::BacklogEstimator;

pub(crate) struct Router {
    pub route: Route,
    pub environment: EnvironmentId,
    /// In seconds of a VM's slot.
    pub work: Fading<2000>,
    /// The seconds that an element takes on the VM.
    pub cost_on_vm: Ratio<3000>,
    pub cost_in_function: Ratio<3000>,
    /// About the least that a bundle has lately taken, which is what any bundle costs.
    pub overhead: f64,
    /// For a source.
    pub estimator: BacklogEstimator,
    /// When a restriction last moved.
    pub moved_at: Instant,
    /// For a task that divides each step: among how many functions.
    pub width: usize,
    /// For a bounded task: the seconds that an element takes, and the elements that its finished steps have produced.
    pub bounded_cost: Ratio<5000>,
    pub produced: f64,
    /// Whether that has had enough work for functions.
    pub is_worthwhile: bool,
}

impl Router {
    /// `None` if the bundles of `task` never go to functions.
    pub fn of(task: &TaskContext) -> Option<Self> {
        let route = task.plan.route.filter(|_| task.job.functions.is_some())?;
        let environment = task.plan.functions().first()?.environment;
        let (work, cost_on_vm, cost_in_function, estimator) = Default::default();
        let (overhead, moved_at) = (f64::INFINITY, Instant::now());
        Some(Self {
            route,
            environment,
            work,
            cost_on_vm,
            cost_in_function,
            overhead,
            estimator,
            moved_at,
            width: 0,
            bounded_cost: Ratio::default(),
            produced: 0.0,
            is_worthwhile: false,
        })
    }

    /// What the time of the next bundle counts as.
    pub fn work_kind(&self) -> WorkKind {
        match self.route {
            Route::Restrictions if self.estimator.is_waiting() => WorkKind::Waiting,
            Route::Restrictions => WorkKind::Reading,
            _ => WorkKind::Other,
        }
    }
}
