//! Reads files of JSON objects: JSON Lines, or arrays.

mod infer;
mod layout;
mod members;

use std::ops::Range;

use anyhow::Result;
use arrow::array::ArrayRef;
use arrow::compute::{is_null, kernels::zip::zip};
use arrow::datatypes::{FieldRef, Schema};
use sponge_coders::time;
use sponge_native::{Context, Graph, Outputs, Residual, Source, Transform, config};
use sponge_rows::{FRAME_ROWS, Frame, Permanent, Place};
use sponge_sql::parse_schema;

use self::layout::Layout;
use self::members::Census;
use super::lines::{self, Locator, Part, Piece, Pieces, Stored};
use super::listing::list;
use super::partition::Partition;
use super::storage::Storage;
use super::text::TextFile;
use crate::records::{Intake, Records, Spelling, read_json, remember_columns};

config! {
    /// Reads JSON objects, one on each line or in an array, from files in UTF-8, plain or with gzip or zstd.
    ReadJson {
        /// A file, a folder or a pattern, local or in s3://, gs:// or az://.
        path: String,
        /// The members to read, as in `id BIGINT NOT NULL, tags VARCHAR[]`. By default all, in types that are inferred.
        schema: Option<String>,
        /// How dates and times are written, as in `%d/%m/%Y`. The default is ISO 8601.
        date_format: Option<String>,
        /// An expression for the event time.
        timestamp: Option<String>,
        /// The name of an output for bad records, which otherwise fail the job.
        error_output: Option<String>,
    }
}

impl Transform for ReadJson {
    fn build(self, graph: &mut Graph<'_>) -> Result<Outputs> {
        let (storage, is_inferred) = (Storage::of(&self.path)?, self.schema.is_none());
        let spelling = Spelling { date_format: self.date_format, decimal_comma: false, is_inferred }.check()?;
        let schema = match &self.schema {
            Some(columns) => parse_schema(columns)?,
            None => remember_columns(graph, || infer::columns(&storage, &self.path, &spelling))?,
        };
        let intake = Intake::new(schema, self.timestamp.as_deref(), self.error_output)?;
        let files = Files { storage, path: self.path, spelling, intake };
        if !is_inferred {
            graph.remember(|| list(&files.storage, &files.path).map(|_| Vec::new()))?;
        }
        graph.source(true, &files.intake.forms(), files)
    }
}

struct Files {
    storage: Storage,
    path: String,
    spelling: Spelling,
    intake: Intake,
}

impl Source for Files {
    fn split(&self) -> Result<Vec<Residual>> {
        let (mut residuals, mut census) = (Vec::new(), Census::new(self.intake.schema.fields()));
        for file in list(&self.storage, &self.path)? {
            let (file, head) = TextFile::inspect(&self.storage, file)?;
            let layout = Layout::of(&head.text);
            residuals.extend(lines::split(&self.storage, &file, head.start, layout.scanner(), &layout)?);
            census.count_partition(&Partition::of(&self.path, file.path()));
            if !census.is_complete() {
                let mut pieces = Pieces::new(&self.storage, &file, head.start, layout.scanner())?;
                while !census.is_complete()
                    && let Some((_, text)) = pieces.next()?
                {
                    census.count(layout.records(text).into_iter().map(|span| &text[span]));
                }
            }
        }
        census.check().map_err(|error| Permanent(format!("{}: {error}", self.path)))?;
        Ok(residuals)
    }

    fn read(&self, restriction: &[u8], context: &mut Context<'_>) -> Result<Vec<Residual>> {
        let (part, layout) = match serde_json::from_slice::<Stored<Layout, Piece>>(restriction)? {
            Stored::Current(restriction) => (restriction.part, restriction.layout),
            Stored::Version1(piece) => (Part::Piece(piece), Layout::Lines),
        };
        part.read(&self.storage, layout.scanner(), |piece, text| {
            let (spans, partition) = (layout.records(text), Partition::of(&self.path, &piece.path));
            let count = spans.len();
            let mut objects = Objects { files: self, partition, locator: Locator::new(piece, text), spans };
            for start in (0..count).step_by(FRAME_ROWS) {
                self.intake.take(&mut objects, start..count.min(start + FRAME_ROWS), time::MIN, context)?;
            }
            Ok(())
        })?;
        Ok(Vec::new())
    }
}

/// The records of one piece.
struct Objects<'a> {
    files: &'a Files,
    partition: Partition,
    locator: Locator<'a>,
    spans: Vec<Range<usize>>,
}

impl Objects<'_> {
    /// The field as records have it. They may leave out what their folder says.
    fn in_records(&self, field: &FieldRef) -> FieldRef {
        let is_nullable = field.is_nullable() || self.partition.has(field.name());
        field.as_ref().clone().with_nullable(is_nullable).into()
    }

    fn fill_from_folder(&self, column: ArrayRef, field: &FieldRef) -> Result<ArrayRef> {
        if !self.partition.has(field.name()) || column.null_count() == 0 {
            return Ok(column);
        }
        Ok(zip(&is_null(&column)?, &self.partition.column(field, column.len())?, &column)?)
    }
}

impl Records for Objects<'_> {
    fn parse(&self, range: Range<usize>) -> Result<Frame> {
        let fields = self.files.intake.schema.fields();
        let records = self.spans[range.clone()].iter().map(|span| &self.locator.text[span.clone()]);
        let schema = Schema::new(Vec::from_iter(fields.iter().map(|field| self.in_records(field))));
        let columns = read_json(records, &schema, &self.files.spelling)?.into_iter().zip(fields);
        let columns = columns.map(|(column, field)| self.fill_from_folder(column, field)).collect::<Result<_>>()?;
        Ok(Frame::at(columns, range.len(), time::MIN, &Place::GLOBAL))
    }

    fn describe(&mut self, record: usize) -> (String, String) {
        self.locator.describe(self.spans[record].clone())
    }
}
