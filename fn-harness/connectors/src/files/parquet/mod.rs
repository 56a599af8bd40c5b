//! Reads Parquet files, a row group at a time.

mod fetched;
mod footer;
mod schema;

use std::collections::HashMap;

use anyhow::{Context as _, Result, ensure};
use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Fields, Schema};
use parking_lot::Mutex;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use sponge_coders::time;
use sponge_native::{Context, Graph, Outputs, Residual, Source, Transform, config};
use sponge_rows::pack::{read_ipc, write_ipc};
use sponge_rows::{FRAME_ROWS, Frame, Permanent, Place};

use self::fetched::Fetched;
use super::listing::list;
use super::partition::{self, Partition};
use super::storage::{File, Storage};
use crate::records::Intake;

/// The files whose footers are kept.
const MOST_FOOTERS: usize = 16;

config! {
    /// Reads Parquet files, with the columns that any of them or their folders have.
    ReadParquet {
        /// A file, a folder or a pattern, local or s3://BUCKET/KEY.
        path: String,
        /// The columns to read, by default all.
        columns: Option<Vec<String>>,
        /// An expression for the event time.
        timestamp: Option<String>,
    }
}

impl Transform for ReadParquet {
    fn build(self, graph: &mut Graph<'_>) -> Result<Outputs> {
        let storage = Storage::of(&self.path)?;
        let empty = graph.remember(|| {
            let (schema, mut empty) = (Schema::new(self.all_fields(&storage)?), Vec::new());
            write_ipc(&RecordBatch::new_empty(schema.into()), &mut empty).map(|()| empty)
        })?;
        let all = read_ipc(&empty)?.schema();
        let field = |name: &String| Ok(all.fields()[all.index_of(name)?].clone());
        let fields = self
            .columns
            .map_or(Ok(all.fields().clone()), |names| names.iter().map(field).collect::<Result<Fields>>())?;
        let intake = Intake::new(sponge_rows::portable(&fields)?, self.timestamp.as_deref(), None)?;
        graph.source(true, &intake.forms(), Files { storage, path: self.path, intake, footers: Mutex::default() })
    }
}

impl ReadParquet {
    /// The columns of all files, and then those of their folders. Only those that are read need to agree.
    fn all_fields(&self, storage: &Storage) -> Result<Fields> {
        let (files, mut all) = (list(storage, &self.path)?, None::<Fields>);
        let is_read = |name: &String| self.columns.as_ref().is_none_or(|names| names.contains(name));
        footer::read_each(storage, &files, |file, footer| {
            let own = footer.schema().fields();
            let before = all.get_or_insert_with(|| own.clone());
            if before != own {
                let own = own.iter().map(|field| match before.find(field.name()) {
                    Some((_, known)) if !is_read(field.name()) => known.clone(),
                    _ => field.clone(),
                });
                *before = schema::merge(before, &own.collect()).with_context(|| file.path.clone())?;
            }
            Ok(())
        })?;
        let all = all.unwrap_or_default();
        let partitions = Vec::from_iter(files.iter().map(|file| Partition::of(&self.path, &file.path)));
        let of_folders = partition::fields(&partitions).into_iter().filter(|field| all.find(field.name()).is_none());
        Ok(all.iter().cloned().chain(of_folders.map(FieldRef::new)).collect())
    }
}

struct Files {
    storage: Storage,
    path: String,
    intake: Intake,
    footers: Mutex<HashMap<String, ArrowReaderMetadata>>,
}

impl Files {
    fn footer(&self, file: &File) -> Result<ArrowReaderMetadata> {
        if let Some(known) = self.footers.lock().get(&file.path) {
            return Ok(known.clone());
        }
        let footer = footer::read(&self.storage, file)?;
        self.keep(file, &footer);
        Ok(footer)
    }

    fn keep(&self, file: &File, footer: &ArrowReaderMetadata) {
        let mut footers = self.footers.lock();
        if footers.len() == MOST_FOOTERS {
            footers.clear();
        }
        footers.insert(file.path.clone(), footer.clone());
    }

    /// The rows of a batch of one file, in the columns of all.
    fn arrange(&self, batch: &RecordBatch, partition: &Partition) -> Result<Frame> {
        let (wanted, rows) = (&self.intake.schema, batch.num_rows());
        let column = |field: &FieldRef| match batch.column_by_name(field.name()) {
            Some(column) => schema::widen(column, field).with_context(|| format!("column {:?}", field.name())),
            None => partition.column(field, rows),
        };
        let columns = wanted.fields().iter().map(column).collect::<Result<_>>()?;
        self.intake.stamp(Frame::at(columns, rows, time::MIN, &Place::GLOBAL))
    }
}

impl Source for Files {
    fn split(&self) -> Result<Vec<Residual>> {
        let mut residuals = Vec::new();
        footer::read_each(&self.storage, &list(&self.storage, &self.path)?, |file, footer| {
            self.keep(file, &footer);
            for (index, group) in footer.metadata().row_groups().iter().enumerate() {
                residuals.push(Residual::new(&(file, index), group.num_rows() as f64)?);
            }
            Ok(())
        })?;
        Ok(residuals)
    }

    fn read(&self, restriction: &[u8], context: &mut Context<'_>) -> Result<Vec<Residual>> {
        let (file, index): (File, usize) = serde_json::from_slice(restriction)?;
        let refusal = |cause: &dyn std::fmt::Display| Permanent(format!("{}, row group {index}: {cause:#}", file.path));
        let (footer, partition) = (self.footer(&file)?, Partition::of(&self.path, &file.path));
        let group = footer.metadata().row_groups().get(index).ok_or_else(|| refusal(&"the file has changed"))?;
        let roots = self.intake.schema.fields().iter().filter_map(|field| footer.schema().index_of(field.name()).ok());
        let (mask, mut ranges) = (ProjectionMask::roots(footer.parquet_schema(), roots), Vec::new());
        for (_, chunk) in group.columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf)) {
            let (start, length) = chunk.byte_range();
            ranges.push((start, self.storage.read(&file.path, start..start.saturating_add(length).min(file.size))?));
        }
        let (expected, mut found) = (group.num_rows(), 0);
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(Fetched { size: file.size, ranges }, footer);
        let reader = reader.with_row_groups(vec![index]).with_projection(mask).with_batch_size(FRAME_ROWS).build();
        for batch in reader.map_err(|error| refusal(&error))? {
            let batch = batch.map_err(|error| refusal(&error))?;
            found += batch.num_rows() as i64;
            context.emit(self.arrange(&batch, &partition).map_err(|error| refusal(&error))?)?;
        }
        ensure!(found == expected, refusal(&format!("it has {found} rows, and its footer says {expected}")));
        Ok(Vec::new())
    }
}
