//! Makes one checkpoint of the snapshots of all workers.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use sponge_coders::time;
use sponge_plan::TaskName;
use sponge_proto::control;
use sponge_store::{Identity, PartitionChanges, Records, Snapshot, TaskChanges};

use crate::member::RecordReader;

/// `snapshots` must be in the same order each time, since a partition builds on the one at its place in the last.
pub(crate) fn combine(
    names: &[TaskName],
    snapshots: Vec<(control::Snapshot, RecordReader)>,
    metrics: Bytes,
    draining: bool,
) -> Snapshot {
    let blank = |(kind, name, ordinal): TaskName| TaskChanges {
        identity: Identity { kind, name, ordinal },
        input_watermark: time::MIN,
        watermark: time::MIN,
        ..TaskChanges::default()
    };
    let mut whole =
        Snapshot { tasks: names.iter().cloned().map(blank).collect(), metrics, draining, acknowledges: false };
    for (snapshot, read) in snapshots {
        let parts = |records: control::Records| match records.id {
            Some(id) => read(id),
            None => stream::iter(records.parts).map(|part| Ok(Records(part))).boxed(),
        };
        whole.acknowledges |= snapshot.acknowledges;
        for (task, share) in whole.tasks.iter_mut().zip(snapshot.tasks) {
            // Each worker has a lower bound of the job's watermarks, and may have acted on it.
            task.input_watermark = task.input_watermark.max(share.input_watermark);
            task.watermark = task.watermark.max(share.watermark);
            task.has_worked |= share.has_worked;
            if !share.group_keys.is_empty() {
                task.group_keys = share.group_keys;
            }
            task.partitions.extend(share.partitions.into_iter().map(|partition| PartitionChanges {
                state: partition.state.map(parts),
                continues: partition.continues,
                queue: partition.queue.map(parts),
                key_groups: partition.key_groups,
            }));
        }
    }
    whole
}
