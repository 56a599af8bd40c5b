//! Takes a checkpoint while the job runs on.
//!
//! The loop commits every step, so its queues and watermarks are consistent at any moment: that is the *cut*. A
//! running step of a stateless stage is in it as its input. A running step with state is in it as its result, once it
//! has one. Each lane with state then writes out what has changed, before it takes its next step.

use std::collections::HashSet;

use sponge_coders::time;
use sponge_plan::{Operator, TaskId};
use sponge_store::{Changes, Identity, LaneChanges, Snapshot, TaskChanges};

use super::{Durable, queue};
use crate::metrics::Totals;
use crate::schedule::Scheduler;
use crate::schedule::lane::Lane;
use crate::schedule::task::Task;
use crate::step::{self, Item, compute};

type LaneId = (TaskId, usize);

pub(in crate::schedule) struct Cut {
    tasks: Vec<TaskChanges>,
    /// By task and lane.
    pub queues: Vec<Vec<Vec<Item>>>,
    pub metrics: Totals,
    /// The lanes whose running step is a part of it.
    awaited: HashSet<LaneId>,
}

/// A lane's operator, back from writing out its changes.
pub(in crate::schedule) struct Saved(LaneId, Box<dyn step::Operator>, Changes);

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
    pub fn on_awaited(&mut self, id: LaneId, lane: &mut Lane) {
        self.cut.iter_mut().for_each(|cut| _ = cut.awaited.remove(&id));
        self.save(id, lane);
    }

    fn save(&mut self, id: LaneId, lane: &mut Lane) {
        let Some(mut operator) = lane.operator.take() else { return };
        lane.open += 1;
        self.saving.spawn_blocking(move || {
            let mut changes = Changes::default();
            operator.save(&mut changes);
            Saved(id, operator, changes)
        });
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
                    durable.save((id, index), lane);
                }
            }
            tasks.push(TaskChanges {
                identity: Identity { kind, name, ordinal },
                input_watermark: task.input.map_or(time::MIN, |input| self.channels[input].watermark),
                watermark: task.watermark,
                lanes: task.lanes.iter().map(|_| LaneChanges::default()).collect(),
            });
        }
        durable.unfinalized.swap(0, 1);
        durable.cut = Some(Cut { tasks, queues, metrics: self.shared.job.metrics.totals(), awaited });
        self.write_if_whole();
    }

    pub(super) fn on_saved(&mut self, Saved((task, index), operator, changes): Saved) {
        let lane = &mut self.tasks[task].lanes[index];
        (lane.operator, lane.open) = (Some(operator), lane.open - 1);
        if let Some(cut) = self.durable.as_mut().and_then(|durable| durable.cut.as_mut()) {
            cut.tasks[task].lanes[index].state = Some(changes);
        }
        self.write_if_whole();
    }

    fn write_if_whole(&mut self) {
        let Some(durable) = self.durable.as_mut().filter(|durable| durable.saving.is_empty()) else { return };
        let Some(Cut { mut tasks, queues, metrics, .. }) = durable.cut.take_if(|cut| cut.awaited.is_empty()) else {
            return;
        };
        let (log, draining) = (durable.setting.log.clone(), durable.was_draining);
        durable.writing.spawn(async move {
            for (lane, items) in tasks.iter_mut().flat_map(|task| &mut task.lanes).zip(queues.into_iter().flatten()) {
                lane.queue = compute(step::bytes_of(&items), || queue::save(&items));
            }
            let mut log = log.lock().await;
            log.commit(Snapshot { tasks, metrics: metrics.encode(), draining }).await?;
            Ok(log.latest().bytes())
        });
    }
}
