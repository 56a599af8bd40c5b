//! The metrics of one worker in one job: what its committed bundles have reported, and what all attempts did.

mod merge;
mod table;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use sponge_coders::Reader;
use sponge_operator::{Commit, Counts};
use sponge_plan::Function;
use sponge_proto::job_api::MetricResults;
use sponge_proto::pipeline::MonitoringInfo;
use sponge_proto::urns::metric;

use self::table::{TRANSFORM, own_counter};

pub use self::table::MetricTable;

const COLLECTION: &str = "PCOLLECTION";
/// Starts the ids of the transforms and collections that the planner adds.
const INTERNAL: &str = "sponge:";

/// They can be read while the job runs.
#[derive(Default)]
pub struct WorkerMetrics(Mutex<Tables>);

#[derive(Default)]
struct Tables {
    /// Since the job last started from a checkpoint.
    committed: MetricTable,
    /// What the checkpoint that is under way has of that.
    in_checkpoint: Option<MetricTable>,
    failed: MetricTable,
    running: HashMap<u64, Vec<MonitoringInfo>>,
    serial: u64,
}

impl Tables {
    fn commit(&mut self, infos: Vec<MonitoringInfo>, commit: Commit) {
        if let Some(table) = self.in_checkpoint.as_mut().filter(|_| commit.is_in_checkpoint) {
            table.extend(infos.clone());
        }
        self.committed.extend(infos);
    }
}

impl WorkerMetrics {
    /// The metrics so far. Here, `attempted` has only what is not committed.
    pub fn report(&self) -> MetricResults {
        let tables = self.0.lock();
        let mut attempted = tables.failed.infos();
        attempted.extend(tables.running.values().flatten().cloned());
        MetricResults { attempted, committed: tables.committed.infos() }
    }

    /// See [`MetricTable::count`].
    pub fn count(&self, name: &str, more: u64) {
        self.0.lock().committed.count(name, more);
    }

    /// See [`MetricTable::own`].
    pub fn own(&self, name: &str) -> u64 {
        self.0.lock().committed.own(name)
    }

    /// Forgets what bundles have committed, because the job goes back to a checkpoint.
    pub fn roll_back(&self) {
        self.0.lock().committed.roll_back(Vec::new());
    }

    /// Sets aside what is committed now. Only the steps that the checkpoint waits for add to that.
    pub fn begin_checkpoint(&self) {
        let tables = &mut *self.0.lock();
        tables.in_checkpoint = Some(tables.committed.clone());
    }

    /// Takes what was set aside.
    pub fn end_checkpoint(&self) -> MetricResults {
        let committed = self.0.lock().in_checkpoint.take().unwrap_or_default().infos();
        MetricResults { committed, attempted: Vec::new() }
    }

    pub(crate) fn count_elements(&self, transform: &str, counts: Counts, commit: Commit) {
        let named = [
            ("dropped_late_elements", counts.dropped),
            ("late_elements", counts.late),
            ("speculated_elements", counts.speculated),
            ("replayed_elements", counts.replayed),
            ("comparisons", counts.comparisons),
            ("hedged_bundles", counts.hedged_bundles),
        ];
        let infos =
            named.into_iter().filter(|(_, count)| *count > 0).map(|(name, count)| own_counter(transform, name, count));
        self.0.lock().commit(infos.collect(), commit);
    }

    pub(crate) fn attempt(self: &Arc<Self>, function: Arc<Function>) -> Attempted {
        let mut tables = self.0.lock();
        tables.serial += 1;
        Attempted { metrics: self.clone(), function, id: tables.serial }
    }
}

/// The elements that a bundle has counted in any of `collections`.
pub(crate) fn count_elements(infos: &[MonitoringInfo], collections: &[String]) -> u64 {
    let is_wanted = |info: &&MonitoringInfo| info.labels.get(COLLECTION).is_some_and(|id| collections.contains(id));
    count_all_elements(infos.iter().filter(is_wanted))
}

pub(crate) fn count_all_elements<'a>(infos: impl IntoIterator<Item = &'a MonitoringInfo>) -> u64 {
    let counters = infos.into_iter().filter(|info| info.urn == metric::ELEMENT_COUNT);
    let counts = counters.filter_map(|info| Reader::new(&info.payload).varint().ok());
    counts.fold(0, |sum, count| sum.saturating_add(count.max(0) as u64))
}

/// The metrics of one attempt at a bundle. Unless they are committed, they count as attempted only.
pub(crate) struct Attempted {
    metrics: Arc<WorkerMetrics>,
    function: Arc<Function>,
    id: u64,
}

impl Attempted {
    pub fn update(&self, so_far: Vec<MonitoringInfo>) {
        let infos = so_far.into_iter().filter_map(|info| self.for_users(info)).collect();
        self.metrics.0.lock().running.insert(self.id, infos);
    }

    pub fn commit(self, commit: Commit) {
        let mut tables = self.metrics.0.lock();
        let infos = tables.running.remove(&self.id).unwrap_or_default();
        tables.commit(infos, commit);
    }

    /// Names the transform as its user does. Leaves out the planner's own parts, and the input, which its producer counts.
    fn for_users(&self, mut info: MonitoringInfo) -> Option<MonitoringInfo> {
        let function = &self.function;
        let transforms = &function.descriptor.transforms;
        if let Some(label) = info.labels.get_mut(TRANSFORM)
            && let Some(transform) = transforms.get(label)
        {
            label.clone_from(&transform.unique_name);
        }
        let is_input = |id: &String| transforms[&function.source].outputs.values().any(|input| input == id);
        let is_internal = [TRANSFORM, COLLECTION]
            .iter()
            .filter_map(|label| info.labels.get(*label))
            .any(|id| id.starts_with(INTERNAL));
        (!is_internal && !info.labels.get(COLLECTION).is_some_and(is_input)).then_some(info)
    }
}

impl Drop for Attempted {
    fn drop(&mut self) {
        let mut tables = self.metrics.0.lock();
        let infos = tables.running.remove(&self.id).unwrap_or_default();
        tables.failed.extend(infos);
    }
}
