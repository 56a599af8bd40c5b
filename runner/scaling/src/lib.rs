//! Decides how many functions a job has, and gets them.
//!
//! The [`Controller`] is the decision alone, with no clock and no I/O. [`scale`] feeds it the load of a running job,
//! and keeps as many invocations open as it asks for.

mod cloud;
mod controller;
mod fleet;
mod invocation;
mod job;
mod pool;

pub use cloud::{Cloud, Function, Unserved};
pub use controller::{Controller, Decision, Policy, Sample};
pub use job::{Limits, Notice, Scaled, scale};
