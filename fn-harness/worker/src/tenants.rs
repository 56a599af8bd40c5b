//! Shares the slots of one process among its jobs.
//!
//! A job that is alone never waits here. Otherwise streams go by their curves, and may take the slots of batch jobs,
//! which take turns at what is left.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sponge_operators::Settings;
use sponge_plan::Plan;
use sponge_scheduler::{Buckets, Course};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

/// Steps wait for round trips, so two share a slot.
const STEPS_PER_SLOT: usize = 2;
/// A step cannot be interrupted, and may be asleep. After this long it runs on without its slot.
const LEASE: Duration = Duration::from_millis(100);
/// A step of a batch job waits no longer than this for streams.
const PATIENCE: Duration = Duration::from_secs(1);

/// How jobs share slots.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    /// By the slope of their curves, and then by their slack.
    Utility,
    /// In turn, whatever they have asked for.
    RoundRobin,
}

/// The slots of a process.
pub struct SharedSlots {
    room: usize,
    policy: Policy,
    epoch: Instant,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    /// For each that goes by turns, what tells its SDKs to leave the processor to streams.
    tenants: HashMap<u64, Option<CancellationToken>>,
    serial: u64,
    /// By those that go by turns, and by those that go by their curves.
    taken: [usize; 2],
    in_turn: VecDeque<oneshot::Sender<Permit>>,
    by_curve: Buckets<oneshot::Sender<Permit>>,
}

struct Permit {
    slots: Arc<SharedSlots>,
    by_curve: bool,
}

impl SharedSlots {
    /// For so many cores.
    pub fn new(count: usize, policy: Policy) -> Arc<Self> {
        Arc::new(Self { room: STEPS_PER_SLOT * count, policy, epoch: Instant::now(), inner: Mutex::default() })
    }

    /// Lets a job in. If it is a batch, `give_way` is cancelled once there is a stream beside it.
    pub fn admit(self: &Arc<Self>, plan: &Plan, settings: &Settings, give_way: CancellationToken) -> Tenant {
        let is_stream = plan.tasks.iter().any(|task| !task.bounded);
        self.enter((is_stream && self.policy == Policy::Utility).then(|| Course::from(&settings.curve())), give_way)
    }

    fn enter(self: &Arc<Self>, course: Option<Course>, give_way: CancellationToken) -> Tenant {
        let inner = &mut *self.inner.lock();
        inner.serial += 1;
        inner.tenants.insert(inner.serial, course.is_none().then_some(give_way));
        if inner.tenants.values().any(Option::is_none) {
            inner.tenants.values().flatten().for_each(CancellationToken::cancel);
        }
        Tenant { slots: self.clone(), id: inner.serial, course }
    }

    fn grant(self: &Arc<Self>) {
        let (mut inner, mut granted) = (self.inner.lock(), Vec::new());
        loop {
            let now = self.epoch.elapsed().as_secs_f64();
            let urgent = if inner.taken[1] < self.room { inner.by_curve.pop(now) } else { None };
            let (has_room, by_curve) = (inner.taken[0] + inner.taken[1] < self.room, urgent.is_some());
            let Some(waiter) = urgent.or_else(|| inner.in_turn.pop_front_if(|it| has_room || it.is_closed())) else {
                break;
            };
            if !waiter.is_closed() {
                inner.taken[usize::from(by_curve)] += 1;
                granted.push((waiter, by_curve));
            }
        }
        // A permit that nobody takes comes back at once, which needs the lock.
        drop(inner);
        granted.into_iter().for_each(|(waiter, by_curve)| drop(waiter.send(Permit { slots: self.clone(), by_curve })));
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.slots.inner.lock().taken[usize::from(self.by_curve)] -= 1;
        self.slots.grant();
    }
}

/// A job's right to the slots of its process. The default has them to itself.
pub struct Tenant {
    slots: Arc<SharedSlots>,
    id: u64,
    course: Option<Course>,
}

impl Default for Tenant {
    fn default() -> Self {
        SharedSlots::new(1, Policy::RoundRobin).enter(None, CancellationToken::new())
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        self.slots.inner.lock().tenants.remove(&self.id);
    }
}

impl Tenant {
    /// Runs `work` once it has a slot. Its results would have this `latency` if that were now; `None` needs no slot.
    pub(crate) async fn run<T>(&self, latency: Option<f64>, work: impl Future<Output = T>) -> T {
        let Some(turn) = latency.and_then(|latency| self.queue(latency)) else { return work.await };
        self.slots.grant();
        let must_yield = self.course.is_none() && self.slots.policy == Policy::Utility;
        let permit = if must_yield { timeout(PATIENCE, turn).await.ok() } else { Some(turn.await) };
        let mut work = std::pin::pin!(work);
        let early = timeout(LEASE, &mut work).await;
        drop(permit);
        match early {
            Ok(done) => done,
            Err(_) => work.await,
        }
    }

    fn queue(&self, latency: f64) -> Option<oneshot::Receiver<Permit>> {
        let mut inner = Some(self.slots.inner.lock()).filter(|inner| inner.tenants.len() > 1)?;
        let (waiter, turn) = oneshot::channel();
        match &self.course {
            Some(course) => inner.by_curve.push(self.slots.epoch.elapsed().as_secs_f64(), latency, course, waiter),
            None => inner.in_turn.push_back(waiter),
        }
        Some(turn)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use sponge_scheduler::Curve;

    use super::*;

    fn stream(slots: &Arc<SharedSlots>, target: f64) -> Tenant {
        slots.enter(Some(Course::from(&Curve::for_target(target))), CancellationToken::new())
    }

    /// The milliseconds after which each step starts, if all ask at once and each takes so many.
    async fn starts(steps: &[&Tenant], millis: u64) -> Vec<u128> {
        let asked = Instant::now();
        let work = async || {
            let waited = asked.elapsed().as_millis();
            tokio::time::sleep(Duration::from_millis(millis)).await;
            waited
        };
        join_all(steps.iter().map(|tenant| tenant.run(Some(0.0), work()))).await
    }

    #[tokio::test(start_paused = true)]
    async fn the_tighter_stream_goes_first_and_none_waits_for_a_batch() {
        let (slots, give_way) = (SharedSlots::new(1, Policy::Utility), CancellationToken::new());
        let batch = slots.enter(None, give_way.clone());
        assert_eq!(starts(&[&batch; 4], 10).await, [0; 4]);
        assert!(!give_way.is_cancelled());

        let (loose, tight) = (stream(&slots, 5.0), stream(&slots, 0.05));
        assert!(give_way.is_cancelled());
        let steps = [&batch, &batch, &batch, &loose, &loose, &loose, &loose, &tight, &tight];
        assert_eq!(starts(&steps, 10).await, [0, 0, 30, 0, 0, 20, 20, 10, 10]);
    }

    #[tokio::test(start_paused = true)]
    async fn neither_long_steps_nor_many_starve_a_batch() {
        let slots = SharedSlots::new(1, Policy::Utility);
        let (batch, tight) = (slots.enter(None, CancellationToken::new()), stream(&slots, 0.05));
        assert_eq!(starts(&[&tight, &tight, &batch], 60_000).await[2], LEASE.as_millis());
        let crowd = [[&tight; 28].as_slice(), &[&batch]].concat();
        assert_eq!(starts(&crowd, 90).await[28], PATIENCE.as_millis());
    }
}
