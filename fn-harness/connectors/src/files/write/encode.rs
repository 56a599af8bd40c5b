//! Turns rows into the bytes of a CSV, JSON Lines or Parquet file. It does no I/O, so all its errors are the data's.

use anyhow::{Result, bail};
use arrow::datatypes::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use sponge_rows::Frame;

use crate::records::write_json_with_nulls;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Csv,
    Json,
    Parquet,
}

impl Format {
    pub fn of(name: &str) -> Result<Self> {
        Ok(match name {
            "csv" => Self::Csv,
            "json" => Self::Json,
            "parquet" => Self::Parquet,
            other => bail!("format is {other:?}, not csv, json or parquet"),
        })
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Csv => "csv",
            Self::Json => "jsonl",
            Self::Parquet => "parquet",
        }
    }

    /// Refuses columns that it cannot hold.
    pub fn check(self, schema: &SchemaRef) -> Result<()> {
        match schema.fields().iter().find(|field| self == Self::Csv && field.data_type().is_nested()) {
            Some(field) => bail!("column {:?} is nested, which CSV cannot hold", field.name()),
            None => Ok(()),
        }
    }
}

/// Encodes one file. Each call returns its next bytes, if there are any yet.
pub(super) struct Encoder<'a> {
    format: Format,
    schema: &'a SchemaRef,
    has_header: bool,
    parquet: Option<ArrowWriter<Vec<u8>>>,
}

impl<'a> Encoder<'a> {
    pub fn new(format: Format, schema: &'a SchemaRef) -> Self {
        Self { format, schema, has_header: false, parquet: None }
    }

    pub fn add(&mut self, rows: &Frame) -> Result<Vec<u8>> {
        let rows = rows.named(self.schema)?;
        match self.format {
            Format::Json => write_json_with_nulls(&rows),
            Format::Csv => {
                let mut writer = arrow::csv::WriterBuilder::new().with_header(!self.has_header).build(Vec::new());
                self.has_header = true;
                writer.write(&rows)?;
                Ok(writer.into_inner())
            }
            Format::Parquet => {
                let writer = match &mut self.parquet {
                    Some(writer) => writer,
                    unopened => {
                        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
                        unopened.insert(ArrowWriter::try_new(Vec::new(), self.schema.clone(), Some(properties))?)
                    }
                };
                writer.write(&rows)?;
                Ok(std::mem::take(writer.inner_mut()))
            }
        }
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        Ok(self.parquet.map(ArrowWriter::into_inner).transpose()?.unwrap_or_default())
    }
}
