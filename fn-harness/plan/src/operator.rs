//! What a task can do.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use sponge_coders::time::Millis;
use sponge_coders::{Batch, Header, Shape};
use sponge_windows::{Strategy, TimerDomain, WindowFn};

use crate::{Function, TaskId};

/// The work of a task.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Operator {
    /// Emits one empty element.
    Impulse,
    /// Plays events, each once the job has finished with the one before.
    /// The events are not sent to workers, since such a job has none.
    TestStream(#[serde(skip)] Vec<TestEvent>),
    /// Passes its input on, in the partition that it came from.
    Forward,
    /// Passes its input on, spread over the partitions: by key, or else evenly.
    #[allow(missing_docs)]
    Shuffle { by_key: bool },
    /// Groups values by key and window.
    Group(Arc<Group>),
    /// Keeps a collection for use as a side input.
    View(View),
    /// Holds elements back until their side inputs are ready.
    Gate(Arc<Gate>),
    /// Runs SDK code.
    Stage(Arc<Stage>),
    /// Keeps the rows of a native transform, by their keys.
    Native(Arc<Native>),
}

/// A native operator. It reads packs, which are divided by the key group of each row, and emits groups of them.
#[derive(Debug, Serialize, Deserialize)]
pub struct Native {
    /// What it does with rows.
    pub kind: NativeKind,
    /// What its transform is built from.
    pub recipe: Vec<u8>,
    /// The windowing of its input.
    pub strategy: Strategy,
}

/// What a native operator does with rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum NativeKind {
    /// Groups them in Beam's windows, whose triggers fire.
    Grouping,
    /// Takes them in order of time.
    Ordered,
}

/// A step of a `TestStream`. An `output` is an index into the task's outputs.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub enum TestEvent {
    Elements { output: usize, batches: Vec<Batch> },
    Watermark { output: usize, to: Millis },
    ProcessingTime { by: Millis },
}

/// A `GroupByKey`, which is also the merge of a combiner's partial results.
#[derive(Debug, Serialize, Deserialize)]
pub struct Group {
    /// When and how groups are emitted.
    pub strategy: Strategy,
    /// Whether the trigger is consulted after every element, not only after each step.
    pub exact_trigger: bool,
    /// Replaces the windows of the input.
    pub assign: Option<WindowFn>,
    /// Runs the SDK's `merge_windows`, for custom merging.
    pub merge_windows: Option<Arc<Function>>,
    /// Folds a group of accumulators into one.
    pub compact: Option<Arc<Function>>,
    /// Whether every consumer can fetch a large group page by page.
    pub paged: bool,
    /// Whether the values of a group are put in the order of their bytes.
    pub sorted: bool,
}

/// A side input.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct View {
    /// The windowing of its collection.
    pub strategy: Strategy,
}

impl View {
    /// Whether a window may have more than one pane.
    pub fn fires_often(&self) -> bool {
        self.strategy.trigger.fires_early() || self.strategy.allowed_lateness > 0
    }
}

/// The side inputs that a stage waits for.
#[derive(Debug, Serialize, Deserialize)]
pub struct Gate {
    /// One for each read.
    pub sides: Vec<GateSide>,
    /// That of the main input.
    pub allowed_lateness: Millis,
}

/// One side input that a stage waits for.
#[derive(Debug, Serialize, Deserialize)]
pub struct GateSide {
    /// The task that keeps it.
    pub view: TaskId,
    /// Runs the SDK's `map_windows`. `None` if the side input is in the global window.
    pub map_windows: Option<Arc<Function>>,
}

/// Fused SDK transforms.
#[derive(Debug, Serialize, Deserialize)]
pub struct Stage {
    /// What the SDK runs.
    pub function: Arc<Function>,
    /// Where each sink of the function leads.
    pub outputs: Vec<StageOutput>,
    /// The side inputs that it reads.
    pub sides: Vec<SideRead>,
    /// What its first transform needs from the runner.
    pub kind: StageKind,
}

/// Where a sink leads.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct StageOutput {
    /// An index into the task's outputs.
    pub output: usize,
    /// What the SDK writes before each value.
    pub header: Header,
}

/// How the SDK names a side input when it reads it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SideRead {
    /// The id of the reading transform.
    pub transform: String,
    /// The side input's name in that transform.
    pub tag: String,
    /// The task that keeps it.
    pub view: TaskId,
}

/// What the first transform of a stage needs from the runner.
#[derive(Debug, Serialize, Deserialize)]
pub enum StageKind {
    /// Nothing.
    Stateless,
    /// Its elements are restrictions, which split and resume.
    Splittable(Splittable),
    /// State and timers.
    Stateful(Stateful),
}

/// A stage that begins with a splittable DoFn.
#[derive(Debug, Serialize, Deserialize)]
pub struct Splittable {
    /// The stage behind a truncation of its restrictions, for a job that drains.
    pub draining: Arc<Function>,
    /// The ids of the collections in which the SDK counts the elements that the DoFn emits.
    pub read: Vec<String>,
    /// A way to run the DoFn apart from what is fused behind it.
    pub split: Option<SourceSplit>,
}

/// A source alone. Another task reads what it emits, and does the rest of the stage's work.
#[derive(Debug, Serialize, Deserialize)]
pub struct SourceSplit {
    /// Runs in place of the whole stage.
    pub head: Arc<Stage>,
    /// The output of the task that leads to the other task.
    pub output: usize,
}

/// A stage that begins with a stateful DoFn.
#[derive(Debug, Serialize, Deserialize)]
pub struct Stateful {
    /// The windowing of its input.
    pub strategy: Strategy,
    /// What the DoFn declares.
    pub states: Vec<UserState>,
    /// The domain of each timer family of the function.
    pub timer_domains: Vec<TimerDomain>,
    /// Whether elements must arrive in the order of their timestamps.
    pub time_sorted: bool,
    /// Whether each key must see its elements and timers in an order that does not depend on their arrival.
    pub ordered: bool,
    /// For each multimap, by its id, how to tell its values apart.
    pub multimaps: BTreeMap<String, Delimiter>,
}

/// A state of a DoFn.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UserState {
    /// Its name in the DoFn.
    pub id: String,
    /// Whether it is a bag or an ordered list, in which DoFns keep the elements that they have yet to emit.
    pub is_buffer: bool,
}

/// Finds where each of several encoded values ends.
#[derive(Debug, Serialize, Deserialize)]
pub enum Delimiter {
    /// The runner can.
    Shape(Shape),
    /// The SDK reads bare values, and writes each as an element behind its length.
    Sdk(Arc<Function>),
}
