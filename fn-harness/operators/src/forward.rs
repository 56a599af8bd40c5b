//! The operator of the tasks that only move elements.

use futures_util::future::BoxFuture;
use sponge_operator::{Item, JobError, Operator, Step};
use sponge_state::compute;

/// Emits its input as it is. What makes that a shuffle is how its input is routed.
pub(crate) struct Forward;

impl Operator for Forward {
    fn process<'a>(&'a mut self, step: &'a mut Step) -> BoxFuture<'a, Result<(), JobError>> {
        compute(Item::bytes_of(&step.input), || {
            for output in 0..step.output.outputs() {
                for item in &step.input {
                    step.output.push_batch(output, &item.batch);
                }
            }
        });
        Box::pin(async { Ok(()) })
    }
}
