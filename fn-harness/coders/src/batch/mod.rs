//! Elements in Arrow columns.

mod ipc;

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow_array::{Array, BinaryArray, Int64Array};
use arrow_buffer::{Buffer, OffsetBuffer, RunEndBuffer};

use crate::pack::{Pack, Packed};
use crate::time::Millis;

/// Something that must live as long as the batch that refers to it, such as the pages of a large group.
pub type Attachment = Arc<dyn Any + Send + Sync>;

/// One element, in Beam's encodings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Row<'a> {
    /// The key; empty unless the element is a pair.
    pub key: &'a [u8],
    /// The rest of the element.
    pub value: &'a [u8],
    /// Its event time.
    pub timestamp: Millis,
    /// The list of its windows.
    pub windows: &'a [u8],
    /// Its pane.
    pub pane: &'a [u8],
}

/// Neighbouring rows that share their windows and pane.
#[derive(Debug, Clone)]
pub struct Run<'a> {
    /// The rows, counted from the start of the batch.
    pub rows: Range<usize>,
    /// The encoded list of their windows.
    pub windows: &'a [u8],
    /// Their encoded pane.
    pub pane: &'a [u8],
}

/// Windows and panes are run-end encoded over the same runs, since neighbours mostly share both.
#[derive(Debug)]
struct Columns {
    keys: BinaryArray,
    values: BinaryArray,
    timestamps: Int64Array,
    runs: RunEndBuffer<i32>,
    windows: BinaryArray,
    panes: BinaryArray,
    attachments: Vec<Attachment>,
    /// Stands in for `values`, in a batch of one element.
    columnar: Option<Box<ColumnarValue>>,
}

/// A value that is encoded only if somebody asks for its bytes.
#[derive(Debug)]
struct ColumnarValue {
    packed: Packed,
    bytes: usize,
    encoded: OnceLock<BinaryArray>,
}

impl Columns {
    #[inline]
    fn values(&self) -> &BinaryArray {
        self.columnar.as_deref().map_or(&self.values, ColumnarValue::encoded)
    }
}

impl ColumnarValue {
    #[cold]
    fn encoded(&self) -> &BinaryArray {
        self.encoded.get_or_init(|| {
            let mut column = BinaryColumn::default();
            self.packed.write(&mut column.bytes);
            column.end_item();
            column.finish()
        })
    }
}

/// An immutable sequence of elements. Clones and slices share their memory.
#[derive(Debug, Clone)]
pub struct Batch {
    columns: Arc<Columns>,
    rows: Range<usize>,
}

impl Batch {
    /// One element with [`Pack::KEY`], whose value stays in columns for as long as it stays in memory.
    pub fn columnar(packed: Packed, timestamp: Millis, windows: &[u8], pane: &[u8]) -> Self {
        let mut builder = BatchBuilder::default();
        builder.push(Row { key: Pack::KEY, value: &[], timestamp, windows, pane });
        let bytes = packed.packs().iter().map(Pack::bytes).sum();
        let columnar = Some(Box::new(ColumnarValue { packed, bytes, encoded: OnceLock::new() }));
        Self { columns: Arc::new(Columns { columnar, ..builder.into_columns() }), rows: 0..1 }
    }

    /// The value of its one element, if that is [columnar](Self::columnar).
    pub fn packed(&self) -> Option<&Packed> {
        self.columns.columnar.as_ref().filter(|_| !self.is_empty()).map(|value| &value.packed)
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// About how much memory the elements take, which is also about their size on the wire.
    pub fn bytes(&self) -> usize {
        let span =
            |column: &BinaryArray| column.value_offsets()[self.rows.end] - column.value_offsets()[self.rows.start];
        let shared = self.columns.windows.values().len() * self.len() / self.columns.keys.len().max(1);
        let columnar = self.columns.columnar.as_ref().map_or(0, |value| value.bytes);
        span(&self.columns.keys) as usize + span(&self.columns.values) as usize + 16 * self.len() + shared + columnar
    }

    /// What it keeps alive, for any of the rows that it was built with.
    pub fn attachments(&self) -> &[Attachment] {
        &self.columns.attachments
    }

    /// The given rows.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        assert!(rows.start <= rows.end && rows.end <= self.len());
        Self { columns: self.columns.clone(), rows: self.rows.start + rows.start..self.rows.start + rows.end }
    }

    /// The key of a row.
    #[inline]
    pub fn key(&self, row: usize) -> &[u8] {
        self.columns.keys.value(self.rows.start + row)
    }

    /// The value of a row.
    #[inline]
    pub fn value(&self, row: usize) -> &[u8] {
        self.columns.values().value(self.rows.start + row)
    }

    /// The timestamp of a row.
    #[inline]
    pub fn timestamp(&self, row: usize) -> Millis {
        self.columns.timestamps.value(self.rows.start + row)
    }

    /// A whole row. This searches for its run, so prefer [`Self::for_each`] to read many.
    pub fn row(&self, row: usize) -> Row<'_> {
        let run = self.columns.runs.get_physical_index(self.rows.start + row);
        self.row_in(row, self.columns.windows.value(run), self.columns.panes.value(run))
    }

    #[inline]
    fn row_in<'a>(&'a self, row: usize, windows: &'a [u8], pane: &'a [u8]) -> Row<'a> {
        Row { key: self.key(row), value: self.value(row), timestamp: self.timestamp(row), windows, pane }
    }

    /// The runs, in order.
    pub fn runs(&self) -> impl Iterator<Item = Run<'_>> {
        let Columns { runs, windows, panes, .. } = &*self.columns;
        let (mut run, mut start) = (runs.get_physical_index(self.rows.start), 0);
        std::iter::from_fn(move || {
            (start < self.len()).then(|| {
                let end = (runs.values()[run] as usize - self.rows.start).min(self.len());
                let found = Run { rows: start..end, windows: windows.value(run), pane: panes.value(run) };
                (run, start) = (run + 1, end);
                found
            })
        })
    }

    /// Visits each row, in order.
    #[inline]
    pub fn for_each<'a>(&'a self, mut visit: impl FnMut(Row<'a>)) {
        for run in self.runs() {
            for row in run.rows {
                visit(self.row_in(row, run.windows, run.pane));
            }
        }
    }
}

#[derive(Debug)]
struct BinaryColumn {
    offsets: Vec<i32>,
    bytes: Vec<u8>,
}

impl Default for BinaryColumn {
    fn default() -> Self {
        Self { offsets: vec![0], bytes: Vec::new() }
    }
}

impl BinaryColumn {
    #[inline]
    fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.end_item();
    }

    #[inline]
    fn end_item(&mut self) {
        self.offsets.push(self.bytes.len() as i32);
    }

    #[inline]
    fn last_is(&self, bytes: &[u8]) -> bool {
        matches!(self.offsets[..], [.., start, _] if self.bytes[start as usize..] == *bytes)
    }

    fn finish(self) -> BinaryArray {
        BinaryArray::new(OffsetBuffer::new(fitted(self.offsets).into()), Buffer::from_vec(fitted(self.bytes)), None)
    }
}

/// Batches wait in queues and state, where spare capacity would be lost memory.
fn fitted<T>(mut items: Vec<T>) -> Vec<T> {
    items.shrink_to_fit();
    items
}

/// Collects rows into a [`Batch`]. A column holds under 2 GiB, so finish it once it [is full](Self::is_full).
#[derive(Debug, Default)]
pub struct BatchBuilder {
    keys: BinaryColumn,
    values: BinaryColumn,
    timestamps: Vec<Millis>,
    run_starts: Vec<i32>,
    windows: BinaryColumn,
    panes: BinaryColumn,
    attachments: Vec<Attachment>,
}

impl BatchBuilder {
    const FULL_BYTES: usize = 1 << 20;

    /// Adds a row.
    #[inline]
    pub fn push(&mut self, row: Row<'_>) {
        self.push_with(row, |_| {});
    }

    /// Adds a row whose value goes on with what `rest` appends.
    #[inline]
    pub fn push_with(&mut self, row: Row<'_>, rest: impl FnOnce(&mut Vec<u8>)) {
        if !(self.windows.last_is(row.windows) && self.panes.last_is(row.pane)) {
            self.run_starts.push(self.timestamps.len() as i32);
            self.windows.push(row.windows);
            self.panes.push(row.pane);
        }
        self.keys.push(row.key);
        self.values.bytes.extend_from_slice(row.value);
        rest(&mut self.values.bytes);
        self.values.end_item();
        self.timestamps.push(row.timestamp);
    }

    /// Keeps `attachment` alive as long as the batch.
    pub fn attach(&mut self, attachment: Attachment) {
        self.attachments.push(attachment);
    }

    /// Whether the batch has reached the size that operators like.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.keys.bytes.len() + self.values.bytes.len() + self.windows.bytes.len() + 16 * self.timestamps.len()
            >= Self::FULL_BYTES
    }

    /// Takes the rows so far, if there are any.
    pub fn finish(&mut self) -> Option<Batch> {
        let len = self.timestamps.len();
        if len == 0 {
            return None;
        }
        Some(Batch { columns: Arc::new(std::mem::take(self).into_columns()), rows: 0..len })
    }

    /// It must have a row.
    fn into_columns(self) -> Columns {
        let Self { keys, values, timestamps, run_starts, windows, panes, attachments } = self;
        let len = timestamps.len();
        let run_ends: Vec<_> = run_starts[1..].iter().copied().chain([len as i32]).collect();
        Columns {
            keys: keys.finish(),
            values: values.finish(),
            timestamps: fitted(timestamps).into(),
            runs: RunEndBuffer::new(run_ends.into(), 0, len),
            windows: windows.finish(),
            panes: panes.finish(),
            attachments,
            columnar: None,
        }
    }
}
