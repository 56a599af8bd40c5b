//! Divides rows among folders that are named after their values, as in Hive's `year=2024/shop=north/`.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use arrow::datatypes::{Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use sponge_rows::{Frame, Permanent};

use crate::files::partition::folder_name;

/// What file systems allow for a name.
const MOST_NAME_BYTES: usize = 255;
/// Buckets allow 1,024 for a key, which also has the path and the name of the file.
const MOST_FOLDERS_BYTES: usize = 768;

#[derive(Clone)]
pub(super) struct Partitioning {
    schema: SchemaRef,
    /// The columns that name the folders, from the outermost.
    in_folders: Vec<usize>,
    in_files: Vec<usize>,
}

impl Partitioning {
    pub fn new(schema: &SchemaRef, partition_by: &[String]) -> Result<Self> {
        let mut in_folders = Vec::new();
        for name in partition_by {
            let Some((index, field)) = schema.column_with_name(name) else {
                let names = Vec::from_iter(schema.fields().iter().map(|field| field.name()));
                bail!("partition_by names {name:?}, and the columns are {names:?}")
            };
            let kind = field.data_type();
            ensure!(!kind.is_nested() && !kind.is_binary(), "column {name:?} is of type {kind}, which names no folder");
            ensure!(!in_folders.contains(&index), "partition_by names {name:?} twice");
            in_folders.push(index);
        }
        let in_files = Vec::from_iter((0..schema.fields().len()).filter(|index| !in_folders.contains(index)));
        ensure!(in_folders.is_empty() || !in_files.is_empty(), "partition_by leaves no column for the files");
        Ok(Self { schema: schema.clone(), in_folders, in_files })
    }

    pub fn has_folders(&self) -> bool {
        !self.in_folders.is_empty()
    }

    pub fn schema_of_files(&self) -> Result<SchemaRef> {
        Ok(Arc::new(Schema::project(&self.schema, &self.in_files)?))
    }

    /// The rows of each folder, without the columns that name it. Its path is empty, or ends with a slash.
    pub fn divide(&self, rows: Frame) -> Result<Vec<(String, Frame)>> {
        if !self.has_folders() {
            return Ok(vec![(String::new(), rows)]);
        }
        let columns = |indices: &[usize]| Vec::from_iter(indices.iter().map(|&index| rows.columns[index].clone()));
        let keys = columns(&self.in_folders);
        let converter = RowConverter::new(keys.iter().map(|key| SortField::new(key.data_type().clone())).collect())?;
        let encoded = converter.convert_columns(&keys)?;
        let (mut numbers, mut first_rows, mut parts) = (HashMap::new(), Vec::new(), Vec::with_capacity(rows.len()));
        for (row, key) in encoded.iter().enumerate() {
            parts.push(*numbers.entry(key).or_insert_with(|| {
                first_rows.push(row);
                first_rows.len() - 1
            }));
        }
        let divided = rows.with(columns(&self.in_files)).split(&parts, first_rows.len())?;
        divided.into_iter().map(|(part, its_rows)| Ok((self.folder_of(&rows, first_rows[part])?, its_rows))).collect()
    }

    fn folder_of(&self, rows: &Frame, row: usize) -> Result<String> {
        let (options, mut path) = (FormatOptions::new().with_timestamp_format(Some("%F %T%.f")), String::new());
        for &index in &self.in_folders {
            let (name, column) = (self.schema.field(index).name(), &rows.columns[index]);
            let refusal =
                |cause: &dyn std::fmt::Display| Permanent(format!("column {name:?} names no folder: {cause}"));
            let formatter = ArrayFormatter::try_new(column, &options)?;
            let value = column.is_valid(row).then(|| formatter.value(row).try_to_string());
            let folder = folder_name(name, value.transpose().map_err(|error| refusal(&error))?.as_deref());
            path += &folder;
            path.push('/');
            ensure!(
                folder.len() <= MOST_NAME_BYTES && path.len() <= MOST_FOLDERS_BYTES,
                refusal(&format_args!(
                    "{folder:.60}… is too long. A name has up to {MOST_NAME_BYTES} bytes, and all {MOST_FOLDERS_BYTES}"
                ))
            );
        }
        Ok(path)
    }

    /// Refuses the `path` of rows that an earlier job has divided by other columns, and so has taken those out of.
    pub fn check(&self, path: &str) -> Result<()> {
        let folders = Vec::from_iter(path.split_terminator('/'));
        let starts = self.in_folders.iter().map(|&index| folder_name(self.schema.field(index).name(), Some("")));
        ensure!(
            folders.len() == starts.len()
                && folders.iter().zip(starts).all(|(folder, start)| folder.starts_with(&start)),
            Permanent("it has rows to write from before, so partition_by cannot change yet. Drain the job".into())
        );
        Ok(())
    }
}
