//! Expands and runs native transforms, which work on Arrow columns with no SDK.
//!
//! This crate acts as one more SDK. [`expand`] turns a transform into Beam's primitives in a native environment, and
//! [`executor`] runs their bundles. So the planner fuses them, and the engine checkpoints, moves and offloads them,
//! as it does any other stage. What keeps rows between bundles is a [`NativeOperator`], which is a task of its own.
//!
//! The transforms themselves are in the crates above, which add them to a [`Catalog`]. Each is a struct of settings,
//! declared with [`config!`], that implements [`Transform`] by adding [`Step`]s and [`Source`]s to a [`Graph`].

mod batches;
mod catalog;
mod clock;
mod expand;
mod graph;
mod merge;
mod operator;
mod recipe;
mod run;
mod settings;
mod step;
mod stream;
mod table;
mod threads;

pub use batches::register;
pub use catalog::{Catalog, Transform};
pub use clock::note_unrepeatable_call;
pub use expand::expand;
pub use graph::{Graph, Stage};
pub use merge::{Merger, is_merged, merge};
pub use operator::{Adopted, Arrival, NativeOperator, Origin, Partition};
pub use recipe::Member;
pub use run::{executor, provide_operators};
pub use settings::{Described, Setting, Typed, millis};
pub use step::{
    Bag, Context, Finalizer, Group, OUTPUT, PLACED, Residual, Run, Source, Step, UNASSIGNED_SESSIONS, each, each_group,
    emit_group, emit_placed, place_columns, unpack,
};
pub use stream::{Form, Outputs, Stream};
pub use table::{Bounds, ColumnBounds, ColumnEstimate, Estimate, Splits, Table, TableSource};
pub use threads::{describe_panic, wait, with_deep_stack};
