//! The unit of work and of commit.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use sponge_coders::Batch;
use sponge_coders::time::Millis;
use sponge_state::{QueuedBatch, Space, StoredBatch, Transaction};
use sponge_windows::Clocks;
use tokio::sync::{Notify, watch};

use crate::collector::Collector;

/// Some input of one partition, and what processing it has produced so far.
pub struct Step {
    /// What to process.
    pub input: Vec<Item>,
    /// The clocks as they stand before the input.
    pub clocks: Clocks,
    /// The partition's watermark behind the input.
    pub watermark_after: Millis,
    /// Where its bundles run.
    pub route: StepRoute,
    /// That of its task.
    pub health: Health,
    /// The worker's line to it while it runs.
    pub sharing: Sharing,

    /// The records of its partition.
    pub state: Transaction,
    /// What it emits.
    pub output: Collector,
    /// Input that goes back to the head of the queue.
    pub unread: Vec<Queued>,
    /// Restrictions that resume after a delay.
    pub deferred: Vec<(Queued, Duration)>,
    /// What else is to happen if it commits.
    pub effects: Effects,
    /// What has become of its elements.
    pub counts: Counts,
    /// The time that its committed bundles have had.
    pub busy: BusyTime,
    /// The elements that a source has emitted.
    pub read: u64,
}

impl Step {
    /// With no input yet, on the first slot.
    pub fn new(clocks: Clocks, watermark_after: Millis, state: Transaction, output: Collector) -> Self {
        Self {
            input: Vec::new(),
            clocks,
            watermark_after,
            route: StepRoute::default(),
            health: Health::Untried,
            sharing: Sharing { wanted: Arc::default(), give: Arc::new(drop), progress: watch::Sender::default() },
            state,
            output,
            unread: Vec::new(),
            deferred: Vec::new(),
            effects: Effects::default(),
            counts: Counts::default(),
            busy: BusyTime::default(),
            read: 0,
        }
    }

    /// The clocks as they stand behind the input.
    pub fn clocks_after(&self) -> Clocks {
        Clocks { watermark: self.watermark_after, ..self.clocks }
    }
}

/// A batch of input.
#[derive(Debug, Clone)]
pub struct Item<B = Batch> {
    /// Its rows.
    pub batch: B,
    /// The watermark under which it arrived. It holds the watermark there until it has been processed.
    pub stamp: Millis,
}

/// One that is in a queue.
pub type Queued = Item<QueuedBatch>;

impl<B> Item<B> {
    /// Other rows with the same stamp.
    pub fn with<T>(&self, batch: T) -> Item<T> {
        Item { batch, stamp: self.stamp }
    }
}

impl Item {
    /// Readies it for a queue.
    pub fn queued(self, space: &Space) -> Queued {
        Item { batch: StoredBatch::in_memory(self.batch, space).into(), stamp: self.stamp }
    }

    /// The size of `items`.
    pub fn bytes_of(items: &[Self]) -> usize {
        items.iter().map(|item| item.batch.bytes()).sum()
    }
}

/// Names an executor within its process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ExecutorId(pub u64);

/// Where the bundles of a step run.
#[derive(Debug, Default, Clone)]
pub struct StepRoute {
    /// Chooses among the worker's own executors.
    pub slot: usize,
    /// Where a router has sent it instead.
    pub executors: Vec<ExecutorId>,
    /// What its time counts as.
    pub kind: WorkKind,
    /// Whether a source runs without the rest of its stage.
    pub is_source_alone: bool,
}

/// What the time of a bundle counts as.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum WorkKind {
    /// The work of a source.
    Reading,
    /// Nothing, for now: the bundle is of a source that has lately spent its time waiting for data.
    Waiting,
    /// Any other work.
    #[default]
    Other,
}

/// What the committed bundles of a task have shown, in this job or in the one that it goes on from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    /// Nothing yet.
    Untried,
    /// Its source answers, but has had no element for the transforms that are fused behind it.
    Polled,
    /// It has processed elements.
    Working,
}

/// How the worker takes work away from a running bundle.
#[derive(Clone)]
pub struct Sharing {
    /// Asks it to give up half of its remaining work or, for a source, all of that. Any other step is asked to end soon.
    pub wanted: Arc<Notify>,
    /// Takes bounded work at once, without waiting for the commit.
    pub give: Arc<dyn Fn(SplitOff) + Send + Sync>,
    /// Takes how far a bounded bundle has come.
    pub progress: watch::Sender<Progress>,
}

/// How far a bounded bundle has come.
#[derive(Debug, Default, Clone, Copy)]
pub struct Progress {
    /// The input elements that it has kept.
    pub elements: f64,
    /// Those that it has yet to process, if its SDK has told. A part of a restriction counts as a fraction.
    pub left: Option<f64>,
    /// The seconds that one takes.
    pub cost: Option<f64>,
    /// The elements that its transforms have produced.
    pub produced: f64,
}

/// The two parts of a bundle's input, after it has split.
pub struct SplitOff {
    /// What is no longer its work.
    pub given: Vec<Queued>,
    /// What still is.
    pub kept: Vec<Queued>,
}

/// How a step has committed.
#[derive(Debug, Clone, Copy)]
pub struct Commit {
    /// Whether the checkpoint that is under way has waited for it, and holds its results.
    pub is_in_checkpoint: bool,
}

/// Tells the world outside the job that a step is there to stay.
pub type Finalizer = Box<dyn FnOnce() -> BoxFuture<'static, ()> + Send + Sync>;

/// What a step does besides emitting. If it does not commit, these are dropped.
#[derive(Default)]
pub struct Effects {
    /// Run as it commits.
    pub on_commit: Vec<Box<dyn FnOnce(Commit) + Send + Sync>>,
    /// Run once a checkpoint holds it or, in a job with none, after the commit.
    pub finalizers: Vec<Finalizer>,
}

impl Effects {
    /// Adds those of a later bundle.
    pub fn append(&mut self, later: Self) {
        self.on_commit.extend(later.on_commit);
        self.finalizers.extend(later.finalizers);
    }
}

/// What has happened to some elements of a step.
#[derive(Debug, Default, Clone, Copy)]
pub struct Counts {
    /// Too late for their window.
    pub dropped: u64,
    /// Behind the watermark, where their order matters.
    pub late: u64,
    /// Run before the watermark allowed it.
    pub speculated: u64,
    /// Run again, since that was too early.
    pub replayed: u64,
    /// Not elements: the pairs of rows that a join has tested.
    pub comparisons: u64,
    /// Not elements: the bundles that the VM has finished before the function that had them first.
    pub hedged_bundles: u64,
}

/// Seconds of a slot.
#[derive(Debug, Default, Clone, Copy)]
pub struct BusyTime {
    /// On the worker.
    pub on_vm: f64,
    /// In its functions.
    pub in_functions: f64,
}

impl BusyTime {
    /// Both together.
    pub fn total(self) -> f64 {
        self.on_vm + self.in_functions
    }
}
