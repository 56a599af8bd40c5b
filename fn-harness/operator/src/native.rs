//! How the engine gets the operators of native transforms, which a program may be built without.

use std::sync::{Arc, OnceLock};

use sponge_coders::time::Millis;
use sponge_coders::{Batch, Window, WindowCodec};
use sponge_state::{Space, StateError, Transaction};
use sponge_windows::Strategy;

use crate::operator::Operator;

/// What the plan says of the task of a native operator.
#[derive(Clone)]
pub struct NativeSpec {
    /// What users call it.
    pub name: String,
    /// What its transform is built from.
    pub recipe: Vec<u8>,
    /// The windowing of its input.
    pub strategy: Strategy,
    /// How those windows are encoded.
    pub windows: WindowCodec,
    /// Whether its input has an end.
    pub is_bounded: bool,
    /// The memory and disk of its job.
    pub space: Arc<Space>,
}

/// A native transform that has been built for one task. Its input and its output are packs.
pub trait NativeTask: Send + Sync {
    /// The operator for one partition, with nothing in it.
    fn operator(&self) -> Box<dyn Operator>;

    /// Converts the state of one partition of a checkpoint of version 1.
    fn migration(&self) -> Box<dyn NativeMigration>;

    /// Converts input that was queued in such a checkpoint.
    fn migrate_input(&self, batch: &Batch) -> Result<Vec<Batch>, StateError>;
}

/// A record of a checkpoint of version 1, in which rows were packs under the key of a shard.
#[allow(missing_docs)]
pub enum Released<'a> {
    /// Some items of a bag of user state.
    Bag { name: &'a str, window: Window, items: &'a [u8] },
    /// A cell of a triggered group, as [`sponge_windows::Grouper::save`] writes it.
    Cell { window: Window, saved: &'a [u8] },
    /// A batch of a group that fires once. Its windows that end before `closed` have fired.
    Batch { batch: Batch, closed: Millis },
}

/// Writes today's records, each in the key group of its rows. That may be any, since shards were hashed otherwise.
pub trait NativeMigration: Send {
    /// Converts the next record.
    fn add(&mut self, record: Released<'_>, state: &mut Transaction) -> Result<(), StateError>;

    /// Writes what it still holds.
    fn finish(&mut self, state: &mut Transaction) -> Result<(), StateError>;
}

type Builder = Box<dyn Fn(NativeSpec) -> Result<Arc<dyn NativeTask>, StateError> + Send + Sync>;

static BUILDER: OnceLock<Builder> = OnceLock::new();

/// Gives every worker of this process its native operators.
pub fn provide_native(builder: Builder) {
    BUILDER.get_or_init(|| builder);
}

/// `None` in a program that has none. This plans a query, so it takes a while.
pub fn build_native(spec: NativeSpec) -> Option<Result<Arc<dyn NativeTask>, StateError>> {
    BUILDER.get().map(|build| build(spec))
}
