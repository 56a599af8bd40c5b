//! Who is running what, and so where there is room for another step.

use std::sync::Arc;

use sponge_plan::EnvironmentId;
use sponge_sdk_host::Executor;

/// What a step occupies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Claim {
    /// A thread of the runner.
    Runner,
    /// Half a slot of an executor: bundles that wait for round trips run two to a slot.
    Shared(EnvironmentId, usize),
    /// The same, for a bundle that computes without pause. No two of these share a slot.
    Bulk(EnvironmentId, usize),
    /// Nothing. A source may wait for data, and must not keep its consumers from running.
    Free,
    /// One of the bookings of a function, which its site counts.
    Function,
}

#[derive(Default, Clone, Copy)]
struct Load {
    all: usize,
    bulk: usize,
}

pub(super) struct Seats {
    executors: Vec<Vec<Arc<dyn Executor>>>,
    loads: Vec<Vec<Load>>,
    free_threads: usize,
}

impl Seats {
    pub fn new(executors: Vec<Vec<Arc<dyn Executor>>>, slots: usize) -> Self {
        let loads = executors.iter().map(|executors| vec![Load::default(); executors.len()]).collect();
        Self { executors, loads, free_threads: slots }
    }

    pub fn runner(&self) -> Option<Claim> {
        (self.free_threads > 0).then_some(Claim::Runner)
    }

    /// Room with the executor that `lane` always uses.
    pub fn pinned(&self, environment: EnvironmentId, lane: usize) -> Option<Claim> {
        let seat = lane % self.executors[environment].len();
        (self.loads[environment][seat].all < 2 * self.executors[environment][seat].slots())
            .then_some(Claim::Shared(environment, seat))
    }

    /// Room with any warm executor. Failing that, it warms another up for next time.
    pub fn any(&self, environment: EnvironmentId) -> Option<Claim> {
        let (executors, loads) = (&self.executors[environment], &self.loads[environment]);
        let has_room =
            |&seat: &usize| loads[seat].bulk < executors[seat].slots() && loads[seat].all < 2 * executors[seat].slots();
        let (warm, cold): (Vec<_>, Vec<_>) = (0..executors.len()).partition(|&seat| executors[seat].is_warm());
        // With none warm, a bundle waits for the first, and learns why if that never starts.
        let seat = if warm.is_empty() {
            Some(0).filter(has_room)
        } else {
            warm.iter().copied().filter(has_room).min_by_key(|&seat| loads[seat].all)
        };
        if let Some(&next) = cold.first().filter(|_| seat.is_none() && !warm.is_empty()) {
            executors[next].warm_up();
        }
        seat.map(|seat| Claim::Bulk(environment, seat))
    }

    /// How many steps already share each slot of the executor that `claim` is for.
    pub fn steps_per_slot(&self, claim: Claim) -> f64 {
        let (Claim::Shared(environment, seat) | Claim::Bulk(environment, seat)) = claim else { return 0.0 };
        self.loads[environment][seat].all as f64 / self.executors[environment][seat].slots() as f64
    }

    pub fn occupy(&mut self, claim: Claim) {
        self.adjust(claim, 1);
    }

    pub fn vacate(&mut self, claim: Claim) {
        self.adjust(claim, -1);
    }

    fn adjust(&mut self, claim: Claim, by: isize) {
        match claim {
            Claim::Free | Claim::Function => {}
            Claim::Runner => self.free_threads = self.free_threads.wrapping_add_signed(-by),
            Claim::Shared(environment, seat) | Claim::Bulk(environment, seat) => {
                let load = &mut self.loads[environment][seat];
                load.all = load.all.wrapping_add_signed(by);
                load.bulk = load.bulk.wrapping_add_signed(if matches!(claim, Claim::Bulk(..)) { by } else { 0 });
            }
        }
    }
}
