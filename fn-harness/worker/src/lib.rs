//! Runs one machine's share of a job. The service has a [`Worker`] inside, and [`program`] serves one on each other VM.
//!
//! A worker has one loop, in `runtime`, which does no work for each element. The modules, from the bottom up:
//!
//! | module | job |
//! |---|---|
//! | `flow` | the partitions, their queues and watermarks, and the way of a batch to its reader |
//! | `dispatch` | chooses the steps to start, and where their bundles run |
//! | `checkpoint` | takes and uploads the worker's snapshot, and holds back what must wait for a checkpoint |
//! | `handover` | divides state anew, when the job starts from a checkpoint and when workers come or go |
//! | `runtime` | the loop: it takes commands and frames, and commits steps |

mod checkpoint;
mod dialer;
mod dispatch;
mod flow;
mod handover;
mod hosting;
pub mod program;
mod report;
mod runtime;
mod tenants;
mod worker;

pub use crate::dialer::NetworkDialer;
pub use crate::hosting::FunctionHost;
pub use crate::tenants::{Policy, SharedSlots, Tenant};
pub use crate::worker::{Worker, WorkerSetup};
