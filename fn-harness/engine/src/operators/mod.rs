//! What the steps of each kind of task do.

pub(crate) mod dropped;
mod emit;
mod gate;
mod late;
pub(crate) mod polling;
mod sealed;
mod stateful;
pub(crate) mod stateless;
mod triggered;
mod view;

use std::sync::Arc;

use sponge_plan::{self as plan, StageKind};

pub(crate) use self::gate::horizon;
use self::stateless::Sharing;
use crate::JobError;
use crate::context::TaskContext;
use crate::outbox::Parcel;
use crate::step::{Operator, Step, bytes_of, compute};

/// The operator for one lane of a task; `None` for a task that keeps nothing between steps.
pub(crate) fn for_lane(task: &TaskContext) -> Option<Box<dyn Operator>> {
    let space = task.space().clone();
    Some(match &task.operator {
        plan::Operator::Group(group) if sealed::applies(group, task.bounded) => {
            Box::new(sealed::Sealed::new(group.clone(), task.input.window, task.elements, space))
        }
        plan::Operator::Group(group) => Box::new(triggered::Triggered::new(group.clone(), task.bounded, space)),
        plan::Operator::View(view) => Box::new(view::View::new(view, task.shared.views[&task.id].clone())),
        plan::Operator::Gate(gate) => Box::new(gate::Gate::new(gate.clone(), space)),
        plan::Operator::Stage(stage) => match &stage.kind {
            StageKind::Stateful(spec) => Box::new(stateful::Stateful::new(stage.clone(), spec, &space)),
            _ => return None,
        },
        _ => return None,
    })
}

/// Runs a step in this process, and returns its output. With neither an operator nor a stage, that is its input.
pub(crate) async fn run(
    step: &mut Step,
    operator: Option<&mut Box<dyn Operator>>,
    sharing: Sharing,
) -> Result<Vec<Parcel>, JobError> {
    let job = step.task.shared.job.clone();
    job.tenant.run(step.latency, run_now(step, operator, sharing)).await
}

async fn run_now(
    step: &mut Step,
    operator: Option<&mut Box<dyn Operator>>,
    sharing: Sharing,
) -> Result<Vec<Parcel>, JobError> {
    late::sift(step)?;
    match (operator, step.task.stage().map(Arc::clone)) {
        (Some(operator), _) => operator.step(step).await?,
        (None, Some(stage)) => stateless::run(step, &stage, sharing).await?,
        (None, None) => compute(bytes_of(&step.input), || {
            for output in 0..step.task.outputs.len() {
                step.input.iter().for_each(|item| step.outbox.push_batch(output, &item.batch));
            }
        }),
    }
    step.input.clear();
    let parcels = step.outbox.take()?;
    if !step.task.key_readers.is_empty() {
        step.fired_keys = view::fired_keys(&step.task, &parcels).await?;
    }
    Ok(parcels)
}
