//! An executor, and a meter of how busy it is.
//!
//! Busy means having a bundle, whether that computes or waits for I/O. Bundles that share a slot share its time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use parking_lot::Mutex;
use sponge_operator::{ExecutorId, WorkKind};
use sponge_plan::EnvironmentId;
use sponge_sdk_host::{Bundle, Executor, Session};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::rate::Fading;

/// An executor of this worker, or a function that works for it.
pub struct MeteredExecutor {
    /// No other executor of the process has it.
    pub id: ExecutorId,
    /// What it runs.
    pub environment: EnvironmentId,
    /// Whether it is a function.
    pub is_function: bool,
    pub(crate) dismissed: CancellationToken,
    executor: Arc<dyn Executor>,
    booked: AtomicUsize,
    meter: Mutex<Meter>,
}

/// The seconds that the slots of an executor have been busy.
#[derive(Debug, Default, Clone, Copy)]
pub struct Busy {
    /// With anything.
    pub all: f64,
    /// With bundles that are not of sources.
    pub not_reading: f64,
}

struct Meter {
    at: Instant,
    open: usize,
    open_not_reading: usize,
    /// The seconds of a slot that a bundle would have had, if it had been open all along.
    share: f64,
    /// Since this was last taken.
    busy: Busy,
    lately: Fading<1000>,
    not_reading: Fading<2000>,
}

impl MeteredExecutor {
    /// With its meter at zero.
    pub fn new(environment: EnvironmentId, executor: Arc<dyn Executor>, is_function: bool) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let (dismissed, booked, busy, lately, not_reading) = Default::default();
        let meter = Mutex::new(Meter {
            at: Instant::now(),
            open: 0,
            open_not_reading: 0,
            share: 0.0,
            busy,
            lately,
            not_reading,
        });
        let id = ExecutorId(NEXT.fetch_add(1, Ordering::Relaxed));
        Arc::new(Self { id, environment, executor, is_function, dismissed, booked, meter })
    }

    /// See [`Executor::slots`].
    pub fn slots(&self) -> usize {
        self.executor.slots()
    }

    /// See [`Executor::is_warm`].
    pub fn is_warm(&self) -> bool {
        self.executor.is_warm()
    }

    /// See [`Executor::warm_up`].
    pub fn warm_up(&self) {
        self.executor.warm_up();
    }

    pub(crate) fn restart(&self) {
        self.executor.restart();
    }

    pub(crate) fn start(&self, bundle: Bundle) -> Session {
        self.executor.start(bundle)
    }

    /// Whether it takes further bundles.
    pub fn is_usable(&self) -> bool {
        !self.is_function || (!self.dismissed.is_cancelled() && self.is_warm())
    }

    /// Takes a place for a step of a stateless stage.
    pub fn book(self: &Arc<Self>) -> Booking {
        self.booked.fetch_add(1, Ordering::Relaxed);
        Booking(self.clone())
    }

    /// The number of places that are taken.
    pub fn booked(&self) -> usize {
        self.booked.load(Ordering::Relaxed)
    }

    fn read<T>(&self, read: impl FnOnce(&mut Meter) -> T) -> T {
        let (meter, now) = (&mut *self.meter.lock(), Instant::now());
        let (passed, slots) = ((now - meter.at).as_secs_f64(), self.slots());
        let busy = passed * meter.open.min(slots) as f64;
        let each = busy / meter.open.max(1) as f64;
        meter.share += each;
        meter.busy.all += busy;
        meter.busy.not_reading += each * meter.open_not_reading as f64;
        meter.lately.add(now, busy);
        meter.at = now;
        read(meter)
    }

    /// Meters a bundle until the result is dropped. An SDK that is still starting is not busy.
    pub(crate) fn begin(self: &Arc<Self>, kind: WorkKind) -> MeteredBundle {
        let is_warm = self.is_warm();
        let share = (is_warm && kind != WorkKind::Waiting).then(|| {
            self.read(|meter| {
                meter.open += 1;
                meter.open_not_reading += usize::from(kind == WorkKind::Other);
                meter.share
            })
        });
        MeteredBundle { executor: self.clone(), kind, is_warm, share, started: Instant::now() }
    }

    /// Counts the part of a waiting bundle's time that turned out to be work.
    pub fn credit(&self, seconds: f64) {
        self.read(|meter| {
            meter.busy.all += seconds;
            meter.lately.add(meter.at, seconds);
        });
    }

    /// Since the last call.
    pub fn take_busy(&self) -> Busy {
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

/// A place with a function, until it is dropped.
pub struct Booking(Arc<MeteredExecutor>);

impl Booking {
    /// Whether its function takes further bundles.
    pub fn is_usable(&self) -> bool {
        self.0.is_usable()
    }
}

impl Drop for Booking {
    fn drop(&mut self) {
        self.0.booked.fetch_sub(1, Ordering::Relaxed);
    }
}

/// The time that one bundle spends with an executor.
pub(crate) struct MeteredBundle {
    pub executor: Arc<MeteredExecutor>,
    pub started: Instant,
    kind: WorkKind,
    is_warm: bool,
    /// Where the meter stood at the start, if the bundle is on it.
    share: Option<f64>,
}

impl MeteredBundle {
    /// The seconds of a slot that it has had.
    pub fn seconds(&self) -> f64 {
        match self.share {
            Some(start) => self.executor.read(|meter| meter.share - start),
            None if self.is_warm => self.started.elapsed().as_secs_f64(),
            None => 0.0,
        }
    }
}

impl Drop for MeteredBundle {
    fn drop(&mut self) {
        let Some(start) = self.share else { return };
        self.executor.read(|meter| {
            meter.open -= 1;
            if self.kind == WorkKind::Other {
                meter.open_not_reading -= 1;
                meter.not_reading.add(meter.at, meter.share - start);
            }
        });
    }
}
