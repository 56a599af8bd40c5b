//! Avro's records as columns.

use anyhow::{Context, Result, ensure};
use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, Fields};
use arrow_avro::reader::{DecoderMode, ReaderBuilder};
use arrow_avro::schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SchemaStore};
use sponge_rows::frame::cast;
use sponge_rows::portable_type;

use super::schema::readable;
use crate::records::convert_by_name;

/// Gathers records of one schema. It is of no use after an error.
pub(crate) struct Decoder(arrow_avro::reader::Decoder);

impl Decoder {
    /// With the schema of a `reader`, records are resolved by Avro's rules: defaults, aliases and promotions.
    pub fn new(writer: &str, reader: Option<&str>) -> Result<Self> {
        let mut only = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
        only.set(Fingerprint::Id(0), AvroSchema::new(readable(writer)?))?;
        let mut builder = ReaderBuilder::new()
            .with_writer_schema_store(only)
            .with_decoder_mode(DecoderMode::UnframedDatum)
            .with_batch_size(usize::MAX);
        if let Some(reader) = reader.filter(|&reader| reader != writer) {
            builder = builder.with_reader_schema(AvroSchema::new(readable(reader)?));
        }
        Ok(Self(builder.build_decoder().context("its Avro schema cannot be read")?))
    }

    pub fn fields(&self) -> Fields {
        self.0.schema().fields().iter().map(|field| with_nullable_nulls(field)).collect()
    }

    /// Takes one record off the front of `bytes`.
    pub fn add(&mut self, bytes: &mut &[u8]) -> Result<()> {
        let length = self.0.decode(bytes).context("a record does not fit its Avro schema")?;
        *bytes = &bytes[length..];
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.0.batch_size() - self.0.capacity()
    }

    /// The records since the last call.
    pub fn flush(&mut self) -> Result<RecordBatch> {
        let batch = self.0.flush().context("a record does not fit its Avro schema")?;
        Ok(batch.unwrap_or_else(|| RecordBatch::new_empty(self.0.schema())))
    }
}

/// Avro's type `null` needs no union to be null.
fn with_nullable_nulls(field: &Field) -> Field {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|it| with_nullable_nulls(it)).collect()),
        DataType::List(item) => DataType::List(with_nullable_nulls(item).into()),
        other => other.clone(),
    };
    let is_nullable = field.is_nullable() || data_type.is_null();
    Field::new(field.name(), data_type, is_nullable)
}

/// A decoded column as `field`. A value that this would change is an error.
pub(crate) fn convert(column: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    let convert = || {
        let converted = convert_by_name(column, field.data_type(), &convert_exactly)?;
        ensure!(field.is_nullable() || converted.null_count() == 0, "it is null, and NOT NULL");
        Ok(converted)
    };
    convert().with_context(|| format!("column {:?}", field.name()))
}

fn convert_exactly(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let own = portable_type(column.data_type())?;
    let column = cast(column, &own)?;
    if own == *to {
        return Ok(column);
    }
    let converted = cast(&column, to)?;
    let is_exact = cast(&converted, &own).is_ok_and(|back| back.to_data() == column.to_data());
    ensure!(is_exact, "it is {own}, and has a value that {to} cannot hold");
    Ok(converted)
}
