//! Decides how many functions and VMs a job has, and gets them.
//!
//! The [`Controller`] says how much help a job needs, and the [`RentalPolicy`] how much of that should be VMs. Both
//! are the decision alone, with no clock and no I/O. [`scale`] feeds them the load of a running job, and gets what they
//! ask for.

mod backoff;
mod bill;
mod cloud;
mod controller;
mod demand;
mod fleet;
mod invocation;
mod job;
mod notice;
mod rental_policy;
mod rentals;
mod start_budget;
mod vm_pool;
mod warming;

pub use cloud::{Cloud, Function, Unserved};
pub use controller::{Controller, Decision, Policy, Sample};
pub use job::{Limits, Scaled, scale};
pub use notice::Notice;
pub use rental_policy::{RentalPolicy, Terms};
pub use vm_pool::VmPool;
