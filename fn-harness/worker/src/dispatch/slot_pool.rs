//! Who is running what on this worker, and so where there is room for another step.

use std::sync::Arc;

use sponge_operators::{JobContext, MeteredExecutor};
use sponge_plan::EnvironmentId;

/// The number of one of the worker's slots.
pub(crate) type SlotId = usize;

/// What a step occupies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Allocation {
    /// A thread of the worker.
    Thread,
    /// Half a slot of an executor: bundles that wait for round trips run two to a slot.
    Shared(EnvironmentId, SlotId),
    /// The same, for a bundle that computes without pause. No two of these share a slot.
    Bulk(EnvironmentId, SlotId),
    /// Nothing. A source may wait for data, and must not keep its consumers from running. A function has bookings.
    Nothing,
}

/// The steps that one executor has.
#[derive(Default, Clone, Copy)]
struct Occupancy {
    all: usize,
    bulk: usize,
}

pub(crate) struct SlotPool {
    job: Arc<JobContext>,
    /// In the shape of the job's executors.
    occupancy: Vec<Vec<Occupancy>>,
    busy_threads: usize,
}

impl SlotPool {
    pub fn new(job: Arc<JobContext>) -> Self {
        let occupancy = job.executors.iter().map(|executors| vec![Occupancy::default(); executors.len()]).collect();
        Self { job, occupancy, busy_threads: 0 }
    }

    fn at(&self, environment: EnvironmentId, slot: SlotId) -> (&MeteredExecutor, Occupancy) {
        let index = slot % self.occupancy[environment].len();
        (&self.job.executors[environment][index], self.occupancy[environment][index])
    }

    pub fn has_busy_threads(&self) -> bool {
        self.busy_threads > 0
    }

    pub fn thread(&self) -> Option<Allocation> {
        (self.busy_threads < self.job.settings.slots).then_some(Allocation::Thread)
    }

    /// Room with the executor of one slot.
    pub fn pinned(&self, environment: EnvironmentId, slot: SlotId) -> Option<Allocation> {
        let (executor, occupancy) = self.at(environment, slot);
        (occupancy.all < 2 * executor.slots()).then_some(Allocation::Shared(environment, slot))
    }

    /// Room with any warm executor. Failing that, it warms another up for next time.
    pub fn any(&self, environment: EnvironmentId) -> Option<Allocation> {
        let has_room = |&slot: &SlotId| {
            let (executor, occupancy) = self.at(environment, slot);
            occupancy.bulk < executor.slots() && occupancy.all < 2 * executor.slots()
        };
        let (warm, cold): (Vec<_>, Vec<_>) =
            (0..self.occupancy[environment].len()).partition(|&slot| self.at(environment, slot).0.is_warm());
        if warm.is_empty() {
            // A bundle waits for the first, and learns why if that never starts.
            return Some(0).filter(has_room).map(|slot| Allocation::Bulk(environment, slot));
        }
        let slot = warm.into_iter().filter(has_room).min_by_key(|&slot| self.at(environment, slot).1.all);
        if let Some(&next) = cold.first().filter(|_| slot.is_none()) {
            self.at(environment, next).0.warm_up();
        }
        slot.map(|slot| Allocation::Bulk(environment, slot))
    }

    /// The steps that already share each slot of the executor that `allocation` is for, and its busy share lately.
    pub fn pressure(&self, allocation: Allocation) -> f64 {
        let (Allocation::Shared(environment, slot) | Allocation::Bulk(environment, slot)) = allocation else {
            return 0.0;
        };
        let (executor, occupancy) = self.at(environment, slot);
        occupancy.all as f64 / executor.slots() as f64 + executor.usage()
    }

    pub fn occupy(&mut self, allocation: Allocation) {
        self.adjust(allocation, |count| *count += 1);
    }

    pub fn vacate(&mut self, allocation: Allocation) {
        self.adjust(allocation, |count| *count -= 1);
    }

    fn adjust(&mut self, allocation: Allocation, change: fn(&mut usize)) {
        match allocation {
            Allocation::Nothing => {}
            Allocation::Thread => change(&mut self.busy_threads),
            Allocation::Shared(environment, slot) | Allocation::Bulk(environment, slot) => {
                let index = slot % self.occupancy[environment].len();
                let occupancy = &mut self.occupancy[environment][index];
                change(&mut occupancy.all);
                if let Allocation::Bulk(..) = allocation {
                    change(&mut occupancy.bulk);
                }
            }
        }
    }
}
