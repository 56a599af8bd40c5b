//! The planner: a Beam pipeline becomes a [`Dag`], passes reshape that, and the result is lowered to a plan.

mod coders;
mod error;
mod explain;
mod graph;
mod integrity;
mod lower;
mod passes;
pub mod profile;
mod translate;
mod urn;

use sponge_plan::Plan;
use sponge_proto::pipeline::Pipeline;

pub use error::PlanError;
pub use graph::Dag;
pub use translate::MOST_NESTING;

/// The name of the step that precedes every pass.
const TRANSLATE: &str = "translate";

/// The steps after which [`dag_after`] can stop, in order.
pub fn step_names() -> Vec<&'static str> {
    [TRANSLATE].into_iter().chain(passes::ALL.iter().map(|pass| pass.name)).collect()
}

/// Translates `pipeline`, and runs the passes up to and including `last`, or else all of them.
pub fn dag_after(pipeline: &Pipeline, last: Option<&str>) -> Result<Dag, PlanError> {
    let mut dag = translate::translate(pipeline)?;
    integrity::check(&dag).map_err(PlanError::Malformed)?;
    let mut done = TRANSLATE;
    for pass in passes::ALL {
        if last == Some(done) {
            break;
        }
        (pass.run)(&mut dag);
        integrity::check(&dag).map_err(|fault| PlanError::Internal(format!("after {}: {fault}", pass.name)))?;
        done = pass.name;
    }
    Ok(dag)
}

/// Plans `pipeline` for execution. Only with `offload` do its tasks get routes.
pub fn plan(pipeline: &Pipeline, offload: bool) -> Result<Plan, PlanError> {
    lower::lower(dag_after(pipeline, (!offload).then_some(passes::LAST_WITHOUT_OFFLOAD))?)
}
