//! What the steps of each kind of task do.

mod emit;
mod gate;
mod keyed_bundles;
mod sealed;
mod stateful;
pub(crate) mod stateless;
mod triggered;
mod view;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sponge_coders::DecodeError;
use sponge_plan::{self as plan, StageKind, TaskId};
use sponge_store::{Changes, Records};

use crate::JobError;
use crate::context::TaskContext;
use crate::saved::Groups;
use crate::step::{Operator, Outlook, Step, bytes_of, compute};

/// The operator for one lane of a task; `None` for a stage that keeps nothing between bundles.
pub(crate) fn for_lane(id: TaskId, operator: &plan::Operator, task: &TaskContext) -> Option<Box<dyn Operator>> {
    Some(match operator {
        plan::Operator::Group(group) if sealed::applies(group, task.bounded) => {
            Box::new(sealed::Sealed::new(group.clone(), task.input.window))
        }
        plan::Operator::Group(group) => Box::new(triggered::Triggered::new(group.clone(), task.bounded)),
        plan::Operator::View(view) => Box::new(view::View::new(view, task.shared.views[&id].clone())),
        plan::Operator::Gate(gate) => Box::new(gate::Gate::new(gate.clone())),
        plan::Operator::Stage(stage) => match &stage.kind {
            StageKind::Stateful(spec) => Box::new(stateful::Stateful::new(stage.clone(), spec)),
            _ => return None,
        },
        _ => Box::new(Forward),
    })
}

struct Forward;

impl Operator for Forward {
    fn step<'a>(&'a mut self, step: &'a mut Step) -> BoxFuture<'a, Result<(), JobError>> {
        compute(bytes_of(&step.input), || {
            for output in 0..step.task.outputs.len() {
                step.input.iter().for_each(|item| step.outbox.push_batch(output, &item.batch));
            }
        });
        async { Ok(()) }.boxed()
    }

    fn outlook(&self) -> Outlook {
        Outlook::IDLE
    }

    fn save(&mut self, _: &mut Changes) {}

    fn load(&mut self, _: &Records, _: &Groups) -> Result<(), DecodeError> {
        Ok(())
    }
}
