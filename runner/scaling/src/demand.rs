//! Estimates the work that arrives at a job: the elements that arrive in a second, times what one costs.
//!
//! The first is read from event times, so a stall does not change it. A stall does look like dear elements for a
//! moment, so a higher cost is believed only once it has lasted.

use std::collections::{BTreeMap, VecDeque};

use sponge_coordinator::Load;

/// The seconds for which a slowdown must last to be more than a stall.
pub(crate) const PERSISTENCE: f64 = 1.5;
/// Cost is measured in intervals. A slowdown has lasted once it covers this many, and a stall touches one fewer.
const LASTING_INTERVALS: usize = 3;
const INTERVAL: f64 = PERSISTENCE / LASTING_INTERVALS as f64;
/// The intervals that the usual cost is taken from.
const KEPT_INTERVALS: usize = 20;

/// Work, and the elements that it was for.
#[derive(Debug, Default, Clone, Copy)]
struct Effort {
    work: f64,
    elements: f64,
}

impl Effort {
    fn cost(self) -> f64 {
        self.work / self.elements
    }

    fn plus(self, other: Self) -> Self {
        Self { work: self.work + other.work, elements: self.elements + other.elements }
    }
}

/// What an element costs.
#[derive(Default)]
struct CostEstimator {
    /// When the open interval began, and the totals then.
    start: Option<(f64, Effort)>,
    /// Newest last. An interval goes on until it has an element, so a stall of any length is inside one.
    closed: VecDeque<Effort>,
}

impl CostEstimator {
    fn observe(&mut self, now: f64, totals: Effort, has_backlog: bool) {
        let (since, before) = *self.start.get_or_insert((now, totals));
        let open = Effort { work: totals.work - before.work, elements: totals.elements - before.elements };
        if now - since < INTERVAL {
            return;
        }
        if open.work > 0.0 && open.elements > 0.0 {
            if self.closed.len() == KEPT_INTERVALS {
                self.closed.pop_front();
            }
            self.closed.push_back(open);
        } else if has_backlog {
            return;
        }
        self.start = Some((now, totals));
    }

    /// The usual cost, unless the latest is lower, or all of the last few are higher.
    fn cost(&self) -> Option<f64> {
        let lasting = self.closed.range(self.closed.len().checked_sub(LASTING_INTERVALS)?..);
        let least = lasting.map(|effort| effort.cost()).fold(f64::INFINITY, f64::min);
        let mut by_cost = Vec::from_iter(self.closed.iter().copied());
        by_cost.sort_by(|a, b| a.cost().total_cmp(&b.cost()));
        by_cost.truncate(by_cost.len() - (LASTING_INTERVALS - 1));
        let usual = by_cost.into_iter().fold(Effort::default(), Effort::plus).cost();
        Some(usual.max(least).min(self.closed.back()?.cost()))
    }
}

/// Work is in seconds of a slot.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Demand {
    /// The work that arrives in a second.
    pub rate: f64,
    /// The work that waits.
    pub backlog: f64,
}

/// Each source has its own cost, with what is fused to it. All other work is shared among the elements of all sources.
#[derive(Default)]
pub(crate) struct DemandEstimator {
    by_source: BTreeMap<usize, CostEstimator>,
    downstream: CostEstimator,
}

impl DemandEstimator {
    pub fn observe(&mut self, now: f64, load: &Load) -> Demand {
        let read: f64 = load.sources.iter().map(|source| source.elements).sum();
        let caused = Effort { work: load.other_work + load.queued, elements: read };
        self.downstream.observe(now, caused, load.queued > 0.0);
        let downstream = self.downstream.cost();

        let mut demand = Demand { rate: 0.0, backlog: load.bounded_backlog };
        // The first bundles of a stage set it up, so what they took says nothing of its queue.
        demand.backlog += if downstream.is_some() { load.queued } else { 0.0 };
        for source in &load.sources {
            let own = self.by_source.entry(source.task).or_default();
            own.observe(now, Effort { work: source.work, elements: source.elements }, source.unread > 0.0);
            let cost = own.cost().unwrap_or(0.0) + downstream.unwrap_or(0.0);
            demand.rate += source.arrival_rate * cost;
            demand.backlog += source.unread * cost;
        }
        demand
    }
}
