//! Starts a job from its latest checkpoint, which may have had other workers and other partitions.

use std::collections::{BTreeSet, HashMap, VecDeque};

use futures_util::{StreamExt, TryStreamExt, stream};
use sponge_coders::{BatchBuilder, Pane, Row, Window, time};
use sponge_exchange::Signal;
use sponge_operator::{Item, JobError};
use sponge_plan::{Operator, Plan, TaskId};
use sponge_progress::WorkerId;
use sponge_proto::exchange::TaskHeader;
use sponge_state::{DiskError, KeyGroups, compute};
use sponge_store::{Identity, Manifest, PartitionState, Parts, Store, StoreError, TaskState};
use tokio_util::task::AbortOnDropHandle;

use super::transfer::{Origin, Transfer};
use crate::checkpoint::QueueLoader;
use crate::flow::{Dataflow, Partition, PartitionId, Routing};

/// The partitions whose records are being read from the store at once.
const AT_ONCE: usize = 4;
/// As Beam encodes a byte string of length 0.
const EMPTY_BYTES: &[u8] = &[0];

/// Takes this worker's share of a job that starts. Only the service's worker has the `checkpoint`, if there is one.
///
/// Returns whether queued input may be in another partition than the later elements of its keys will take.
pub(crate) async fn restore(
    flow: &mut Dataflow,
    plan: &Plan,
    checkpoint: Option<(Store, Manifest)>,
) -> Result<bool, JobError> {
    let assignment = flow.share.assignment.clone();
    for member in &assignment.members {
        flow.peers.exchange.connect(member);
    }
    flow.repartition(assignment);
    let mut transfer = Transfer { flow, checkpoint: checkpoint.as_ref().map(|(store, _)| store.describe("")) };
    if transfer.flow.share.me != WorkerId::EMBEDDED {
        return transfer.receive_from(WorkerId::EMBEDDED).await.map(|()| true);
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
    Ok(is_reshaped)
}

async fn hand_out(transfer: &mut Transfer<'_>, id: TaskId, state: TaskState, store: &Store) -> Result<(), JobError> {
    let TaskState { input_watermark, watermark, has_worked, group_keys, partitions, .. } = state;
    let header = TaskHeader { task: id as u32, input_watermark, watermark, has_worked, group_keys };
    transfer.apply_header(&header)?;
    transfer.flow.peers.exchange.broadcast(&Signal::TaskHeader(header));

    let (task, share, job) = (transfer.flow.task(id), transfer.flow.share.clone(), transfer.flow.job.clone());
    let (layout, keeps_state) = (task.layout.clone(), task.plan().keeps_state());
    let is_gate = matches!(task.plan().operator, Operator::Gate(_));
    let open = |saved: &PartitionState| [&saved.state, &saved.queue].map(|segments| prefetch(store.records(segments)));
    let mut opened = VecDeque::from_iter(partitions.iter().take(AT_ONCE).map(open));
    for (index, saved) in partitions.iter().enumerate() {
        let Some([mut state, mut queue]) = opened.pop_front() else { break };
        opened.extend(partitions.get(index + AT_ONCE).map(open));
        // Version 1 names no key groups. Its gates were not keyed, and its other tasks were divided evenly.
        let implied = if is_gate { KeyGroups::ALL } else { KeyGroups::even_share(index, partitions.len()) };
        let key_groups = KeyGroups::from_bytes(&saved.key_groups).unwrap_or(implied);
        let heirs = transfer.owners(id, &key_groups).unwrap_or_else(|| match layout.routing {
            Routing::Broadcast => share.assignment.workers(),
            _ if layout.is_pinned => vec![WorkerId::EMBEDDED],
            _ => vec![share.member_for(index)],
        });
        let origin = Origin { partition: PartitionId { task: id, index }, key_groups, heirs };
        while keeps_state && let Some(records) = state.try_next().await? {
            transfer.send_state(&origin, &records)?;
        }
        let heirs = matches!(layout.routing, Routing::Follow | Routing::Pool).then_some(&origin.heirs[..]);
        let mut loader = QueueLoader::default();
        while let Some(records) = queue.try_next().await? {
            let loaded = compute(records.0.len(), || loader.load(&records, &job.paged_groups, &job.space));
            loaded.map_err(|error| transfer.misfit(id, error))?;
            for item in loader.items.drain(..) {
                transfer.send_input(origin.partition, item, heirs)?;
            }
        }
    }
    Ok(())
}

/// Begins to read the first part at once.
fn prefetch(parts: Parts) -> Parts {
    let reading = AbortOnDropHandle::new(tokio::spawn(parts.into_future()));
    let resumed = stream::once(reading).map_ok(|(first, rest)| stream::iter(first).chain(rest));
    resumed.map_err(|error| JobError::from(error).interrupting()).try_flatten().boxed()
}

/// Gives a task its first element.
fn seed(transfer: &mut Transfer<'_>, task: TaskId, key: &[u8]) -> Result<(), DiskError> {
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
