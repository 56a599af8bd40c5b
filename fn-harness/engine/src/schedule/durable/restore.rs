//! Starts a job from a checkpoint, which may have had another number of lanes.
//!
//! State and keyed input are divided anew by key group. Other input stays together, but may now be in another lane
//! than the later panes of its keys will take. So after a change of size the tasks start one by one, the last first,
//! each once those behind it have nothing left that could be overtaken.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::TryStreamExt;
use sponge_store::{Identity, LaneState, Store, StoreError, TaskState};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::queue::Loader;
use crate::JobError;
use crate::context::TaskContext;
use crate::keeper::Keeper;
use crate::layout::{LaneId, Routing};
use crate::retries::Health;
use crate::saved::{Groups, LoadError};
use crate::schedule::Scheduler;
use crate::step::{Outlook, compute};

/// The lanes that are filled at once, for each VM.
const AT_ONCE: usize = 4;

/// A lane that is being filled from a checkpoint.
struct Refill {
    id: LaneId,
    task: Arc<TaskContext>,
    keeper: Option<Keeper>,
    /// `None` until it has state.
    outlook: Option<Outlook>,
    input: Loader,
}

impl Scheduler {
    pub(in crate::schedule) async fn restore(&mut self) -> Result<(), JobError> {
        let Some(durable) = &mut self.durable else { return Ok(()) };
        let (store, manifest) = {
            let log = durable.setting.log.lock().await;
            (log.store().clone(), log.latest().clone())
        };
        if durable.has_rewound {
            self.shared.job.metrics.roll_back(manifest.metrics);
        }
        let ids: HashMap<_, _> = durable.names.iter().cloned().zip(0..).collect();
        let (mut refills, turns) = (JoinSet::new(), Arc::new(Semaphore::new(AT_ONCE * self.seats.hosts.len())));
        let (mut is_resized, mut watermarks) = (false, Vec::new());
        for state in manifest.tasks {
            let TaskState { identity, input_watermark, watermark, lanes: saved, has_worked, group_keys } = state;
            let Identity { kind, name, ordinal } = identity;
            let Some(&id) = ids.get(&(kind.clone(), name.clone(), ordinal)) else {
                let cause = format!("its checkpoint has a {kind} {name:?}, which the job's plan lacks");
                return Err(unreadable(&store, cause));
            };
            for sink in self.file_sinks.iter().filter(|sink| sink.group == id) {
                self.tasks[sink.start].lanes[0].take(usize::MAX, usize::MAX);
            }
            let (task, what) = (&mut self.tasks[id], format!("the state of the {kind} {name:?}"));
            if has_worked {
                task.health = Health::Working;
            } else if task.is_splittable() {
                task.health = Health::Polled;
            }
            if let Some(view) = self.shared.views.get(&id) {
                let misfit = |cause| unreadable(&store, format!("{what} does not fit it: {cause}"));
                view.load_group_keys(&group_keys).map_err(misfit)?;
            }
            let count = task.lanes.len();
            is_resized |= saved.len() != count && !task.is_source();
            for (index, lane) in task.lanes.iter_mut().enumerate() {
                // An impulse that has not fired is in the checkpoint.
                lane.take(usize::MAX, usize::MAX);
                let share = |old: usize| match task.routing {
                    Routing::Key => Groups::of(index, count).share_of(&Groups::of(old, saved.len())),
                    _ => (index == old % count).then_some(Groups::ALL),
                };
                let shares: Vec<_> =
                    saved.iter().zip(0..).filter_map(|(it, old)| Some((it.clone(), share(old)?))).collect();
                let (task, keeper) = (task.context.clone(), lane.keeper.take());
                let mut refill = Refill { id: (id, index), task, keeper, outlook: None, input: Loader::default() };
                let (store, turns, what) = (store.clone(), turns.clone(), what.clone());
                refills.spawn(async move {
                    let _turn = turns.acquire().await;
                    for (saved, groups) in shares {
                        let misfit = |cause| unreadable(&store, format!("{what} does not fit it: {cause}"));
                        refill.take_in(&store, &saved, &groups).await?.map_err(misfit)?;
                    }
                    Ok::<_, JobError>(refill)
                });
            }
            watermarks.push((id, input_watermark, watermark));
        }

        while let Some(refill) = refills.join_next().await {
            let Refill { id: (id, index), keeper, outlook, input, .. } = refill??;
            let (task, is_fresh) = (&mut self.tasks[id], outlook.is_none());
            let lane = &mut task.lanes[index];
            (lane.keeper, lane.outlook, lane.is_fresh) = (keeper, outlook.unwrap_or(Outlook::IDLE), is_fresh);
            input.items.iter().for_each(|item| task.receive(&item.batch, item.stamp, index, index));
        }
        for (id, input_watermark, watermark) in watermarks {
            if let Some(input) = self.tasks[id].input {
                self.channels[input].watermark = input_watermark.max(self.channels[input].watermark);
            }
            self.publish(id, watermark);
        }
        if let Some(durable) = self.durable.as_mut().filter(|_| is_resized) {
            durable.frontier = self.tasks.len() - 1;
        }
        Ok(())
    }
}

fn unreadable(store: &Store, cause: String) -> JobError {
    JobError::Store(StoreError::Unreadable(store.describe(""), cause))
}

impl Refill {
    /// Takes its share of one saved lane. The inner error says why that does not fit.
    async fn take_in(
        &mut self,
        store: &Store,
        saved: &LaneState,
        groups: &Groups,
    ) -> Result<Result<(), String>, JobError> {
        if let Some(keeper) = &mut self.keeper {
            let mut parts = store.records(&saved.state);
            while let Some(records) = parts.try_next().await? {
                match keeper.load(records, groups).await? {
                    Ok(outlook) => self.outlook = Some(outlook),
                    Err(cause) => return Ok(Err(cause)),
                }
            }
        }
        let mut parts = store.records(&saved.queue);
        while let Some(records) = parts.try_next().await? {
            match compute(records.0.len(), || {
                self.input.load(&records, groups, &self.task.shared.pages, self.task.space())
            }) {
                Ok(()) => {}
                Err(LoadError::Misfit(cause)) => return Ok(Err(cause.to_string())),
                Err(LoadError::Disk(error)) => return Err(error.into()),
            }
        }
        Ok(Ok(()))
    }
}
