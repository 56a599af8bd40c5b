//! The uncommitted output of a step, already divided among the lanes that will read it.

use sponge_coders::{Attachment, Batch, BatchBuilder, KEY_GROUPS, Row, key_group};

use crate::context::TaskContext;

#[derive(Default)]
struct Part {
    builder: BatchBuilder,
    full: Vec<Batch>,
}

/// A batch for lane `part` of the readers of `output` that want it in `parts` parts.
pub(crate) struct Parcel {
    pub output: usize,
    pub parts: usize,
    pub part: usize,
    pub batch: Batch,
}

/// By output, by partitioning, by part.
pub(crate) struct Outbox {
    outputs: Vec<Vec<Vec<Part>>>,
    bytes: usize,
}

impl Outbox {
    /// A step should end once it has produced this much.
    pub const ENOUGH_BYTES: usize = 16 << 20;

    pub fn new(task: &TaskContext) -> Self {
        let parts = |&count: &usize| (0..count).map(|_| Part::default()).collect();
        Self {
            outputs: task.outputs.iter().map(|output| output.partitionings.iter().map(parts).collect()).collect(),
            bytes: 0,
        }
    }

    /// About how much it holds.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn push(&mut self, output: usize, row: Row<'_>) {
        self.push_with(output, row, 0, |_| {});
    }

    /// Adds a row whose value goes on with the `size` bytes that `rest` appends.
    #[inline]
    pub fn push_with(&mut self, output: usize, row: Row<'_>, size: usize, rest: impl Fn(&mut Vec<u8>)) {
        self.bytes += row.key.len() + row.value.len() + size + 16;
        for parts in &mut self.outputs[output] {
            push(parts, row, &rest);
        }
    }

    /// Adds a batch, which is copied only for readers that want it by key.
    pub fn push_batch(&mut self, output: usize, batch: &Batch) {
        self.bytes += batch.bytes();
        for parts in &mut self.outputs[output] {
            if let [only] = &mut parts[..] {
                only.full.extend(only.builder.finish().into_iter().chain([batch.clone()]));
            } else {
                batch.for_each(|row| push(parts, row, |_| {}));
            }
        }
    }

    /// Keeps `attachment` alive with the next row of an output that nobody reads by key.
    pub fn attach(&mut self, output: usize, attachment: &Attachment) {
        self.outputs[output].iter_mut().flatten().for_each(|part| part.builder.attach(attachment.clone()));
    }

    /// Adds all of another outbox of the same task.
    pub fn append(&mut self, other: Self) {
        self.bytes += other.bytes;
        for (part, other) in
            self.outputs.iter_mut().flatten().flatten().zip(other.outputs.into_iter().flatten().flatten())
        {
            part.full.extend(part.builder.finish().into_iter().chain(other.full));
            part.builder = other.builder;
        }
    }

    pub fn take(&mut self) -> Vec<Parcel> {
        let mut parcels = Vec::new();
        for (output, partitionings) in self.outputs.iter_mut().enumerate() {
            for partitioning in partitionings {
                let parts = partitioning.len();
                for (part, Part { builder, full }) in partitioning.iter_mut().enumerate() {
                    parcels.extend(full.drain(..).chain(builder.finish()).map(|batch| Parcel {
                        output,
                        parts,
                        part,
                        batch,
                    }));
                }
            }
        }
        self.bytes = 0;
        parcels
    }
}

/// Each part is a range of key groups.
#[inline]
fn push(parts: &mut [Part], row: Row<'_>, rest: impl FnOnce(&mut Vec<u8>)) {
    let index = if parts.len() == 1 { 0 } else { key_group(row.key) * parts.len() / KEY_GROUPS };
    let part = &mut parts[index];
    part.builder.push_with(row, rest);
    if part.builder.is_full() {
        part.full.extend(part.builder.finish());
    }
}
