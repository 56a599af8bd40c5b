//! Beam's rows as Arrow columns, and back.
//!
//! A [`Port`] decodes the elements of a bundle into [`Frame`]s, which are batches of columns with their event times,
//! and encodes frames as elements again. Where rows cross a shuffle or wait in state, a whole frame travels as one
//! element, a [`pack`].

mod codec;
mod error;
pub mod frame;
pub mod pack;
mod wire;

pub use codec::{
    atomic, beam_schema, decode_row, is_given_name, numbered, portable, portable_type, schema_of, with_quoted_names,
};
pub use error::Permanent;
pub use frame::{FRAME_ROWS, Frame, Place};
pub use wire::{Layout, Port, window_codec};
