//! Takes a checkpoint while the job runs on.
//!
//! The loop commits every step, so its queues and watermarks are consistent at any moment: that is the *cut*. A
//! running step of a stateless stage is in it as its input. A running step with state is in it as its result, once it
//! has one. Each lane with state then writes out what has changed, before it takes its next step.

use std::collections::HashSet;
use std::sync::Arc;

use sponge_coders::time;
use sponge_plan::{Operator, TaskId};
use sponge_store::{Identity, LaneChanges, Parts, Snapshot, TaskChanges};

use super::{Durable, queue};
use crate::keeper::Keeper;
use crate::layout::LaneId;
use crate::memory::Space;
use crate::metrics::Totals;
use crate::retries::Health;
use crate::schedule::Scheduler;
use crate::schedule::lane::Lane;
use crate::schedule::task::Task;
use crate::step::Queued;

pub(in crate::schedule) struct Cut {
    tasks: Vec<TaskChanges>,
    /// By task and lane.
    pub queues: Vec<Vec<Vec<Queued>>>,
    pub metrics: Totals,
    /// The lanes whose running step is a part of it.
    awaited: HashSet<LaneId>,
}

/// A lane's state, back from writing out its changes.
pub(in crate::schedule) struct Saved(LaneId, Keeper, Parts);

impl Cut {
    pub(super) fn awaited_tasks(&self) -> impl Iterator<Item = TaskId> {
        self.awaited.iter().map(|(task, _)| *task)
    }
}

impl Task {
    /// Once it has finished, only a view still matters.
    fn has_state(&self) -> bool {
        match self.operator {
            Operator::View(_) => true,
            Operator::Group(_) | Operator::Gate(_) => self.watermark != time::END,
            _ => self.is_stateful() && self.watermark != time::END,
        }
    }
}

impl Durable {
    /// The checkpoint that the running step of this lane belongs to, if there is one.
    pub fn cut_with(&mut self, lane: LaneId) -> Option<&mut Cut> {
        self.cut.as_mut().filter(|cut| cut.awaited.contains(&lane))
    }

    /// Goes on with a lane that [`Self::cut_with`] has named, now that its step has committed.
    pub fn on_awaited(&mut self, id: LaneId, lane: &mut Lane, space: &Arc<Space>) {
        self.cut.iter_mut().for_each(|cut| _ = cut.awaited.remove(&id));
        self.save(id, lane, space);
    }

    fn save(&mut self, id: LaneId, lane: &mut Lane, space: &Arc<Space>) {
        let Some(mut keeper) = lane.keeper.take_if(|_| !lane.is_fresh) else { return };
        lane.open += 1;
        let space = space.clone();
        self.saving.spawn(async move { keeper.save(false, &space).await.map(|parts| Saved(id, keeper, parts)) });
    }
}

impl Scheduler {
    pub(super) fn cut(&mut self) {
        let Some(durable) = &mut self.durable else { return };
        let mut queues: Vec<_> = self.tasks.iter().map(|task| vec![Vec::new(); task.lanes.len()]).collect();
        let mut running: Vec<_> = self.open.values().chain(self.early.values().map(|(open, _)| open)).collect();
        running.sort_by_key(|open| open.started);
        let mut awaited = HashSet::new();
        for open in running {
            match self.tasks[open.task].has_state() {
                true => _ = awaited.insert((open.task, open.lane)),
                false => queues[open.task][open.lane].extend(open.input.iter().cloned()),
            }
        }

        let mut tasks = Vec::new();
        for (id, task) in self.tasks.iter_mut().enumerate() {
            let ((kind, name, ordinal), has_state) = (durable.names[id].clone(), task.has_state());
            for (index, lane) in task.lanes.iter_mut().enumerate() {
                queues[id][index].extend(lane.cover());
                if has_state && !awaited.contains(&(id, index)) {
                    durable.save((id, index), lane, &self.shared.job.space);
                }
            }
            tasks.push(TaskChanges {
                identity: Identity { kind, name, ordinal },
                input_watermark: task.input.map_or(time::MIN, |input| self.channels[input].watermark),
                watermark: task.watermark,
                has_worked: task.health == Health::Working,
                group_keys: Default::default(),
                lanes: task.lanes.iter().map(|_| LaneChanges::default()).collect(),
            });
        }
        durable.unfinalized.swap(0, 1);
        durable.cut = Some(Cut { tasks, queues, metrics: self.shared.job.metrics.totals(), awaited });
        self.write_if_whole();
    }

    pub(super) fn on_saved(&mut self, Saved((task, index), keeper, parts): Saved) {
        let lane = &mut self.tasks[task].lanes[index];
        (lane.keeper, lane.open) = (Some(keeper), lane.open - 1);
        if let Some(cut) = self.durable.as_mut().and_then(|durable| durable.cut.as_mut()) {
            let saved = &mut cut.tasks[task].lanes[index];
            (saved.state, saved.continues) = (Some(parts), std::mem::replace(&mut lane.continues, true));
        }
        self.write_if_whole();
    }

    fn write_if_whole(&mut self) {
        let Some(durable) = self.durable.as_mut().filter(|durable| durable.saving.is_empty()) else { return };
        let Some(Cut { mut tasks, queues, metrics, .. }) = durable.cut.take_if(|cut| cut.awaited.is_empty()) else {
            return;
        };
        let (log, draining, shared) = (durable.setting.log.clone(), durable.was_draining, self.shared.clone());
        // Only now are the keys known of all the panes that the checkpoint has on their way.
        shared.views.iter().for_each(|(&id, view)| tasks[id].group_keys = view.save_group_keys());
        let acknowledges = !durable.unfinalized[1].is_empty();
        durable.writing.spawn(async move {
            for (lane, items) in tasks.iter_mut().flat_map(|task| &mut task.lanes).zip(queues.into_iter().flatten()) {
                lane.queue = (!items.is_empty()).then(|| queue::save(items, shared.clone()));
            }
            let mut log = log.lock().await;
            log.commit(Snapshot { tasks, metrics: metrics.encode(), draining, acknowledges }).await?;
            Ok(log.latest().bytes())
        });
    }
}
