//! The formats that a sink writes, and the compression that each can have.

use anyhow::{Result, bail};
use arrow::datatypes::SchemaRef;

use crate::avro;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Avro,
    Csv,
    Json,
    Parquet,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Compression {
    None,
    Deflate,
    Gzip,
    Lz4,
    Snappy,
    Zstd,
}

impl Compression {
    fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Deflate => "deflate",
            Self::Gzip => "gzip",
            Self::Lz4 => "lz4",
            Self::Snappy => "snappy",
            Self::Zstd => "zstd",
        }
    }
}

impl Format {
    pub fn of(name: &str) -> Result<Self> {
        Ok(match name {
            "avro" => Self::Avro,
            "csv" => Self::Csv,
            "json" => Self::Json,
            "parquet" => Self::Parquet,
            other => bail!("format is {other:?}, not avro, csv, json or parquet"),
        })
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Avro => "avro",
            Self::Csv => "csv",
            Self::Json => "jsonl",
            Self::Parquet => "parquet",
        }
    }

    /// Whether a compressed file is an archive of a plain one. The other formats compress within the file.
    fn is_text(self) -> bool {
        matches!(self, Self::Csv | Self::Json)
    }

    /// The first is the default.
    fn compressions(self) -> &'static [Compression] {
        use Compression::{Deflate, Gzip, Lz4, None, Snappy, Zstd};
        match self {
            Self::Avro => &[Deflate, None, Snappy, Zstd],
            Self::Csv | Self::Json => &[None, Gzip, Zstd],
            Self::Parquet => &[Snappy, None, Gzip, Lz4, Zstd],
        }
    }

    pub fn compression(self, name: Option<&str>) -> Result<Compression> {
        let known = self.compressions();
        let Some(name) = name else { return Ok(known[0]) };
        let Some(found) = known.iter().find(|it| it.name() == name) else {
            let names = Vec::from_iter(known.iter().map(|it| it.name())).join(", ");
            bail!("compression is {name:?}, and this format has these: {names}")
        };
        Ok(*found)
    }

    /// What follows the extension of a file.
    pub fn suffix(self, compression: Compression) -> &'static str {
        match compression {
            Compression::Gzip if self.is_text() => ".gz",
            Compression::Zstd if self.is_text() => ".zst",
            _ => "",
        }
    }

    pub fn suffixes(self) -> impl Iterator<Item = &'static str> {
        self.compressions().iter().map(move |&it| self.suffix(it))
    }

    /// Refuses columns that it cannot hold.
    pub fn check(self, schema: &SchemaRef) -> Result<()> {
        if self == Self::Avro {
            avro::Encoder::new(avro::DEFAULT_RECORD_NAME, schema.fields())?;
        }
        match schema.fields().iter().find(|field| self == Self::Csv && field.data_type().is_nested()) {
            Some(field) => bail!("column {:?} is nested, which CSV cannot hold", field.name()),
            None => Ok(()),
        }
    }
}
