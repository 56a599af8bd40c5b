//! Sources that a query scans itself, so that it reads only the columns and the parts that it needs.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

/// The settings of a source that may be a [`Table`].
pub trait TableSource: serde::de::DeserializeOwned {
    /// `memo` is what its expansion has remembered. `None` if these settings need the source's own steps.
    fn open(self, memo: &[u8]) -> Result<Option<Arc<dyn Table>>>;
}

/// Rows with no event times, in files. Columns are known by their positions in its schema.
pub trait Table: Send + Sync {
    /// Its columns.
    fn schema(&self) -> &SchemaRef;

    /// Where its files are.
    fn path(&self) -> &str;

    /// Its size, for the planner. No result depends on this.
    fn estimate(&self) -> Result<Estimate>;

    /// Divides it into parts. `keep` is shown the bounds of some `columns`, and says which parts to read.
    fn split(&self, columns: &[usize], keep: &dyn Fn(&Bounds) -> Vec<bool>) -> Result<Splits>;

    /// Reads some columns of a part, so many rows at a time.
    fn read<'a>(
        &'a self,
        split: &[u8],
        columns: &'a [usize],
        batch_rows: usize,
    ) -> Result<Box<dyn Iterator<Item = Result<RecordBatch>> + 'a>>;
}

/// The parts of a table.
#[derive(Default)]
pub struct Splits {
    /// Those to read, each as bytes that only the table understands.
    pub kept: Vec<Vec<u8>>,
    /// The number of the others.
    pub pruned: u64,
}

/// What is certain of some parts of a table. Each array has an item for each part.
pub struct Bounds {
    /// How many rows they have.
    pub rows: UInt64Array,
    /// The columns of which anything is known.
    pub columns: BTreeMap<usize, ColumnBounds>,
}

/// An item is null where it is unknown.
pub struct ColumnBounds {
    /// No value is less. This has the type of the column.
    pub least: ArrayRef,
    /// No value is greater.
    pub greatest: ArrayRef,
    /// How many values are null.
    pub nulls: UInt64Array,
}

/// About how large a table is.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Estimate {
    /// The number of its rows.
    pub rows: usize,
    /// One for each column.
    pub columns: Vec<ColumnEstimate>,
}

/// About what a column holds.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct ColumnEstimate {
    /// What it takes in memory.
    pub bytes: usize,
    /// The least and the greatest of whole numbers, or of dates as days.
    pub range: Option<(i64, i64)>,
}
