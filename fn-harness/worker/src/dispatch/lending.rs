//! Evens out bounded work: a worker says when it is idle, and one that has more than it can start lends it some.

use std::collections::BTreeSet;

use sponge_exchange::Signal;
use sponge_plan::{EnvironmentId, TaskId};
use sponge_progress::WorkerId;
use sponge_proto::exchange::Idle;

use super::slot_pool::SlotPool;
use crate::flow::{Dataflow, PartitionId};

/// The most that is lent at once.
const LOAN_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(crate) struct Lending {
    /// The workers that have said that they are idle in an environment, and have had no loan from here since.
    idle: BTreeSet<(EnvironmentId, WorkerId)>,
    /// What this worker has last said of itself.
    announced: BTreeSet<EnvironmentId>,
}

impl Lending {
    pub fn on_idle(&mut self, worker: WorkerId, idle: Idle) {
        self.idle.retain(|(_, known)| *known != worker);
        self.idle.extend(idle.environments.into_iter().map(|environment| (environment as usize, worker)));
    }

    /// Its lender no longer takes this worker to be idle, so that is said again if it is.
    pub fn on_borrowed(&mut self) {
        self.announced = BTreeSet::from([EnvironmentId::MAX]);
    }

    pub fn idle_in(&self, environment: EnvironmentId) -> impl Iterator<Item = WorkerId> {
        self.idle.iter().filter(move |(of, _)| *of == environment).map(|(_, worker)| *worker)
    }

    /// Lends the queued input of a task to the workers that are idle.
    pub fn lend(&mut self, flow: &mut Dataflow, task: TaskId, environment: EnvironmentId) {
        let (id, borrowers) = (PartitionId { task, index: 0 }, Vec::from_iter(self.idle_in(environment)));
        for (served, &borrower) in borrowers.iter().enumerate() {
            let queue = flow.partition(id).queue();
            // A large group is not worth its way over the network.
            let portable =
                queue.items().take_while(|item| item.batch.attachments().is_empty()).map(|item| item.batch.rows());
            let elements = queue.elements().div_ceil(borrowers.len() - served).min(portable.sum());
            if elements == 0 {
                return;
            }
            self.idle.remove(&(environment, borrower));
            for item in flow.partition_mut(id).queue_mut().take(elements, LOAN_BYTES) {
                flow.lend(borrower, task, item);
            }
        }
    }

    /// Tells the other workers in which environments this one is idle, if that has changed.
    pub fn announce(&mut self, flow: &mut Dataflow, slots: &SlotPool, takes_work: bool) {
        let (mut idle, mut busy) = (BTreeSet::new(), BTreeSet::new());
        for task in flow.unfinished().filter(|task| takes_work && task.layout.may_lend()) {
            let environments = if task.backlog().0 > 0 { &mut busy } else { &mut idle };
            environments.extend(task.plan().stage().map(|stage| stage.function.environment));
        }
        idle.retain(|environment| !busy.contains(environment) && slots.any(*environment).is_some());
        if idle != self.announced {
            let environments = idle.iter().map(|&environment| environment as u32).collect();
            flow.peers.exchange.broadcast(&Signal::Idle(Idle { environments }));
            self.announced = idle;
        }
    }
}
