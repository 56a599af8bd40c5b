//! The tasks of a `WriteFiles`, as far as the engine and a savepoint must know of them.

use serde::{Deserialize, Serialize};

use crate::TaskId;

/// A sink that makes its files visible in two phases.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileSink {
    /// Gathers the rows of each file.
    pub group: TaskId,
    /// The impulse that tells the sink that it is new. A sink whose `group` is restored is not, even if its
    /// checkpoint is of a release that had no such impulse.
    pub start: TaskId,
    /// The first phase. It lacks nothing if it is added behind a `group` that is restored.
    pub prepare: TaskId,
    /// The second phase, of which the same is true.
    pub publish: TaskId,
}
