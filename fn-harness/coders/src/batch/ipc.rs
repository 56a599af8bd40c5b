//! A batch as an Arrow IPC stream, which is how it travels between hosts and waits on disk.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::{Array, ArrayRef, BinaryArray, Int32Array, RecordBatch, RunArray};
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::ArrowError;

use super::{Attachment, Batch, Columns};
use crate::DecodeError;

/// About what the schema and the headers take.
const FRAMING_BYTES: usize = 2048;

impl Batch {
    /// Its rows, without its attachments.
    pub fn to_ipc(&self) -> Vec<u8> {
        self.write_ipc().unwrap_or_else(|error| unreachable!("the columns of a batch fit each other: {error}"))
    }

    fn write_ipc(&self) -> Result<Vec<u8>, ArrowError> {
        let (Columns { keys, timestamps, runs, windows, panes, .. }, start) = (&*self.columns, self.rows.start);
        let ends = Int32Array::from_iter_values(self.runs().map(|run| run.rows.end as i32));
        let by_run = |column: &BinaryArray| {
            let values = column.slice(runs.get_physical_index(start), ends.len());
            RunArray::try_new(&ends, &values).map(|runs| Arc::new(runs) as ArrayRef)
        };
        let record = RecordBatch::try_from_iter([
            ("key", Arc::new(keys.slice(start, self.len())) as ArrayRef),
            ("value", Arc::new(self.columns.values().slice(start, self.len()))),
            ("timestamp", Arc::new(timestamps.slice(start, self.len()))),
            ("windows", by_run(windows)?),
            ("pane", by_run(panes)?),
        ])?;
        let mut writer = StreamWriter::try_new(Vec::with_capacity(self.bytes() + FRAMING_BYTES), &record.schema())?;
        writer.write(&record)?;
        writer.into_inner()
    }

    /// Reads what [`Self::to_ipc`] wrote. The batch keeps `bytes` as its memory.
    pub fn from_ipc(bytes: Vec<u8>, attachments: Vec<Attachment>) -> Result<Self, DecodeError> {
        let record = StreamDecoder::new().decode(&mut Buffer::from_vec(bytes)).ok().flatten();
        let columns = record.and_then(|record| columns_of(&record, attachments));
        let columns = columns.ok_or(DecodeError::Invalid("Arrow batch"))?;
        Ok(Self { rows: 0..columns.keys.len(), columns: Arc::new(columns) })
    }
}

fn columns_of(record: &RecordBatch, attachments: Vec<Attachment>) -> Option<Columns> {
    let [keys, values, timestamps, windows, panes] = record.columns() else { return None };
    let (windows, panes) = (windows.as_run_opt::<Int32Type>()?, panes.as_run_opt::<Int32Type>()?);
    let binary = |column: &ArrayRef| column.as_binary_opt::<i32>().cloned();
    (!keys.is_empty() && windows.run_ends().values() == panes.run_ends().values()).then_some(Columns {
        keys: binary(keys)?,
        values: binary(values)?,
        timestamps: timestamps.as_primitive_opt::<Int64Type>()?.clone(),
        runs: windows.run_ends().clone(),
        windows: binary(windows.values())?,
        panes: binary(panes.values())?,
        attachments,
        columnar: None,
    })
}

#[cfg(test)]
mod tests {
    use crate::{Batch, BatchBuilder, Row};

    fn rows(batch: &Batch) -> Vec<Row<'_>> {
        let mut rows = Vec::new();
        batch.for_each(|row| rows.push(row));
        rows
    }

    #[test]
    fn any_slice_comes_back_and_a_cut_stream_does_not() {
        for seed in 0..200 {
            let (mut rng, mut builder) = (fastrand::Rng::with_seed(seed), BatchBuilder::default());
            let count = rng.usize(1..40);
            for _ in 0..count {
                let (key, value) = (vec![rng.u8(..); rng.usize(..3)], vec![rng.u8(..); rng.usize(..9)]);
                let (windows, pane) = (&[rng.u8(..5) / 4], &[rng.u8(..5) / 4]);
                builder.push(Row { key: &key, value: &value, timestamp: rng.i64(..), windows, pane });
            }
            let start = rng.usize(..count);
            let slice = builder.finish().unwrap().slice(start..rng.usize(start + 1..=count));
            let ipc = slice.to_ipc();
            assert!(Batch::from_ipc(ipc[..ipc.len() / 2].to_vec(), Vec::new()).is_err());
            assert_eq!(rows(&Batch::from_ipc(ipc, Vec::new()).unwrap()), rows(&slice), "seed {seed}");
        }
    }
}
