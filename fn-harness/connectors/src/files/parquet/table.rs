//! Parquet files as one table, whose parts are their row groups.

use std::collections::HashMap;
use std::fmt::Display;

use anyhow::{Context, Result};
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use sponge_native::{Bounds, Estimate, Splits, Table};
use sponge_rows::{Permanent, frame};

use super::fetched::Fetched;
use super::{footer, schema, statistics};
use crate::files::listing::list;
use crate::files::partition::Partition;
use crate::files::storage::{File, Storage};

/// The files whose footers are kept.
const MOST_FOOTERS: usize = 16;
/// An estimate reads the footers of about so many files.
const SAMPLED_FILES: usize = 16;

pub(super) struct Files {
    storage: Storage,
    path: String,
    schema: SchemaRef,
    footers: Mutex<HashMap<String, ArrowReaderMetadata>>,
}

pub(super) fn refusal(file: &File, row_group: usize, cause: &dyn Display) -> Permanent {
    Permanent(format!("{}, row group {row_group}: {cause:#}", file.path))
}

impl Files {
    pub fn new(storage: Storage, path: String, schema: SchemaRef) -> Self {
        Self { storage, path, schema, footers: Mutex::default() }
    }

    /// Lists the files anew, and visits their footers.
    pub fn each_footer(&self, mut visit: impl FnMut(&File, &ArrowReaderMetadata) -> Result<()>) -> Result<()> {
        footer::read_each(&self.storage, &list(&self.storage, &self.path)?, |file, footer| {
            self.keep(file, &footer);
            visit(file, &footer)
        })
    }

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

    /// The rows of a batch of one file, in these `columns` of all.
    fn arrange(&self, batch: &RecordBatch, columns: &[usize], partition: &Partition) -> Result<RecordBatch> {
        let column = |&index: &usize| {
            let field = self.schema.field(index);
            match batch.column_by_name(field.name()) {
                Some(column) => schema::widen(column, field).with_context(|| format!("column {:?}", field.name())),
                None => partition.column(field, batch.num_rows()),
            }
        };
        frame::batch(columns.iter().map(column).collect::<Result<_>>()?, batch.num_rows())
    }
}

impl Table for Files {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn path(&self) -> &str {
        &self.path
    }

    fn estimate(&self) -> Result<Estimate> {
        let files = list(&self.storage, &self.path)?;
        let sample = Vec::from_iter(files.iter().step_by(files.len().div_ceil(SAMPLED_FILES)).cloned());
        let mut estimate = Estimate { rows: 0, columns: vec![Default::default(); self.schema.fields().len()] };
        footer::read_each(&self.storage, &sample, |_, footer| {
            statistics::add_to_estimate(&mut estimate, &self.schema, &footer);
            Ok(())
        })?;
        let size = |files: &[File]| files.iter().map(|file| file.size as f64).sum::<f64>();
        let scale = |count: &mut usize| *count = (*count as f64 * size(&files) / size(&sample)) as usize;
        scale(&mut estimate.rows);
        estimate.columns.iter_mut().for_each(|column| scale(&mut column.bytes));
        Ok(estimate)
    }

    fn split(&self, columns: &[usize], keep: &dyn Fn(&Bounds) -> Vec<bool>) -> Result<Splits> {
        let mut splits = Splits::default();
        self.each_footer(|file, footer| {
            let bounds = statistics::bounds(&self.schema, columns, footer, &Partition::of(&self.path, &file.path));
            for (index, is_kept) in keep(&bounds).into_iter().enumerate() {
                if is_kept {
                    splits.kept.push(serde_json::to_vec(&(file, index))?);
                } else {
                    splits.pruned += 1;
                }
            }
            Ok(())
        })?;
        Ok(splits)
    }

    fn read<'a>(
        &'a self,
        split: &[u8],
        columns: &'a [usize],
        batch_rows: usize,
    ) -> Result<Box<dyn Iterator<Item = Result<RecordBatch>> + 'a>> {
        let (file, index): (File, usize) = serde_json::from_slice(split)?;
        let (footer, partition) = (self.footer(&file)?, Partition::of(&self.path, &file.path));
        let group = footer.metadata().row_groups().get(index);
        let group = group.ok_or_else(|| refusal(&file, index, &"the file has changed"))?;
        let roots = columns.iter().filter_map(|&it| footer.schema().index_of(self.schema.field(it).name()).ok());
        let (mask, mut ranges) = (ProjectionMask::roots(footer.parquet_schema(), roots), Vec::new());
        for (_, chunk) in group.columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf)) {
            let (start, length) = chunk.byte_range();
            ranges.push((start, self.storage.read(&file.path, start..start.saturating_add(length).min(file.size))?));
        }
        let (expected, mut found) = (group.num_rows(), 0);
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(Fetched { size: file.size, ranges }, footer);
        let reader = reader.with_row_groups(vec![index]).with_projection(mask).with_batch_size(batch_rows).build();
        let mut reader = reader.map_err(|error| refusal(&file, index, &error))?;
        Ok(Box::new(std::iter::from_fn(move || {
            let batch = match reader.next() {
                Some(batch) => batch.map_err(Into::into).and_then(|batch| self.arrange(&batch, columns, &partition)),
                None if found == expected => return None,
                None => Err(anyhow::anyhow!("it has {found} rows, and its footer says {expected}")),
            };
            found += batch.as_ref().map_or(0, |batch| batch.num_rows() as i64);
            Some(batch.map_err(|error| refusal(&file, index, &error).into()))
        })))
    }
}
