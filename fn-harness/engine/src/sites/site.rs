//! An executor, and a meter of how busy it is.
//!
//! Busy means having a bundle, whether that computes or waits for I/O. Bundles that share a slot share its time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use parking_lot::Mutex;
use sponge_plan::EnvironmentId;
use sponge_sdk_host::{Bundle, Executor, Session};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::cluster::Post;
use crate::rate::Fading;

pub(crate) struct Site {
    /// No other site of the process has it.
    pub id: u64,
    pub environment: EnvironmentId,
    runs: Runs,
    pub is_function: bool,
    pub dismissed: CancellationToken,
    /// For a function, its running steps of stateless stages.
    pub booked: AtomicUsize,
    meter: Mutex<Meter>,
}

enum Runs {
    Bundles(Arc<dyn Executor>),
    /// A slot of a worker, which is given whole steps.
    Steps(Post),
}

/// What the time of a bundle counts as.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Duty {
    Reading,
    /// Nothing, for now: the bundle is of a source that has lately spent its time waiting for data.
    Waiting,
    Other,
}

struct Meter {
    at: Instant,
    open: usize,
    /// The seconds of a slot that a bundle would have had, if it had been open all along.
    share: f64,
    /// The seconds that its slots have been busy since this was last taken.
    busy: f64,
    lately: Fading<1000>,
    not_reading: Fading<2000>,
}

impl Site {
    pub fn new(environment: EnvironmentId, executor: Arc<dyn Executor>, is_function: bool) -> Arc<Self> {
        Self::with(environment, Runs::Bundles(executor), is_function)
    }

    pub fn at(environment: EnvironmentId, post: Post) -> Arc<Self> {
        Self::with(environment, Runs::Steps(post), false)
    }

    fn with(environment: EnvironmentId, runs: Runs, is_function: bool) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let (dismissed, booked, lately, not_reading) = Default::default();
        let meter = Mutex::new(Meter { at: Instant::now(), open: 0, share: 0.0, busy: 0.0, lately, not_reading });
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self { id, environment, runs, is_function, dismissed, booked, meter })
    }

    /// `None` unless it is on a worker.
    pub fn post(&self) -> Option<Post> {
        if let Runs::Steps(post) = self.runs { Some(post) } else { None }
    }

    fn executor(&self) -> Option<&dyn Executor> {
        if let Runs::Bundles(executor) = &self.runs { Some(executor.as_ref()) } else { None }
    }

    pub fn slots(&self) -> usize {
        self.executor().map_or(1, Executor::slots)
    }

    pub fn is_warm(&self) -> bool {
        self.executor().is_none_or(Executor::is_warm)
    }

    pub fn warm_up(&self) {
        self.executor().into_iter().for_each(Executor::warm_up);
    }

    pub fn restart(&self) {
        self.executor().into_iter().for_each(Executor::restart);
    }

    pub fn start(&self, bundle: Bundle) -> Session {
        self.executor().unwrap_or_else(|| unreachable!("a step for a worker runs there")).start(bundle)
    }

    pub fn is_usable(&self) -> bool {
        !self.is_function || (!self.dismissed.is_cancelled() && self.is_warm())
    }

    fn read<T>(&self, read: impl FnOnce(&mut Meter) -> T) -> T {
        let (meter, now) = (&mut *self.meter.lock(), Instant::now());
        let (passed, slots) = ((now - meter.at).as_secs_f64(), self.slots());
        let busy = passed * meter.open.min(slots) as f64;
        meter.share += busy / meter.open.max(1) as f64;
        meter.busy += busy;
        meter.lately.add(now, busy);
        meter.at = now;
        read(meter)
    }

    /// Meters a bundle until the shift is dropped. An SDK that is still starting is not busy.
    pub fn begin(self: &Arc<Self>, duty: Duty) -> Shift {
        let is_warm = self.is_warm();
        let share = (is_warm && duty != Duty::Waiting).then(|| {
            self.read(|meter| {
                meter.open += 1;
                meter.share
            })
        });
        Shift { site: self.clone(), duty, is_warm, share, started: Instant::now() }
    }

    /// Counts the part of a waiting bundle's time that turned out to be work.
    pub fn credit(&self, seconds: f64) {
        self.read(|meter| {
            meter.busy += seconds;
            meter.lately.add(meter.at, seconds);
        });
    }

    /// Counts the time that a worker reports for a step.
    pub fn record(&self, seconds: f64, duty: Duty) {
        if duty != Duty::Waiting {
            self.credit(seconds);
        }
        if duty == Duty::Other {
            self.read(|meter| meter.not_reading.add(meter.at, seconds));
        }
    }

    pub fn take_busy(&self) -> f64 {
        self.read(|meter| std::mem::take(&mut meter.busy))
    }

    /// The busy share of a slot, lately.
    pub fn usage(&self) -> f64 {
        self.read(|meter| meter.lately.rate(meter.at)) / self.slots() as f64
    }

    /// The same, without the bundles of sources.
    pub fn other_usage(&self) -> f64 {
        self.read(|meter| meter.not_reading.rate(meter.at)) / self.slots() as f64
    }
}

/// The time that one bundle spends at a site.
pub(crate) struct Shift {
    pub site: Arc<Site>,
    pub started: Instant,
    duty: Duty,
    is_warm: bool,
    /// Where the meter stood at the start, if the bundle is on it.
    share: Option<f64>,
}

impl Shift {
    /// The seconds of a slot that it has had.
    pub fn seconds(&self) -> f64 {
        match self.share {
            Some(start) => self.site.read(|meter| meter.share - start),
            None if self.is_warm => self.started.elapsed().as_secs_f64(),
            None => 0.0,
        }
    }
}

impl Drop for Shift {
    fn drop(&mut self) {
        let Some(start) = self.share else { return };
        self.site.read(|meter| {
            meter.open -= 1;
            if self.duty == Duty::Other {
                meter.not_reading.add(meter.at, meter.share - start);
            }
        });
    }
}
