//! Rows as Avro's records.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::datatypes::{Fields, Schema};
use arrow_avro::schema::SCHEMA_METADATA_KEY;
use arrow_avro::writer::format::AvroBinaryFormat;
use arrow_avro::writer::{EncodedRows, WriterBuilder};

use super::schema;

pub(crate) const DEFAULT_RECORD_NAME: &str = "Row";

pub(crate) struct Encoder {
    fields: Fields,
    /// As JSON.
    pub schema: Arc<str>,
}

impl Encoder {
    /// Refuses columns that Avro cannot hold.
    pub fn new(record_name: &str, fields: &Fields) -> Result<Self> {
        Ok(Self { fields: fields.clone(), schema: schema::record(record_name, fields)?.to_string().into() })
    }

    /// Each record, with nothing around it.
    pub fn encode(&self, rows: &RecordBatch) -> Result<EncodedRows> {
        let metadata = HashMap::from([(SCHEMA_METADATA_KEY.to_owned(), self.schema.to_string())]);
        let schema = Schema::new_with_metadata(self.fields.clone(), metadata);
        let mut encoder = WriterBuilder::new(schema).build_encoder::<AvroBinaryFormat>()?;
        encoder.encode(rows)?;
        Ok(encoder.flush())
    }
}
