//! Starts a job from its latest checkpoint, which may have had other workers and other partitions.

use std::collections::{BTreeSet, HashMap};

use sponge_coders::{BatchBuilder, Pane, Row, Window, time};
use sponge_exchange::Signal;
use sponge_operator::{Item, JobError};
use sponge_operators::{Migration, migrate_input};
use sponge_plan::{Operator, Plan, TaskId};
use sponge_progress::WorkerId;
use sponge_proto::exchange::TaskHeader;
use sponge_state::{KeyGroups, Remote, StateError};
use sponge_store::{Identity, Manifest, PartitionState, SegmentReader, Store, StoreError, TaskState};

use super::open::open_partitions;
use super::transfer::{Origin, Transfer};
use crate::checkpoint::QueueLoader;
use crate::flow::{Dataflow, Partition, PartitionId, Routing};

/// As Beam encodes a byte string of length 0.
const EMPTY_BYTES: &[u8] = &[0];

/// Takes this worker's share of a job that starts. Only the service's worker has the `checkpoint`, if there is one.
///
/// Returns whether queued input may be in another partition than the later elements of its keys will take.
pub(crate) async fn restore(
    flow: &mut Dataflow,
    plan: &Plan,
    checkpoint: Option<(Store, Manifest)>,
    remote: Option<Remote>,
) -> Result<bool, JobError> {
    let assignment = flow.share.assignment.clone();
    for member in &assignment.members {
        flow.peers.exchange.connect(member);
    }
    flow.repartition(assignment);
    let mut transfer = Transfer::new(flow, remote);
    if transfer.flow.share.me != WorkerId::EMBEDDED {
        transfer.receive_from(WorkerId::EMBEDDED).await?;
        return open_partitions(flow).await.map(|()| true);
    }

    let (mut restored, mut is_reshaped) = (BTreeSet::new(), !transfer.flow.share.is_alone());
    if let Some((store, manifest)) = checkpoint {
        let ids: HashMap<_, _> = plan.task_names().into_iter().zip(0..).collect();
        for state in manifest.tasks {
            let Identity { kind, name, ordinal } = state.identity.clone();
            let Some(&id) = ids.get(&(kind.clone(), name.clone(), ordinal)) else {
                let cause = format!("its checkpoint has a {kind} {name:?}, which the job's plan lacks");
                return Err(JobError::Store(StoreError::Unreadable(store.describe(""), cause)));
            };
            let task = transfer.flow.task(id);
            let is_as_saved = |(saved, own): (&PartitionState, &Partition)| {
                KeyGroups::from_bytes(&saved.key_groups).is_none_or(|groups| own.key_groups() == Some(&groups))
            };
            let is_same = state.partitions.len() == task.own_partitions()
                && state.partitions.iter().zip(task.partitions()).all(is_as_saved);
            is_reshaped |= !is_same && !task.plan().is_source();
            hand_out(&mut transfer, id, state, &store).await?;
            restored.insert(id);
            restored.extend(plan.file_sinks.iter().filter(|sink| sink.group == id).map(|sink| sink.start));
        }
    }
    // An impulse that has not fired is in the checkpoint.
    for (id, task) in plan.tasks.iter().enumerate().filter(|(id, _)| !restored.contains(id)) {
        if matches!(task.operator, Operator::Impulse) || task.seeded {
            seed(&mut transfer, id, if task.seeded { EMPTY_BYTES } else { &[] })?;
        }
    }
    transfer.end_sending();
    open_partitions(flow).await?;
    Ok(is_reshaped)
}

async fn hand_out(transfer: &mut Transfer<'_>, id: TaskId, state: TaskState, store: &Store) -> Result<(), JobError> {
    let TaskState { input_watermark, watermark, has_worked, group_keys, partitions, .. } = state;
    let header = TaskHeader { task: id as u32, input_watermark, watermark, has_worked, group_keys };
    transfer.apply_header(&header)?;
    transfer.flow.peers.exchange.broadcast(&Signal::TaskHeader(header));

    let (task, share) = (transfer.flow.task(id), transfer.flow.share.clone());
    let (layout, context) = (task.layout.clone(), task.context.clone());
    for (index, saved) in partitions.iter().enumerate() {
        // Version 1 names no key groups. Its gates were not keyed, and its other tasks were divided evenly.
        let is_keyed = layout.routing == Routing::Key && !matches!(context.plan.operator, Operator::Gate(_));
        // The rows of a native operator were in shards, each of which has rows of all key groups.
        let is_keyed = is_keyed && !matches!(context.plan.operator, Operator::Native(_));
        let implied = if is_keyed { KeyGroups::even_share(index, partitions.len()) } else { KeyGroups::ALL };
        let key_groups = KeyGroups::from_bytes(&saved.key_groups).unwrap_or(implied);
        let heirs = transfer.owners(id, &key_groups).unwrap_or_else(|| match layout.routing {
            Routing::Broadcast => share.assignment.workers(),
            _ if layout.is_pinned => vec![WorkerId::EMBEDDED],
            _ => vec![share.member_for(index)],
        });
        let origin = Origin { partition: PartitionId { task: id, index }, key_groups, heirs };
        if let Some(state) = &saved.state {
            transfer.send_state(&origin, transfer.load(state, &origin.key_groups)?)?;
        } else if context.plan.keeps_state() && !saved.state_segments.is_empty() {
            let (mut records, mut migration) = (
                SegmentReader::new(store, &saved.state_segments),
                Migration::new(&context, origin.key_groups.clone())?,
            );
            while let Some((key, value)) = records.next().await? {
                migration.add(&key, &value)?;
            }
            transfer.send_state(&origin, migration.finish()?)?;
        }
        hand_out_input(transfer, &origin, saved, store).await?;
    }
    Ok(())
}

/// A queue that goes whole to another worker is read there, so that it does not pass through the service.
async fn hand_out_input(
    transfer: &mut Transfer<'_>,
    origin: &Origin,
    saved: &PartitionState,
    store: &Store,
) -> Result<(), JobError> {
    let (job, routing) = (transfer.flow.job.clone(), transfer.flow.task(origin.partition.task).layout.routing);
    let heirs = matches!(routing, Routing::Follow | Routing::Pool).then_some(&origin.heirs[..]);
    let (mut of_version_1, mut loader) = (SegmentReader::new(store, &saved.input_segments), QueueLoader::default());
    while let Some((_, value)) = of_version_1.next().await? {
        if let Some(item) = loader.load(&value, &job.paged_groups, &job.space)? {
            for item in migrate_input(&transfer.flow.task(origin.partition.task).context, item)? {
                transfer.send_input(origin.partition, item, heirs)?;
            }
        }
    }
    let Some(input) = &saved.input else { return Ok(()) };
    let stays_whole = heirs.is_some() || (routing == Routing::Key && !saved.key_groups.is_empty());
    match origin.heirs[..] {
        [heir] if stays_whole && heir != transfer.flow.share.me => transfer.refer_input(origin, input.clone(), heir),
        _ => transfer.read_input(origin.partition, input, heirs).await?,
    }
    Ok(())
}

/// Gives a task its first element.
fn seed(transfer: &mut Transfer<'_>, task: TaskId, key: &[u8]) -> Result<(), StateError> {
    let mut builder = BatchBuilder::default();
    builder.push(Row {
        key,
        value: EMPTY_BYTES,
        timestamp: time::MIN,
        windows: Window::GLOBAL_LIST,
        pane: Pane::NO_FIRING,
    });
    let Some(batch) = builder.finish() else { return Ok(()) };
    let item = Item { batch, stamp: time::MIN }.queued(&transfer.flow.job.space);
    transfer.send_input(PartitionId { task, index: 0 }, item, None)
}
