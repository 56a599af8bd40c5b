//! Reads CSV files that have a header.

mod dialect;
mod header;
mod infer;

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use arrow::array::{ArrayRef, StringBuilder};
use arrow::datatypes::{DataType, FieldRef};
use csv::ByteRecord;
use sponge_coders::time;
use sponge_native::{Context, Graph, Outputs, Residual, Source, Transform, config};
use sponge_rows::{FRAME_ROWS, Frame, Permanent, Place};
use sponge_sql::parse_schema;

use self::header::Header;
use super::lines::{self, Locator, Part, Piece, Stored, line_breaks};
use super::listing::list;
use super::partition::Partition;
use super::storage::{File, Storage};
use super::text::{Position, TextFile};
use crate::records::{Intake, Records, Spelling, remember_columns};

config! {
    /// Reads CSV files in UTF-8, plain or with gzip or zstd, whose header names the columns.
    ReadCsv {
        /// A file, a folder or a pattern, local or in s3://, gs:// or az://.
        path: String,
        /// The columns to read, as in `id BIGINT NOT NULL, name VARCHAR`. By default all, in types that are inferred.
        schema: Option<String>,
        /// By default, the comma, semicolon, tab or bar with which the header has those columns.
        delimiter: Option<String>,
        /// How dates and times are written, as in `%d/%m/%Y`. The default is ISO 8601.
        date_format: Option<String>,
        /// Whether numbers have a comma for their point.
        decimal_comma: Option<bool>,
        /// An expression for the event time.
        timestamp: Option<String>,
        /// The name of an output for bad records, which otherwise fail the job.
        error_output: Option<String>,
    }
}

impl Transform for ReadCsv {
    fn build(self, graph: &mut Graph<'_>) -> Result<Outputs> {
        let (storage, is_inferred) = (Storage::of(&self.path)?, self.schema.is_none());
        let decimal_comma = self.decimal_comma.unwrap_or(false);
        let spelling = Spelling { date_format: self.date_format, decimal_comma, is_inferred }.check()?;
        let delimiters = match self.delimiter {
            Some(delimiter) => {
                ensure!(delimiter.len() == 1, "delimiter must be one ASCII character");
                delimiter.into_bytes()
            }
            // The order decides for a file of one column.
            None if spelling.decimal_comma => b";,\t|".into(),
            None => b",;\t|".into(),
        };
        let schema = match &self.schema {
            Some(columns) => parse_schema(columns)?,
            None => remember_columns(graph, || infer::columns(&storage, &self.path, &delimiters, &spelling))?,
        };
        if let Some(field) = schema.fields().iter().find(|it| it.data_type().is_nested() || it.data_type().is_binary())
        {
            bail!("column {:?} is of type {}, which CSV lacks", field.name(), field.data_type());
        }
        let intake = Intake::new(schema, self.timestamp.as_deref(), self.error_output)?;
        let files = Files { storage, path: self.path, delimiters, spelling, intake };
        if !is_inferred {
            graph.remember(|| files.inspect(list(&files.storage, &files.path)?.remove(0)).map(|_| Vec::new()))?;
        }
        graph.source(true, &files.intake.forms(), files)
    }
}

struct Files {
    storage: Storage,
    path: String,
    delimiters: Vec<u8>,
    spelling: Spelling,
    intake: Intake,
}

impl Files {
    /// Its header, and where that ends; `None` for an empty file.
    fn inspect(&self, file: File) -> Result<Option<(TextFile, Header, Position)>> {
        let (file, head) = TextFile::inspect(&self.storage, file)?;
        let partition = Partition::of(&self.path, file.path());
        let found = header::find(&head.text, &self.delimiters, &self.intake.schema, &partition);
        let Some((header, bytes)) = found.map_err(|error| Permanent(format!("{}: {error}", file.path())))? else {
            return Ok(None);
        };
        let line_at = |offset| 1 + line_breaks(&head.text[..offset]);
        if self.spelling.is_inferred {
            let names = header.dialect.fields(&head.text[bytes.clone()]);
            if let Some(name) = header.unread().map(|at| names[at].trim_ascii()).find(|name| !name.is_empty()) {
                let (path, name) = (file.path(), String::from_utf8_lossy(name));
                bail!(Permanent(format!("{path} has the column {name:?}, which the first file lacks. Give a schema")));
            }
        }
        let table = Table { files: self, header: &header, partition };
        let mut above = header::filled_lines(&head.text[..bytes.start]);
        if let Some(line) = above.find(|line| table.looks_like_data(&head.text[line.clone()])) {
            let (path, line, header) = (file.path(), line_at(line.start), line_at(bytes.start));
            bail!(Permanent(format!(
                "{path}, line {line}: it may be a title or a record, and the header is below it, in line {header}. \
                 Remove it, or move the header up"
            )));
        }
        let end = Position { offset: head.start.offset + bytes.end as u64, line: line_at(bytes.end) };
        Ok(Some((file, header, end)))
    }
}

impl Source for Files {
    fn split(&self) -> Result<Vec<Residual>> {
        let mut residuals = Vec::new();
        for file in list(&self.storage, &self.path)? {
            if let Some((file, header, start)) = self.inspect(file)? {
                residuals.extend(lines::split(&self.storage, &file, start, header.dialect.scanner(), &header)?);
            }
        }
        Ok(residuals)
    }

    fn read(&self, restriction: &[u8], context: &mut Context<'_>) -> Result<Vec<Residual>> {
        let (has_header, part, header) = match serde_json::from_slice::<Stored<Header, (Piece, Header)>>(restriction)? {
            Stored::Current(restriction) => (false, restriction.part, restriction.layout),
            Stored::Version1((piece, header)) => (piece.line == 1, Part::Piece(piece), header),
        };
        part.read(&self.storage, header.dialect.scanner(), |piece, text| {
            let table = Table { files: self, header: &header, partition: Partition::of(&self.path, &piece.path) };
            table.read(piece, &header.dialect.without_padding(text), has_header, context)
        })?;
        Ok(Vec::new())
    }
}

/// Turns the records of one file into rows.
struct Table<'a> {
    files: &'a Files,
    header: &'a Header,
    partition: Partition,
}

fn is_blank(record: &ByteRecord) -> bool {
    record.as_slice().trim_ascii().is_empty()
}

impl Table<'_> {
    fn read(&self, piece: &Piece, text: &[u8], has_header: bool, context: &mut Context<'_>) -> Result<()> {
        // Reading bytes from memory, with any number of fields, cannot fail.
        let (mut reader, mut record) = (self.header.dialect.reader(text), ByteRecord::new());
        while has_header && reader.read_byte_record(&mut record)? && is_blank(&record) {}
        let allows_empty_rows = self.is_row(ByteRecord::from(vec![""; self.header.width]));
        let locator = Locator::new(piece, text);
        let mut batch = Batch { table: self, locator, records: Vec::new(), spans: Vec::new() };
        while !reader.is_done() {
            batch.spans.clear();
            while batch.spans.len() < FRAME_ROWS {
                // The records of the batch before are filled again, which saves their allocations.
                if batch.records.len() == batch.spans.len() {
                    batch.records.push(ByteRecord::new());
                }
                let (record, start) = (&mut batch.records[batch.spans.len()], reader.position().byte() as usize);
                if !reader.read_byte_record(record)? {
                    break;
                }
                let span = start..reader.position().byte() as usize;
                if !is_blank(record) || (allows_empty_rows && self.is_empty_row(record, &text[span.clone()])) {
                    batch.spans.push(span);
                }
            }
            let count = batch.spans.len();
            self.files.intake.take(&mut batch, 0..count, time::MIN, context)?;
        }
        Ok(())
    }

    /// Whether a blank record has all its fields. A line of spaces has, only if the file is one column of text.
    fn is_empty_row(&self, record: &ByteRecord, written: &[u8]) -> bool {
        let mut columns = self.files.intake.schema.fields().iter().zip(&self.header.columns);
        record.len() == self.header.width
            && (record.len() > 1
                || written.contains(&b'"')
                || columns.any(|(field, at)| at.is_some() && *field.data_type() == DataType::Utf8))
    }

    fn is_row(&self, record: ByteRecord) -> bool {
        self.parse(&[record]).and_then(|rows| self.files.intake.stamp(rows)).is_ok()
    }

    /// A title leaves most fields empty, or does not fit the schema.
    fn looks_like_data(&self, line: &[u8]) -> bool {
        let record = self.header.dialect.fields(line);
        let filled = record.iter().filter(|field| !field.trim_ascii().is_empty()).count();
        2 * filled > record.len() && header::declared_delimiter(line).is_none() && self.is_row(record)
    }

    fn parse(&self, records: &[ByteRecord]) -> Result<Frame> {
        let width = self.header.width;
        for record in records {
            ensure!(record.len() == width, "it has {} fields, and the header {width}", record.len());
        }
        if self.files.spelling.is_inferred {
            for at in self.header.unread() {
                ensure!(
                    records.iter().all(|record| record[at].trim_ascii().is_empty()),
                    "field {} has a value, and none in the header or the first records. Give a schema",
                    at + 1
                );
            }
        }
        let column = |(field, at): (&FieldRef, &Option<usize>)| {
            let Some(at) = *at else { return self.partition.column(field, records.len()) };
            let (is_text, mut texts) =
                (*field.data_type() == DataType::Utf8, StringBuilder::with_capacity(records.len(), 0));
            for record in records {
                let text = str::from_utf8(&record[at])
                    .ok()
                    .with_context(|| format!("column {:?} is not UTF-8", field.name()))?;
                let text = if is_text { text } else { text.trim() };
                texts.append_option(Some(text).filter(|text| !text.is_empty() || (is_text && !field.is_nullable())));
            }
            self.files.spelling.convert(&(Arc::new(texts.finish()) as ArrayRef), field)
        };
        let columns = self.files.intake.schema.fields().iter().zip(&self.header.columns).map(column);
        Ok(Frame::at(columns.collect::<Result<_>>()?, records.len(), time::MIN, &Place::GLOBAL))
    }
}

/// The records for one frame.
struct Batch<'a> {
    table: &'a Table<'a>,
    locator: Locator<'a>,
    records: Vec<ByteRecord>,
    /// The bytes of each.
    spans: Vec<Range<usize>>,
}

impl Records for Batch<'_> {
    fn parse(&self, range: Range<usize>) -> Result<Frame> {
        for span in &self.spans[range.clone()] {
            ensure!(
                !self.table.header.dialect.has_stray_text(&self.locator.text[span.clone()]),
                "a quote is never closed, or one within a quoted field is not doubled"
            );
        }
        self.table.parse(&self.records[range])
    }

    fn describe(&mut self, record: usize) -> (String, String) {
        self.locator.describe(self.spans[record].clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restriction_of_version_1_is_understood() {
        let stored =
            r#"[{"path":"/a","bytes":{"start":3,"end":9},"line":1},{"delimiter":59,"width":3,"columns":[2,0]}]"#;
        let Ok(Stored::<Header, (Piece, Header)>::Version1((piece, header))) = serde_json::from_str(stored) else {
            panic!("it is not read as version 1")
        };
        assert_eq!((piece.bytes, header.width, header.columns), (3..9, 3, vec![Some(2), Some(0)]));
        assert_eq!((header.dialect.delimiter, header.dialect.is_padded), (b';', false));
    }
}
