//! The uncommitted output of a step, already divided among those that will read it.

use std::sync::Arc;

use sponge_coders::{Attachment, Batch, BatchBuilder, Pack, Packed, Row};
use sponge_state::{QueuedBatch, Space, StateError, StoredBatch};

use crate::key_routing::KeyRouting;

/// For each output of a task, each way in which its readers want it: by key, or else whole.
pub type Outputs = Arc<[Vec<Option<Arc<KeyRouting>>>]>;

/// A batch that a step has made.
pub struct Produced {
    /// An index into the outputs of its task.
    pub output: usize,
    /// Set if it is for the readers that go by this routing.
    pub routing: Option<Arc<KeyRouting>>,
    /// Where that sends its rows.
    pub bucket: usize,
    /// Its rows.
    pub batch: QueuedBatch,
}

/// Takes the rows that an operator emits.
pub struct Collector {
    outputs: Outputs,
    /// In the shape of `outputs`, and then by bucket. Most buckets of a short step stay empty.
    buckets: Vec<Vec<Vec<Option<Box<Bucket>>>>>,
    storage: Storage,
}

#[derive(Default)]
struct Bucket {
    builder: BatchBuilder,
    full: Vec<StoredBatch>,
}

/// Stores the batches that are full.
struct Storage {
    space: Arc<Space>,
    bytes: usize,
    fault: Option<StateError>,
}

impl Storage {
    /// The first part of a step's output is about to be read, so it stays in memory even if that is short.
    fn store(&mut self, batch: Batch) -> Option<StoredBatch> {
        if self.bytes <= 4 * self.space.allowance() {
            return Some(StoredBatch::in_memory(batch, &self.space));
        }
        StoredBatch::new(batch, &self.space).map_err(|error| self.fault = Some(error)).ok()
    }

    fn flush(&mut self, bucket: &mut Bucket) {
        bucket.full.extend(bucket.builder.finish().and_then(|batch| self.store(batch)));
    }

    #[inline]
    fn push(&mut self, bucket: &mut Option<Box<Bucket>>, row: Row<'_>, rest: impl FnOnce(&mut Vec<u8>)) {
        let bucket = bucket.get_or_insert_default();
        bucket.builder.push_with(row, rest);
        if bucket.builder.is_full() {
            self.flush(bucket);
        }
    }

    fn push_whole(&mut self, bucket: &mut Option<Box<Bucket>>, batch: Batch) {
        let bucket = bucket.get_or_insert_default();
        self.flush(bucket);
        bucket.full.extend(self.store(batch));
    }

    /// Adds an element whose value is an encoded pack.
    fn push_encoded_pack(&mut self, routing: &KeyRouting, buckets: &mut [Option<Box<Bucket>>], row: Row<'_>) {
        match Pack::keyed_in(row.value) {
            Ok(Some(pack)) => self.push_rows(routing, buckets, &pack, row),
            Ok(None) => self.push(&mut buckets[routing.bucket(row.key)], row, |_| {}),
            Err(error) => self.fault = Some(error.into()),
        }
    }

    /// Adds each row of `pack` to the bucket of its key group, in an element that is otherwise `like` this.
    fn push_rows(&mut self, routing: &KeyRouting, buckets: &mut [Option<Box<Bucket>>], pack: &Pack, like: Row<'_>) {
        match pack.divide(buckets.len(), |group| routing.bucket_of_group(group)) {
            Ok(parts) => {
                for (bucket, part) in parts {
                    let batch = Batch::columnar(Packed::One(part), like.timestamp, like.windows, like.pane);
                    self.push_whole(&mut buckets[bucket], batch);
                }
            }
            Err(error) => self.fault = Some(error.into()),
        }
    }

    fn push_packs(&mut self, routing: &KeyRouting, buckets: &mut [Option<Box<Bucket>>], batch: &Batch) {
        match batch.packed() {
            Some(Packed::One(pack)) if pack.key_groups.is_some() => {
                for run in batch.runs() {
                    let (timestamp, windows, pane) = (batch.timestamp(0), run.windows, run.pane);
                    self.push_rows(
                        routing,
                        buckets,
                        pack,
                        Row { key: Pack::KEY, value: &[], timestamp, windows, pane },
                    );
                }
            }
            Some(_) => self.push_whole(&mut buckets[routing.bucket(Pack::KEY)], batch.clone()),
            None => batch.for_each(|row| self.push_encoded_pack(routing, buckets, row)),
        }
    }
}

impl Collector {
    /// A step should end once it has produced this much.
    pub const ENOUGH_BYTES: usize = 16 << 20;

    /// With nothing in it.
    pub fn new(outputs: Outputs, space: Arc<Space>) -> Self {
        let empty = |routing: &Option<Arc<KeyRouting>>| {
            Vec::from_iter((0..routing.as_ref().map_or(1, |routing| routing.buckets())).map(|_| None))
        };
        let buckets = outputs.iter().map(|routings| routings.iter().map(empty).collect()).collect();
        Self { outputs, buckets, storage: Storage { space, bytes: 0, fault: None } }
    }

    /// An empty one for the same readers, for an attempt that may fail.
    pub fn fresh(&self) -> Self {
        Self::new(self.outputs.clone(), self.storage.space.clone())
    }

    /// The number of outputs.
    pub fn outputs(&self) -> usize {
        self.outputs.len()
    }

    /// About how much it holds.
    pub fn bytes(&self) -> usize {
        self.storage.bytes
    }

    /// Fails once it has lost a batch.
    #[inline]
    pub fn check(&self) -> Result<(), StateError> {
        self.storage.fault.clone().map_or(Ok(()), Err)
    }

    /// Adds a row.
    #[inline]
    pub fn push(&mut self, output: usize, row: Row<'_>) {
        self.push_with(output, row, 0, |_| {});
    }

    /// Adds a row whose value goes on with the `size` bytes that `rest` appends.
    #[inline]
    pub fn push_with(&mut self, output: usize, row: Row<'_>, size: usize, rest: impl Fn(&mut Vec<u8>)) {
        self.storage.bytes += row.key.len() + row.value.len() + size + 16;
        for (routing, buckets) in self.outputs[output].iter().zip(&mut self.buckets[output]) {
            match routing {
                Some(routing) if routing.divides_packs() => self.storage.push_encoded_pack(routing, buckets, row),
                Some(routing) => self.storage.push(&mut buckets[routing.bucket(row.key)], row, &rest),
                None => self.storage.push(&mut buckets[0], row, &rest),
            }
        }
    }

    /// Adds a batch, which is copied only for readers that want it by key.
    pub fn push_batch(&mut self, output: usize, batch: &Batch) {
        self.storage.bytes += batch.bytes();
        for (routing, buckets) in self.outputs[output].iter().zip(&mut self.buckets[output]) {
            match routing {
                Some(routing) if routing.divides_packs() => self.storage.push_packs(routing, buckets, batch),
                Some(routing) => {
                    batch.for_each(|row| self.storage.push(&mut buckets[routing.bucket(row.key)], row, |_| {}));
                }
                None => self.storage.push_whole(&mut buckets[0], batch.clone()),
            }
        }
    }

    /// Adds a row that needs `attachment`, to an output that nobody reads by key. It is a batch of its own, so that
    /// the attachment travels with no other row.
    pub fn push_attached(&mut self, output: usize, row: Row<'_>, attachment: Attachment, size: usize) {
        let mut builder = BatchBuilder::default();
        builder.attach(attachment);
        builder.push(row);
        builder.finish().inspect(|batch| self.push_batch(output, batch));
        self.storage.bytes += size;
    }

    /// Adds all of one that [`Self::fresh`] has made.
    pub fn append(&mut self, later: Self) {
        self.storage.bytes += later.storage.bytes;
        self.storage.fault = self.storage.fault.take().or(later.storage.fault);
        let pairs = self.buckets.iter_mut().flatten().flatten().zip(later.buckets.into_iter().flatten().flatten());
        for (bucket, later) in pairs {
            let Some(later) = later else { continue };
            let bucket = bucket.get_or_insert_default();
            self.storage.flush(bucket);
            bucket.full.extend(later.full);
            bucket.builder = later.builder;
        }
    }

    /// Takes all that it has.
    pub fn take(&mut self) -> Result<Vec<Produced>, StateError> {
        let mut produced = Vec::new();
        for (output, (routings, by_routing)) in self.outputs.iter().zip(&mut self.buckets).enumerate() {
            for (routing, buckets) in routings.iter().zip(by_routing) {
                for (index, bucket) in buckets.iter_mut().enumerate() {
                    let Some(mut bucket) = bucket.take() else { continue };
                    self.storage.flush(&mut bucket);
                    for stored in bucket.full {
                        produced.push(Produced {
                            output,
                            routing: routing.clone(),
                            bucket: index,
                            batch: stored.into(),
                        });
                    }
                }
            }
        }
        self.storage.bytes = 0;
        self.check().map(|()| produced)
    }
}

#[cfg(test)]
mod tests {
    use sponge_coders::{Pane, Window, key_group};

    use super::*;

    #[test]
    fn each_reader_gets_every_row_in_order_and_keyed_ones_in_the_bucket_of_its_key() {
        let routing = Arc::new(KeyRouting::new(0, |group| group % 3));
        let mut collector = Collector::new([vec![None, Some(routing)]].into(), Space::temporary(1 << 30).unwrap());
        let mut later = collector.fresh();
        for number in 0..200 {
            let (key, windows) = (&[number % 20], Window::GLOBAL_LIST);
            let row = Row { key, value: &[], timestamp: number.into(), windows, pane: Pane::ONLY };
            if number < 100 { &mut collector } else { &mut later }.push(0, row);
        }
        collector.append(later);
        let (mut whole, mut keyed) = (Vec::new(), vec![Vec::new(); 3]);
        for Produced { routing, bucket, batch, .. } in collector.take().unwrap() {
            batch.read().unwrap().for_each(|row| match routing {
                Some(_) => {
                    assert_eq!(key_group(row.key) % 3, bucket);
                    keyed[bucket].push(row.timestamp);
                }
                None => whole.push(row.timestamp),
            });
        }
        assert_eq!(whole, Vec::from_iter(0..200));
        assert!(keyed.iter().all(|times| times.is_sorted()) && keyed.concat().len() == 200);
    }
}
