//! Helps code that blocks, as steps and expansions do, to run beside Tokio.

use std::any::Any;

use anyhow::anyhow;

/// The stack for threads that plan a query, which recurses.
const STACK_BYTES: usize = 64 << 20;

/// Runs `work` on a thread with a deep stack, within the current runtime.
pub fn with_deep_stack<T: Send>(work: impl FnOnce() -> anyhow::Result<T> + Send) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Handle::current();
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || {
            let _inside = runtime.enter();
            work()
        })?;
        thread.join().map_err(describe_panic)?
    })
}

/// Blocks until `future` is ready. Steps run on threads that may block.
pub fn wait<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Handle::current().block_on(future)
}

/// The error to report for a panic.
pub fn describe_panic(panic: Box<dyn Any + Send>) -> anyhow::Error {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
    anyhow!("Sponge has a bug; please report it: {}", text.unwrap_or("a panic"))
}
