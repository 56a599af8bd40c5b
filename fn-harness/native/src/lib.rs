//! Transforms that run on Arrow columns, with no SDK.
//!
//! This crate acts as one more SDK. [`expand`] turns a transform into Beam's primitives in a native environment, and
//! [`executor`] runs their bundles. So the planner fuses them, and the engine checkpoints, moves and offloads them,
//! as it does any other stage.

mod batches;
mod expand;
mod files;
mod frame;
mod kafka;
mod ordered;
mod pack;
mod records;
mod rows;
mod run;
mod socket;
mod sql;

pub use expand::{discover, expand};
pub use files::remove_drafts;
pub use run::executor;

/// The stack for threads that plan a query, which recurses.
const STACK_BYTES: usize = 64 << 20;

/// Runs `work` on a thread with a deep stack, within the current runtime.
fn with_deep_stack<T: Send>(work: impl FnOnce() -> anyhow::Result<T> + Send) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Handle::current();
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || {
            let _inside = runtime.enter();
            work()
        })?;
        thread.join().map_err(run::describe_panic)?
    })
}

/// Steps run on threads that may block.
fn wait<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Handle::current().block_on(future)
}
