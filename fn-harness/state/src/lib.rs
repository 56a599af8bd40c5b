//! What operators keep between steps: user state, timers, side inputs, and batches at rest.
//!
//! All of it is charged to one [`Memory`] budget, and goes to the job's [`Space`] on disk when that is spent. Each kind
//! writes its changes as the *records* of a checkpoint, and reads back those of the [`KeyGroups`] that it is given.

mod blocking;
mod cache;
mod key_groups;
mod memory;
mod page;
mod paged_groups;
mod records;
mod side;
mod timers;
mod user;

pub use blocking::{blocking, compute};
pub use key_groups::KeyGroups;
pub use memory::{Charge, Chunk, DiskError, Memory, QueuedBatch, Space, SpilledBytes, StoredBatch};
pub use page::{PAGE_BYTES, Page, Refusal, position};
pub use paged_groups::{PagedGroup, PagedGroups};
pub use records::{LoadError, Tag, UNEXPECTED, put_index};
pub use side::{FiredKey, SideInput, Snapshot as SideWindow};
pub use timers::{MAX_PASSED, Timers};
pub use user::{Access, Cell, Entry, Part, Summary, Transaction, UserState, Writes};
