//! What the options of a job mean for its workers.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sponge_scheduler::{Curve, Traversal};

/// The settings of a job.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Settings {
    /// The number of cores to use.
    pub slots: usize,
    /// How long an element of a stream should take from source to sink.
    pub latency_target: Duration,
    /// The most elements in a bundle.
    pub max_bundle_size: usize,
    /// How often a failed bundle is tried again.
    pub bundle_retries: usize,
    /// How long, beyond that, a stage of a stream that has been working is tried again.
    pub outage_timeout: Duration,
    /// How long a bundle may make no progress; zero for no limit. Without it, only those of streams have one.
    pub bundle_timeout: Option<Duration>,
    /// What a result is worth by its latency, if the job has said more than its target.
    pub utility_curve: Option<Curve>,
    /// The order of its tasks, unless the engine is to choose.
    pub traversal: Option<Traversal>,
    /// Set if its plan is deterministic.
    pub determinism: Option<Determinism>,
}

/// How a deterministic job keeps its order.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Determinism {
    /// Whether stateful bundles run before the watermark allows, to be undone if they are overtaken.
    pub speculates: bool,
    /// Where late elements go, in place of being processed.
    pub late_data_dir: Option<PathBuf>,
}

impl Settings {
    /// With a latency target of a second, and no limits or retries.
    pub fn for_slots(slots: usize) -> Self {
        Self {
            slots,
            latency_target: Duration::from_secs(1),
            max_bundle_size: usize::MAX,
            bundle_retries: 0,
            outage_timeout: Duration::ZERO,
            bundle_timeout: None,
            utility_curve: None,
            traversal: None,
            determinism: None,
        }
    }

    /// What a result is worth by its latency.
    pub fn curve(&self) -> Curve {
        self.utility_curve.clone().unwrap_or_else(|| Curve::for_target(self.latency_target.as_secs_f64()))
    }
}
