//! Readies the partitions that have inherited state.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use sponge_operator::JobError;
use sponge_state::{StateError, StateFile, blocking};
use sponge_store::StoreError;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::flow::{Dataflow, PartitionId};

/// If no more than this is missing, it is fetched first. Otherwise the job runs meanwhile, and a step waits for what it needs.
const QUICKLY_FETCHED_BYTES: u64 = 64 << 20;
const FETCHED_AT_ONCE: usize = 2;

pub(super) async fn fetch_all(files: &[Arc<StateFile>]) -> Result<(), JobError> {
    let fetches = Vec::from_iter(files.iter().map(|file| file.fetch()));
    Ok(stream::iter(fetches).buffer_unordered(FETCHED_AT_ONCE).try_collect().await?)
}

pub(crate) async fn open_partitions(flow: &mut Dataflow) -> Result<(), JobError> {
    let (mut heirs, mut missing) = (Vec::new(), Vec::new());
    for task in 0..flow.tasks().len() {
        for id in (0..flow.task(task).partitions().len()).map(|index| PartitionId { task, index }) {
            let Some((operator, state)) = flow.partition_mut(id).begin_to_open() else { continue };
            let files = Vec::from_iter(state.snapshot().files().into_iter().filter(|file| !file.is_here()));
            // The store keeps the files of a side input only while the service's copy has them.
            if flow.task(task).is_view() {
                fetch_all(&files).await?
            } else {
                missing.extend(files)
            }
            heirs.push((id, operator, state));
        }
    }
    let missing = StateFile::distinct(missing);
    if missing.iter().map(|file| file.bytes()).fold(0, u64::saturating_add) <= QUICKLY_FETCHED_BYTES {
        fetch_all(&missing).await?;
    } else {
        let wanted = Vec::from_iter(missing.iter().map(Arc::downgrade));
        let warn = flow.job.warn.clone();
        flow.fetching.spawn(async move {
            for file in wanted.into_iter().filter_map(|file| file.upgrade()) {
                let started = Instant::now();
                match file.prefetch().await {
                    // One that is missing may be in no checkpoint any longer. The coordinator looks for the others.
                    Ok(()) | Err(StateError::Store(StoreError::Missing(_))) => {}
                    Err(error) => warn(format!("The job will fail when it needs this part of its state. {error}")),
                }
                // It leaves the disk and the network to the job for half of the time.
                sleep(started.elapsed()).await;
            }
        });
    }

    let mut opening = JoinSet::new();
    for (id, mut operator, state) in heirs {
        opening
            .spawn(async move { blocking(|| state.update(|records| operator.open(records))).map(|()| (id, operator)) });
    }
    while let Some(opened) = opening.join_next().await {
        let (id, operator) = opened??;
        flow.partition_mut(id).take_back(operator);
    }
    Ok(())
}
