//! Reads Avro files, a range of blocks at a time.

mod blocks;

use std::collections::HashSet;
use std::ops::Range;

use anyhow::{Context as _, Result, bail, ensure};
use arrow::array::RecordBatch;
use arrow::datatypes::{Field, FieldRef, Fields};
use serde::{Deserialize, Serialize};
use sponge_coders::time;
use sponge_native::{Context, Graph, Outputs, Residual, Source, Transform, config};
use sponge_rows::{FRAME_ROWS, Frame, Permanent, Place};

use self::blocks::{Blocks, Header, damage};
use super::listing::list;
use super::parquet::schema::merge;
use super::partition::{self, Partition};
use super::storage::{File, Storage};
use crate::avro::{Decoder, convert};
use crate::records::{Intake, remember_columns};

const RANGE_BYTES: u64 = 8 << 20;
/// A frame ends once it has this much of records.
const FRAME_BYTES: usize = 8 << 20;
const RESTRICTION_VERSION: u32 = 1;

config! {
    /// Reads Avro files, with the columns that any of them or their folders have.
    ReadAvro {
        /// A file, a folder or a pattern, local or in s3://, gs:// or az://.
        path: String,
        /// The columns to read, by default all.
        columns: Option<Vec<String>>,
        /// An expression for the event time.
        timestamp: Option<String>,
    }
}

impl Transform for ReadAvro {
    fn build(self, graph: &mut Graph<'_>) -> Result<Outputs> {
        let storage = Storage::of(&self.path)?;
        let schema = remember_columns(graph, || self.fields(&storage))?;
        let intake = Intake::new(schema, self.timestamp.as_deref(), None)?;
        graph.source(true, &intake.forms(), Files { storage, path: self.path, intake })
    }
}

impl ReadAvro {
    /// The columns of all files, and then those of their folders. Only those that are read need to agree.
    fn fields(&self, storage: &Storage) -> Result<Fields> {
        let (files, mut schemas, mut names) = (list(storage, &self.path)?, HashSet::new(), Vec::new());
        let is_read = |field: &&FieldRef| self.columns.as_ref().is_none_or(|names| names.contains(field.name()));
        let mut merged = None::<Fields>;
        for file in &files {
            let schema = Header::read(storage, file)?.schema;
            if schemas.insert(schema.clone()) {
                let all = Decoder::new(&schema, None).with_context(|| file.path.clone())?.fields();
                names = Vec::from_iter(all.iter().map(|field| field.name().clone()));
                let own = sponge_rows::portable(&all.iter().filter(is_read).cloned().collect())
                    .with_context(|| format!("{} has a column that `columns` must leave out", file.path))?;
                let before = merged.as_ref().unwrap_or(own.fields());
                merged = Some(merge(before, own.fields()).with_context(|| file.path.clone())?);
            }
        }
        let of_files = merged.unwrap_or_default();
        let partitions = Vec::from_iter(files.iter().map(|file| Partition::of(&self.path, &file.path)));
        let of_folders = partition::fields(&partitions).into_iter().filter(|it| of_files.find(it.name()).is_none());
        let all = Fields::from_iter(of_files.iter().cloned().chain(of_folders.map(FieldRef::new)));
        let Some(columns) = &self.columns else { return Ok(all) };
        let field = |name: &String| match all.find(name) {
            Some((_, field)) => Ok(field.clone()),
            None => bail!("there is no column {name:?}. Those of a file are {names:?}"),
        };
        columns.iter().map(field).collect()
    }
}

#[derive(Serialize, Deserialize)]
struct Restriction {
    version: u32,
    file: File,
    bytes: Range<u64>,
}

struct Files {
    storage: Storage,
    path: String,
    intake: Intake,
}

impl Files {
    /// The rows of a batch of one file, in the columns of all.
    fn arrange(&self, batch: &RecordBatch, file: &File) -> Result<Frame> {
        let (partition, rows) = (Partition::of(&self.path, &file.path), batch.num_rows());
        let column = |field: &Field| match batch.column_by_name(field.name()) {
            Some(column) => convert(column, field),
            None => partition.column(field, rows),
        };
        let columns = self.intake.schema.fields().iter().map(|field| column(field)).collect::<Result<_>>()?;
        self.intake.stamp(Frame::at(columns, rows, time::MIN, &Place::GLOBAL))
    }
}

impl Source for Files {
    fn split(&self) -> Result<Vec<Residual>> {
        let mut residuals = Vec::new();
        for file in list(&self.storage, &self.path)? {
            for start in (0..file.size).step_by(RANGE_BYTES as usize) {
                let bytes = start..file.size.min(start + RANGE_BYTES);
                let size = (bytes.end - bytes.start) as f64;
                let restriction = Restriction { version: RESTRICTION_VERSION, file: file.clone(), bytes };
                residuals.push(Residual::new(&restriction, size)?);
            }
        }
        Ok(residuals)
    }

    fn read(&self, restriction: &[u8], context: &mut Context<'_>) -> Result<Vec<Residual>> {
        let Restriction { version, file, bytes } = serde_json::from_slice(restriction)?;
        ensure!(version == RESTRICTION_VERSION, Permanent("its work is in a format of a later release".into()));
        let refusal = |error: anyhow::Error| Permanent(format!("{}: {error:#}", file.path));
        let header = Header::read(&self.storage, &file)?;
        let (mut decoder, mut held_bytes) = (Decoder::new(&header.schema, None).map_err(refusal)?, 0);
        let mut emit = |decoder: &mut Decoder| {
            context.emit(decoder.flush().and_then(|batch| self.arrange(&batch, &file)).map_err(refusal)?)
        };
        let range = bytes.start.max(header.first_marker)..bytes.end;
        Blocks::visit(&self.storage, &file, &header, range, |records, mut block| {
            for _ in 0..records {
                let before = block.len();
                decoder.add(&mut block).map_err(|error| damage(&file, error))?;
                held_bytes += before - block.len();
                if decoder.len() >= FRAME_ROWS || held_bytes >= FRAME_BYTES {
                    emit(&mut decoder)?;
                    held_bytes = 0;
                }
            }
            ensure!(block.is_empty(), damage(&file, "a block has more than its records"));
            Ok(())
        })?;
        emit(&mut decoder)?;
        Ok(Vec::new())
    }
}
