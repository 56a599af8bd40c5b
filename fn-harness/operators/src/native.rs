//! The operator of a native transform. Its logic is in the crates that have DataFusion.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use sponge_operator::{JobError, NativeSpec, NativeTask, Operator, Step, build_native};
use sponge_plan::Native;
use sponge_sdk_host::NO_NATIVE;
use sponge_state::{StateError, Transaction, blocking};

use crate::context::TaskContext;

/// Builds the transform, once for all partitions of its task.
pub(crate) fn built(task: &TaskContext, native: &Native) -> Result<Arc<dyn NativeTask>, StateError> {
    let build = || {
        let spec = NativeSpec {
            name: task.plan.name.clone(),
            recipe: native.recipe.clone(),
            strategy: native.strategy.clone(),
            windows: task.input.window,
            is_bounded: task.plan.bounded,
            space: task.space().clone(),
        };
        blocking(|| build_native(spec)).unwrap_or_else(|| Err(StateError::Rows(NO_NATIVE.into())))
    };
    task.native.get_or_init(build).clone()
}

pub(crate) fn new_operator(task: &TaskContext, native: &Native) -> Box<dyn Operator> {
    match built(task, native) {
        Ok(built) => built.operator(),
        Err(error) => Box::new(Unbuilt(error)),
    }
}

/// Fails the job when it is first needed.
struct Unbuilt(StateError);

impl Operator for Unbuilt {
    fn process<'a>(&'a mut self, _: &'a mut Step) -> BoxFuture<'a, Result<(), JobError>> {
        Box::pin(async { Err(self.0.clone().into()) })
    }

    fn open(&mut self, _: &mut Transaction) -> Result<(), StateError> {
        Err(self.0.clone())
    }
}
