//! The policies of Aurora's scheduler (Carney and others, 2003), with no clock and no I/O. Times are in seconds.
//!
//! Among jobs, [`Buckets`] choose by each one's [`Curve`]. Within a job, a [`Traversal`] orders the tasks, and a
//! [`Meter`] sizes their bundles.

mod buckets;
mod chains;
mod curve;
mod quality;
mod ring;
mod trains;
mod traversal;

pub use buckets::{Buckets, Course};
pub use curve::Curve;
pub use quality::{Latencies, Quality};
pub use trains::Meter;
pub use traversal::{Node, Traversal, costs_to_output};
