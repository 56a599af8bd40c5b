//! Makes a cluster of a service and the workers on other VMs.
//!
//! A worker dials the service's [`Registry`], and stays in the cluster for as long as that call lasts. For each job, the
//! service dials it back, as other workers will, and sends it the plan. Control has that connection to itself.

mod registry;
mod server;
mod session;

pub(crate) use self::registry::{Deployment, Registered};
pub use self::registry::{Identity, Listing, Registry, Rental};
pub use self::server::take_workers;
pub(crate) use self::session::Session;
