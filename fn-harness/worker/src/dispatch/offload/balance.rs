//! The router of a source: it gives a partition to each function, and moves restrictions between partitions.
//!
//! An SDK keeps the readers of its restrictions open, so a restriction moves only when functions come or go, or when
//! its partition is overloaded. Only one that is in no bundle can move.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use sponge_operators::MeteredExecutor;
use tokio::time::Instant;

use super::Offload;
use crate::flow::{Partition, Router, Task};

/// For this long after functions have come or gone, restrictions move freely. Otherwise, at most this often,
/// or four times as often while a partition is behind.
const SETTLE: Duration = Duration::from_secs(2);
/// A partition with less load than this is left alone, once things have settled.
const COMFORTABLE: f64 = 0.8;
/// What a partition that is behind is taken to carry, beyond the average for its restrictions.
const BEHIND_FACTOR: f64 = 1.3;
/// The share of a VM's slot that is set aside for serving each function.
const UPKEEP: f64 = 0.05;

/// In shares of the executor of a partition.
#[derive(Clone, Copy)]
struct Burden {
    /// What it carries.
    load: f64,
    /// What one restriction adds to that.
    weight: f64,
}

impl Offload {
    pub(super) fn balance(&self, task: &mut Task, functions: &[Arc<MeteredExecutor>], now: Instant) {
        if !functions.is_empty() || task.partitions().len() > task.own_partitions() {
            seat_functions(task, functions);
            self.move_restrictions(task, functions.len(), now);
            task.drop_vacant_partitions();
        }
        choose_split(task, functions.len());
    }

    fn burdens(&self, task: &Task, router: &Router, functions: usize, now: Instant) -> Vec<Burden> {
        let restrictions = task.partitions().iter().map(Partition::restrictions).sum::<usize>().max(1) as f64;
        let average = (router.work.rate(now) / restrictions).max(1e-3);
        let each = router.estimator.intensity(now - SETTLE).map_or(average, |intensity| intensity.max(average));
        let upkeep = UPKEEP * functions as f64 / task.own_partitions() as f64;
        let burden = |(index, partition): (usize, &Partition)| {
            let (executor, upkeep, mut weight) = match &partition.source.function {
                Some(function) => (function, 0.0, each / self.meter.speed(router.environment)),
                None if index < task.own_partitions() => {
                    (task.context.local_executor(router.environment, index), upkeep, each)
                }
                None => return Burden { load: f64::INFINITY, weight: each },
            };
            let (other, count) = (executor.other_usage(), partition.restrictions() as f64);
            if partition.source.is_behind {
                return Burden { load: upkeep + other + count * weight * BEHIND_FACTOR, weight };
            }
            // The estimate comes from partitions that are behind, which may be so because their executor is slow.
            if count > 0.0 && now - self.changed_at > SETTLE / 2 {
                weight = weight.min((executor.usage() - other) / count).max(weight / 4.0);
            }
            Burden { load: upkeep + other + count * weight, weight }
        };
        task.partitions().iter().enumerate().map(burden).collect()
    }

    fn move_restrictions(&self, task: &mut Task, functions: usize, now: Instant) {
        let (Some(router), partitions) = (&task.router, task.partitions()) else { return };
        let is_settling = now - self.changed_at < SETTLE;
        let pause = if partitions.iter().any(|it| it.source.is_behind) { SETTLE / 4 } else { SETTLE };
        let may_even_out = is_settling || now - router.moved_at > pause;
        let is_orphan = |it: &Partition| it.source.function.is_none() && it.queue().restrictions() > 0;
        if !may_even_out && !partitions[task.own_partitions()..].iter().any(is_orphan) {
            return;
        }
        let mut burdens = self.burdens(task, router, functions, now);
        let floor = if is_settling { 0.0 } else { COMFORTABLE };
        for _ in 0..partitions.iter().map(Partition::restrictions).sum() {
            let after = |index: &usize| burdens[*index].load + burdens[*index].weight;
            let givers = (0..burdens.len()).filter(|&index| task.partitions()[index].queue().restrictions() > 0);
            let from = givers.max_by(|a, b| burdens[*a].load.total_cmp(&burdens[*b].load));
            let Some((from, to)) = from.zip((0..burdens.len()).min_by(|a, b| after(a).total_cmp(&after(b)))) else {
                break;
            };
            let gains = may_even_out
                && burdens[from].load > floor
                && after(&to) < burdens[from].load - burdens[to].weight / 2.0;
            if from == to || !(gains || burdens[from].load.is_infinite()) {
                break;
            }
            move_restriction(task, from, to, now);
            burdens[from].load -= burdens[from].weight;
            burdens[to].load += burdens[to].weight;
        }
    }
}

/// Gives each function a partition, and takes them from those that have gone.
fn seat_functions(task: &mut Task, functions: &[Arc<MeteredExecutor>]) {
    let mut unseated = BTreeMap::from_iter(functions.iter().map(|function| (function.id, function)));
    let mut vacant = VecDeque::new();
    for index in task.own_partitions()..task.partitions().len() {
        let seated = task.partitions()[index].source.function.as_ref();
        if seated.and_then(|function| unseated.remove(&function.id)).is_none() {
            let partition = task.partition_mut(index);
            partition.source.function = None;
            vacant.extend((partition.running() == 0).then_some(index));
        }
    }
    for function in unseated.into_values() {
        let index = vacant.pop_front().unwrap_or_else(|| task.add_partition());
        task.partition_mut(index).source.function = Some(function.clone());
    }
}

fn move_restriction(task: &mut Task, from: usize, to: usize, now: Instant) {
    let giver = task.partition_mut(from);
    let (was_behind, rests_until) = (giver.source.is_behind, giver.rests_until);
    let Some((restriction, deferred_until)) = giver.queue_mut().take_restriction() else { return };
    let taker = task.partition_mut(to);
    if was_behind || taker.restrictions() == 0 {
        (taker.rests_until, taker.source.is_behind) = (rests_until, false);
    }
    match deferred_until {
        Some(until) => taker.queue_mut().defer(restriction, until),
        None => taker.queue_mut().push(restriction),
    }
    if let Some(router) = &mut task.router {
        router.moved_at = now;
    }
}

/// Runs the source apart from the rest of its stage while it is behind with a function to spare, if that pays.
fn choose_split(task: &mut Task, functions: usize) {
    let restrictions: usize = task.partitions().iter().map(Partition::restrictions).sum();
    let is_stuck = task.partitions().iter().any(|it| it.source.is_behind && it.restrictions() == 1);
    let Some(router) = task.router.as_mut().filter(|_| task.layout.tail.is_some()) else { return };
    if functions == 0 || router.estimator.rejects_split() {
        router.estimator.is_split = false;
    } else if functions > restrictions {
        router.estimator.is_split |= is_stuck;
    }
}
