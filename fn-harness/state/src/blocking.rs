//! Keeps long computations from holding up the threads that answer SDKs.

use tokio::runtime::{Handle, RuntimeFlavor};

/// Runs `work` on this many bytes. If those are many, other tasks move to another thread meanwhile.
pub fn compute<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes < 1 << 20 { work() } else { blocking(work) }
}

/// The same, for work of unknown size.
pub fn blocking<T>(work: impl FnOnce() -> T) -> T {
    let has_threads = Handle::try_current().is_ok_and(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread);
    if has_threads { tokio::task::block_in_place(work) } else { work() }
}
