//! One JSON object for each row.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use arrow::json::writer::LineDelimited;
use arrow::json::{ReaderBuilder, WriterBuilder};
use sponge_rows::Permanent;

use super::Spelling;
use super::non_finite::NonFiniteAsStrings;

/// Arrow's decoder would cut 1.5 down to a whole number, so it reads all as text.
fn textual(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::List(item) => DataType::List(textual(item)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(textual).collect()),
        whole @ (DataType::Binary | DataType::Map(..)) => whole.clone(),
        _ => DataType::Utf8,
    };
    Arc::new(Field::new(field.name(), data_type, true))
}

pub(crate) fn read_json<'a>(
    records: impl ExactSizeIterator<Item = &'a [u8]>,
    schema: &Schema,
    spelling: &Spelling,
) -> Result<Vec<ArrayRef>> {
    let texts = Schema::new(Vec::from_iter(schema.fields().iter().map(textual)));
    let mut decoder = ReaderBuilder::new(texts.into())
        .with_batch_size(records.len() + 1)
        .with_coerce_primitive(true)
        .with_strict_mode(spelling.is_inferred)
        .build_decoder()?;
    for (index, record) in records.enumerate() {
        ensure!(record.trim_ascii_start().starts_with(b"{"), "it is no JSON object. Each record must be one");
        decoder.decode(record)?;
        ensure!(!decoder.has_partial_record() && decoder.len() == index + 1, "it is not one whole JSON object");
    }
    let batch = match decoder.flush() {
        Err(error) if spelling.is_inferred => {
            bail!("{error}. The schema was inferred from the first records, so give one")
        }
        batch => batch?.context("it is empty")?,
    };
    batch.columns().iter().zip(schema.fields()).map(|(texts, field)| spelling.convert(texts, field)).collect()
}

/// A line for each row, without the members that are null.
pub(crate) fn write_json(rows: &RecordBatch) -> Result<Vec<u8>> {
    write(rows, WriterBuilder::new())
}

/// A line for each row, with all members. So a reader can tell a column of nulls from one that is not there.
pub(crate) fn write_json_with_nulls(rows: &RecordBatch) -> Result<Vec<u8>> {
    write(rows, WriterBuilder::new().with_explicit_nulls(true))
}

fn write(rows: &RecordBatch, builder: WriterBuilder) -> Result<Vec<u8>> {
    let mut writer = builder.with_encoder_factory(Arc::new(NonFiniteAsStrings)).build::<_, LineDelimited>(Vec::new());
    writer.write(rows).map_err(|error| Permanent(format!("a row has no form in JSON: {error}")))?;
    Ok(writer.into_inner())
}
