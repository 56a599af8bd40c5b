//! Starts a job from a checkpoint, which may have had another number of lanes.
//!
//! State and keyed input are divided anew by key group. Other input stays together, but may now be in another lane
//! than the later panes of its keys will take. So after a change of size the tasks start one by one, the last first,
//! each once those behind it have nothing left that could be overtaken.

use std::collections::HashMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use sponge_coders::DecodeError;
use sponge_plan::TaskId;
use sponge_store::{Identity, Records, StoreError, TaskState};

use super::queue;
use crate::JobError;
use crate::saved::Groups;
use crate::schedule::Scheduler;
use crate::schedule::task::Routing;

/// The lanes that are fetched while one is taken in.
const FETCHED_AHEAD: usize = 2;

impl Scheduler {
    pub(in crate::schedule) async fn restore(&mut self) -> Result<(), JobError> {
        let Some(durable) = &self.durable else { return Ok(()) };
        let (store, manifest) = {
            let log = durable.setting.log.lock().await;
            (log.store().clone(), log.latest().clone())
        };
        let unreadable = |cause: String| JobError::Store(StoreError::Unreadable(store.describe(""), cause));
        let ids: HashMap<_, _> = durable.names.iter().cloned().zip(0..).collect();
        let mut is_resized = false;
        for TaskState { identity: Identity { kind, name, ordinal }, input_watermark, watermark, lanes } in
            manifest.tasks
        {
            let Some(&id) = ids.get(&(kind.clone(), name.clone(), ordinal)) else {
                return Err(unreadable(format!("its checkpoint has a {kind} {name:?}, which the job's plan lacks")));
            };
            // An impulse that has not fired is in the checkpoint.
            self.tasks[id].lanes.iter_mut().for_each(|lane| drop(lane.take(usize::MAX, usize::MAX)));
            let count = lanes.len();
            is_resized |= count != self.tasks[id].lanes.len() && !self.tasks[id].is_source();
            let fetch = |lane: sponge_store::LaneState| {
                let store = store.clone();
                async move { Ok::<_, StoreError>((store.records(&lane.state).await?, store.records(&lane.queue).await?)) }
            };
            let (mut fetched, mut index) = (stream::iter(lanes).map(fetch).buffered(FETCHED_AHEAD), 0);
            while let Some((state, input)) = fetched.try_next().await.map_err(JobError::Store)? {
                tokio::task::block_in_place(|| self.take_in(id, (index, count), &state, &input)).map_err(|error| {
                    unreadable(format!("the state of the {kind} {name:?} does not fit it: {error}"))
                })?;
                index += 1;
            }
            for lane in &mut self.tasks[id].lanes {
                lane.outlook = lane.operator.as_ref().map_or(lane.outlook, |operator| operator.outlook());
            }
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

    fn take_in(
        &mut self,
        id: TaskId,
        (index, count): (usize, usize),
        state: &Records,
        input: &Records,
    ) -> Result<(), DecodeError> {
        let task = &mut self.tasks[id];
        let lanes = task.lanes.len();
        for lane in 0..lanes {
            let share = match task.routing {
                Routing::Key => Groups::of(lane, lanes).share_of(&Groups::of(index, count)),
                _ => (lane == index % lanes).then_some(Groups::ALL),
            };
            let Some(groups) = share else { continue };
            if let Some(operator) = &mut task.lanes[lane].operator {
                operator.load(state, &groups)?;
            }
            for item in queue::load(input, &groups, &self.shared.pages)? {
                task.receive(&item.batch, item.stamp, lane, lane);
            }
        }
        Ok(())
    }
}
