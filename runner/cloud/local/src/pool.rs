//! Admits invocations, and keeps sandboxes between them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;
use serde::Serialize;
use tempfile::TempDir;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Settings;
use crate::faults::{Faults, Kind, Strike};
use crate::isolation::Isolation;
use crate::ledger::Ledger;
use crate::reaper::Reaper;
use crate::sandbox::Sandbox;
use crate::tree::Pid;

const SWEEP: Duration = Duration::from_millis(100);

/// Why an invocation was not admitted.
pub(crate) enum Throttle {
    Concurrency,
    ScalingRate,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Phase {
    Starting,
    Busy,
    Frozen,
}

/// Each strike comes with a way to say that it has landed.
pub(crate) type Strikes = mpsc::UnboundedSender<(Strike, oneshot::Sender<()>)>;

#[derive(Clone, Serialize)]
pub(crate) struct Listing {
    pub id: u64,
    pub pid: Pid,
    pub state: Phase,
    #[serde(skip)]
    pub strikes: Strikes,
}

/// Where an invocation runs. It has no sandbox before a cold start, and no folder before its first.
pub(crate) struct Slot {
    pub id: u64,
    pub sandbox: Option<Sandbox>,
    pub folder: Option<TempDir>,
}

pub(crate) struct Pool {
    pub settings: Settings,
    pub isolation: Isolation,
    pub reaper: Arc<Reaper>,
    pub faults: Mutex<Faults>,
    pub ledger: Mutex<Ledger>,
    pub tasks: TaskTracker,
    pub closed: CancellationToken,
    state: Mutex<State>,
}

struct State {
    listings: BTreeMap<u64, Listing>,
    /// With the time of their last use, the latest last.
    idle: Vec<(Slot, Instant)>,
    running: usize,
    last_id: u64,
    scaling: ScalingRate,
}

impl Pool {
    pub fn start(settings: Settings, isolation: Isolation) -> anyhow::Result<Arc<Self>> {
        let scaling = ScalingRate::new(Instant::now());
        let pool = Arc::new(Self {
            settings,
            isolation,
            reaper: Arc::new(Reaper::start().context("Cannot set up the local cloud's folder and watchdog")?),
            faults: Mutex::default(),
            ledger: Mutex::default(),
            tasks: TaskTracker::new(),
            closed: CancellationToken::new(),
            state: Mutex::new(State { listings: BTreeMap::new(), idle: Vec::new(), running: 0, last_id: 0, scaling }),
        });
        pool.tasks.spawn(pool.clone().sweep());
        Ok(pool)
    }

    /// Gives the frozen sandbox that was used last, else a folder that one left behind, else an empty slot.
    pub fn admit(&self) -> Result<Slot, Throttle> {
        let mut state = self.state.lock();
        if state.running >= self.settings.concurrency || self.faults.lock().throttle {
            return Err(Throttle::Concurrency);
        }
        let no_route = self.faults.lock().no_route;
        let fits = |sandbox: &mut Sandbox| sandbox.is_alive() && sandbox.doors.is_some() == no_route;
        let warm = state.idle.iter_mut().rposition(|(slot, _)| slot.sandbox.as_mut().is_some_and(fits));
        let slot = if let Some(index) = warm {
            state.idle.remove(index).0
        } else {
            let spare = state.idle.iter().rposition(|(slot, _)| slot.sandbox.is_none());
            if spare.is_none() && !state.scaling.take(Instant::now()) {
                return Err(Throttle::ScalingRate);
            }
            state.last_id += 1;
            let folder = spare.and_then(|index| state.idle.remove(index).0.folder);
            Slot { id: state.last_id, sandbox: None, folder }
        };
        state.running += 1;
        Ok(slot)
    }

    /// Takes back what `admit` gave, with its sandbox frozen or gone.
    pub fn release(&self, slot: Slot) {
        let mut state = self.state.lock();
        state.running -= 1;
        if slot.sandbox.is_none() {
            state.listings.remove(&slot.id);
        } else if let Some(listing) = state.listings.get_mut(&slot.id) {
            listing.state = Phase::Frozen;
        }
        state.idle.push((slot, Instant::now()));
    }

    pub fn list(&self, listing: Listing) {
        self.state.lock().listings.insert(listing.id, listing);
    }

    pub fn listings(&self) -> Vec<Listing> {
        self.state.lock().listings.values().cloned().collect()
    }

    /// Returns the sandbox that was hit. Only `kill` can hit one that has no invocation.
    pub async fn strike(&self, strike: Strike) -> Option<u64> {
        let mut targets = self.listings();
        targets.retain(|listing| strike.sandbox.map_or(listing.state == Phase::Busy, |id| id == listing.id));
        fastrand::shuffle(&mut targets);
        for target in targets {
            let (landed, confirmation) = oneshot::channel();
            let _ = target.strikes.send((strike, landed));
            if confirmation.await.is_ok() {
                return Some(target.id);
            }
        }
        let id = strike.sandbox.filter(|_| strike.kind == Kind::Kill)?;
        let sandbox = {
            let mut state = self.state.lock();
            let sandbox = state.idle.iter_mut().find(|(slot, _)| slot.id == id)?.0.sandbox.take()?;
            state.listings.remove(&id);
            sandbox
        };
        sandbox.end().await;
        Some(id)
    }

    pub fn close(&self) {
        self.closed.cancel();
        self.tasks.close();
        self.reaper.close();
    }

    /// Ends the idle sandboxes that died or went unused for too long, and all of them once the pool closes.
    async fn sweep(self: Arc<Self>) {
        let limit = Duration::from_secs_f64(self.settings.idle_reclaim);
        while !self.closed.is_cancelled() || !self.state.lock().idle.is_empty() {
            self.closed.run_until_cancelled(tokio::time::sleep(SWEEP)).await;
            let (mut sandboxes, mut folders) = (Vec::new(), Vec::new());
            {
                let State { idle, listings, .. } = &mut *self.state.lock();
                idle.retain_mut(|(slot, used)| {
                    let expired = used.elapsed() >= limit || self.closed.is_cancelled();
                    if let Some(sandbox) = slot.sandbox.take_if(|sandbox| expired || !sandbox.is_alive()) {
                        listings.remove(&slot.id);
                        sandboxes.push(sandbox);
                    }
                    folders.extend(slot.folder.take_if(|_| expired));
                    !expired
                });
            }
            for sandbox in sandboxes {
                sandbox.end().await;
            }
            if !folders.is_empty() {
                let _ = tokio::task::spawn_blocking(move || drop(folders)).await;
            }
        }
    }
}

/// Lambda's allowance of 1,000 new sandboxes in 10 s, which refills evenly.
struct ScalingRate {
    allowance: f64,
    at: Instant,
}

impl ScalingRate {
    const BURST: f64 = 1000.0;
    const PER_SECOND: f64 = 100.0;

    fn new(now: Instant) -> Self {
        Self { allowance: Self::BURST, at: now }
    }

    fn take(&mut self, now: Instant) -> bool {
        self.allowance = Self::BURST.min(self.allowance + (now - self.at).as_secs_f64() * Self::PER_SECOND);
        self.at = now;
        let granted = self.allowance >= 1.0;
        if granted {
            self.allowance -= 1.0;
        }
        granted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_sandboxes_start_in_ten_seconds() {
        let start = Instant::now();
        let mut rate = ScalingRate::new(start);
        let granted = [0, 1, 60].map(|at| (0..2000).filter(|_| rate.take(start + Duration::from_secs(at))).count());
        assert_eq!(granted, [1000, 100, 1000]);
    }
}
