//! Tracks how far event time has come in a job: changes in, changes out, and no clock or I/O.
//!
//! Each worker runs a share of every task, and announces the watermark at the output of its share. Every worker has a
//! [`Tracker`] that hears these announcements. The *frontier* of a task is the least of them. The watermark of a
//! channel is the least frontier of its writers, and that is the input watermark of its readers.
//!
//! Announcements travel behind the batches that came before them. So when a tracker says that an input has reached a
//! time, all that was sent under an earlier watermark has arrived.
//!
//! ```
//! use sponge_progress::{Node, Tracker, WorkerId};
//!
//! let source = Node { input: None, outputs: vec![0], after: vec![] };
//! let sink = Node { input: Some(0), outputs: vec![], after: vec![] };
//! let (here, there) = (WorkerId(0), WorkerId(1));
//! let mut tracker = Tracker::new(vec![source, sink], &[here, there]);
//!
//! assert!(tracker.advance(0, here, 20).is_empty());
//! assert_eq!(tracker.advance(0, there, 10), [0, 1]);
//! assert_eq!(tracker.input(1), 10);
//! ```

mod tracker;

pub use tracker::{Node, Tracker};

/// Names a worker within one job. One that leaves and comes back gets a new id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkerId(pub u32);

impl WorkerId {
    /// The worker inside the service, which every job has.
    pub const EMBEDDED: Self = Self(0);
}
