//! The unit of work and of commit.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use sponge_coders::Batch;
use sponge_coders::time::{self, Millis};
use sponge_plan::EnvironmentId;
use sponge_store::{Changes, Records};
use sponge_windows::Clocks;
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::JobError;
use crate::cluster::FarSides;
use crate::context::TaskContext;
use crate::lease::Unfinalized;
use crate::lot::Lot;
use crate::memory::{DiskError, Kept, Space};
use crate::metrics::Attempted;
use crate::outbox::Outbox;
use crate::retries::Health;
use crate::saved::{Groups, LoadError};
use crate::sites::{Duty, Site};
use crate::state::FiredKey;

/// A batch of input.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Item<B = Batch> {
    pub batch: B,
    /// The watermark under which it was sent. It holds the watermark there until it has been processed.
    pub stamp: Millis,
}

/// One that is in a queue.
pub(crate) type Queued = Item<Lot>;

impl<B> Item<B> {
    pub fn with<T>(&self, batch: T) -> Item<T> {
        Item { batch, stamp: self.stamp }
    }
}

impl Item {
    pub fn queued(self, space: &Space) -> Queued {
        Item { batch: Kept::in_memory(self.batch, space).into(), stamp: self.stamp }
    }
}

/// What has happened to some elements of a step.
#[derive(Debug, Default, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Counts {
    pub dropped: u64,
    pub late: u64,
    pub speculated: u64,
    pub replayed: u64,
}

impl Counts {
    /// With the names of their counters, unless they are zero.
    pub fn named(self) -> impl Iterator<Item = (&'static str, u64)> {
        let names = ["dropped_late_elements", "late_elements", "speculated_elements", "replayed_elements"];
        names.into_iter().zip([self.dropped, self.late, self.speculated, self.replayed]).filter(|(_, count)| *count > 0)
    }
}

/// Some input of one lane, and what processing it has produced so far.
pub(crate) struct Step {
    pub task: Arc<TaskContext>,
    /// Chooses among the executors of an environment.
    pub seat: usize,
    /// Where its router has sent it instead.
    pub sites: Vec<Arc<Site>>,
    pub duty: Duty,
    pub health: Health,
    /// Whether a source runs without the rest of its stage.
    pub is_cut: bool,
    /// The seconds that its results would have taken if it began at once. `None` if it needs no slot.
    pub latency: Option<f64>,
    pub input: Vec<Item>,
    /// On a worker, its way to the side inputs.
    pub far_sides: Option<FarSides>,
    /// The clocks as they stand before the input.
    pub clocks: Clocks,
    /// The lane's watermark behind the input.
    pub watermark_after: Millis,
    pub outbox: Outbox,
    /// Input that goes back to the head of the queue.
    pub unread: Vec<Queued>,
    /// Restrictions that resume after a delay.
    pub deferred: Vec<(Queued, Duration)>,
    /// Bundles to finalize after the commit.
    pub finalize: Vec<Unfinalized>,
    /// Those of its bundles.
    pub metrics: Vec<Attempted>,
    pub counts: Counts,
    /// The time that its committed bundles have had, on the VM and in functions.
    pub seconds: [f64; 2],
    /// The elements that a source has emitted.
    pub read: u64,
    /// Those of a group that has [`TaskContext::key_readers`].
    pub fired_keys: Vec<FiredKey>,
}

impl Step {
    pub fn new(task: Arc<TaskContext>, seat: usize, clocks: Clocks, watermark_after: Millis) -> Self {
        let (outbox, duty) = (task.outbox(), Duty::Other);
        let (sites, is_cut, input, far_sides, unread, deferred, finalize, metrics, counts, seconds, read) =
            Default::default();
        Self {
            task,
            seat,
            sites,
            duty,
            health: Health::Untried,
            is_cut,
            latency: None,
            input,
            far_sides,
            clocks,
            watermark_after,
            outbox,
            unread,
            deferred,
            finalize,
            metrics,
            counts,
            seconds,
            read,
            fired_keys: Vec::new(),
        }
    }

    /// Its executor on the VM.
    pub fn home(&self, environment: EnvironmentId) -> Arc<Site> {
        let sites = &self.task.shared.sites[environment];
        sites[self.seat % sites.len()].clone()
    }

    /// Where its next bundles run. Never empty.
    pub fn sites_for(&self, environment: EnvironmentId) -> Vec<Arc<Site>> {
        let fits = |site: &&Arc<Site>| site.environment == environment && site.is_usable();
        let sites: Vec<_> = self.sites.iter().filter(fits).cloned().collect();
        if sites.is_empty() { vec![self.home(environment)] } else { sites }
    }

    pub fn defer(&mut self, restrictions: Vec<(Item, Duration)>) {
        self.deferred.extend(restrictions.into_iter().map(|(item, delay)| (item.queued(self.task.space()), delay)));
    }

    pub fn clocks_after(&self) -> Clocks {
        Clocks { watermark: self.watermark_after, ..self.clocks }
    }
}

/// What the scheduler knows of a lane's state between steps.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Outlook {
    /// Where the state holds the output watermark.
    pub hold: Millis,
    /// The watermark, processing time and synchronized time from which it wants a step; `END` for never.
    pub wake_at: [Millis; 3],
    /// It wants a step once its side inputs have moved on from this revision.
    pub waits_for_sides: Option<u64>,
}

impl Outlook {
    pub const IDLE: Self = Self { hold: time::END, wake_at: [time::END; 3], waits_for_sides: None };

    pub fn is_due(&self, clocks: &Clocks) -> bool {
        let now = [clocks.watermark, clocks.processing, clocks.synchronized];
        self.wake_at.iter().zip(now).any(|(&at, now)| at != time::END && at <= now)
    }
}

/// The state and the logic of a lane that runs one step at a time.
pub(crate) trait Operator: Send {
    /// Processes the step's input, and whatever has become due.
    fn step<'a>(&'a mut self, step: &'a mut Step) -> BoxFuture<'a, Result<(), JobError>>;

    fn outlook(&self) -> Outlook;

    /// Writes the records that have changed since the last call or, the first time, all of them.
    fn save(&mut self, changes: &mut Changes) -> Result<(), DiskError>;

    /// Makes the next save write all records, so that the lane can move. Gates and views never do.
    fn unsave(&mut self) {}

    /// Before its first step, takes in what belongs to `groups` of the next records that one lane has saved.
    fn load(&mut self, records: &Records, groups: &Groups) -> Result<(), LoadError>;
}

/// Runs `work` on this many bytes without holding up the threads that answer SDKs.
pub(crate) fn compute<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes < 1 << 20 { work() } else { blocking(work) }
}

/// The same, for work of unknown size.
pub(crate) fn blocking<T>(work: impl FnOnce() -> T) -> T {
    let has_threads = Handle::try_current().is_ok_and(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread);
    if has_threads { tokio::task::block_in_place(work) } else { work() }
}

pub(crate) fn bytes_of(items: &[Item]) -> usize {
    items.iter().map(|item| item.batch.bytes()).sum()
}
