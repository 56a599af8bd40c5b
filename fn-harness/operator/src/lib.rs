//! What the engine asks of an operator, and gives it.
//!
//! A task runs as *partitions*, and each partition has one [`Operator`]. The worker cuts some input from the partition's
//! queue and hands it over as a [`Step`]. What the operator puts into the step's [`Collector`], and what it writes
//! to the step's state, takes effect when the step commits: all at once or not at all. Between steps, the operator says
//! what it is [`Pending`] on.
//!
//! ```
//! use futures_util::future::BoxFuture;
//! use sponge_operator::{JobError, Operator, Step};
//!
//! /// Keeps the elements that have a value.
//! struct NotEmpty;
//!
//! impl Operator for NotEmpty {
//!     fn process<'a>(&'a mut self, step: &'a mut Step) -> BoxFuture<'a, Result<(), JobError>> {
//!         for item in &step.input {
//!             item.batch.for_each(|row| {
//!                 if !row.value.is_empty() {
//!                     step.output.push(0, row);
//!                 }
//!             });
//!         }
//!         Box::pin(async { Ok(()) })
//!     }
//! }
//! ```

mod collector;
mod error;
mod key_routing;
mod native;
mod operator;
mod step;

pub use collector::{Collector, Outputs, Produced};
pub use error::JobError;
pub use key_routing::KeyRouting;
pub use native::{NativeMigration, NativeSpec, NativeTask, Released, build_native, provide_native};
pub use operator::{Operator, Pending};
pub use step::{
    BusyTime, Commit, Counts, Effects, ExecutorId, Finalizer, Health, Item, Progress, Queued, Sharing, SplitOff, Step,
    StepRoute, WorkKind,
};
