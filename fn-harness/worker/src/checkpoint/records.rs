//! The records of a snapshot, on their way to the store.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use sponge_operator::{JobError, Operator, Queued, Scope};
use sponge_proto::control;
use sponge_state::{DiskError, Space, blocking, compute};
use sponge_store::{Parts, Records, Sorted, StoreError};

use super::queue_records::save_queue;

/// Records of up to this size go with the snapshot itself.
const INLINE_BYTES: usize = 64 << 10;

/// Has an operator write its records.
pub(crate) fn save_operator(operator: &mut dyn Operator, scope: Scope, space: &Space) -> Result<Sorted, DiskError> {
    let mut changes = space.changes();
    blocking(|| operator.snapshot(scope, &mut changes))?;
    Ok(changes.into_sorted())
}

/// Reads them a part at a time.
pub(crate) fn read_parts(mut sorted: Sorted, space: Arc<Space>) -> impl Iterator<Item = Result<Records, DiskError>> {
    std::iter::from_fn(move || {
        compute(sorted.effort(), || sorted.next()).map(|part| part.map_err(|error| space.error(error)))
    })
}

fn as_stream(sorted: Sorted, space: Arc<Space>) -> Parts {
    stream::iter(read_parts(sorted, space)).map_err(interrupting).boxed()
}

fn interrupting(error: DiskError) -> StoreError {
    JobError::from(error).interrupting()
}

/// The large parts of a worker's latest snapshot. They stay with it until the store is ready for them.
#[derive(Default)]
pub struct HeldRecords {
    by_id: Mutex<HashMap<u64, Parts>>,
    serial: AtomicU64,
}

impl HeldRecords {
    /// Those that a snapshot has named by `id`. They can be taken once.
    pub fn take(&self, id: u64) -> Option<Parts> {
        self.by_id.lock().remove(&id)
    }

    pub(crate) fn clear(&self) {
        self.by_id.lock().clear();
    }

    fn hold(&self, parts: Parts) -> control::Records {
        let id = self.serial.fetch_add(1, Ordering::Relaxed);
        self.by_id.lock().insert(id, parts);
        control::Records { parts: Vec::new(), id: Some(id) }
    }

    pub(crate) fn offer(&self, sorted: Sorted, space: &Arc<Space>) -> Result<control::Records, DiskError> {
        if sorted.effort() > INLINE_BYTES {
            return Ok(self.hold(as_stream(sorted, space.clone())));
        }
        let parts = read_parts(sorted, space.clone()).map(|part| Ok(part?.0)).collect::<Result<_, _>>()?;
        Ok(control::Records { parts, id: None })
    }

    /// A long queue is not read until the store asks for its first part.
    pub(crate) fn offer_queue(&self, items: Vec<Queued>, space: &Arc<Space>) -> Result<control::Records, DiskError> {
        let has_groups = items.iter().any(|item| !item.batch.attachments().is_empty());
        if !has_groups && items.iter().map(|item| item.batch.bytes()).sum::<usize>() <= INLINE_BYTES {
            return self.offer(save_queue(&items, space)?, space);
        }
        let space = space.clone();
        let gather = async move { save_queue(&items, &space).map(|sorted| as_stream(sorted, space)) };
        Ok(self.hold(stream::once(gather).map_err(interrupting).try_flatten().boxed()))
    }
}
