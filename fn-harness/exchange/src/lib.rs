//! Carries batches, watermarks and barriers between the workers of a job. The coordinator has no part in this.
//!
//! A worker has one *link* to each other worker, for all tasks together. Its [`Exchange`] buffers batches by
//! destination, and flushes them by size or by time. [`Signal`]s travel in band, behind the batches that were sent before
//! them. A link numbers its frames and keeps each until it is acknowledged, so a broken connection loses nothing: the
//! link dials again, and goes through the service if it must.
//!
//! A worker always takes what arrives, so a barrier never waits behind a full queue. What bounds the queues is
//! [`Credits`]: a sender starts no step for a reader that has given it none.

mod assignment;
mod credits;
mod exchange;
mod frame;
mod inbox;
mod link;

pub use assignment::{Assignment, Member};
pub use credits::Credits;
pub use exchange::{Endpoint, Exchange, Traffic};
pub use frame::{Decoder, Envelope, ExchangeError, Frame, Handed, Signal};
pub use inbox::{Destination, Directory, ExchangeService, Inboxes};
pub use link::Dialer;
