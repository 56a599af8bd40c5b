//! Avro, for files and for Kafka. `arrow-avro` encodes and decodes the records.

pub(crate) mod container;
mod decode;
mod encode;
mod schema;

pub(crate) use decode::{Decoder, convert};
pub(crate) use encode::{DEFAULT_RECORD_NAME, Encoder};
pub(crate) use schema::with_definitions;
