//! The metrics of a job: what its committed bundles reported, and what all attempts did.

mod merge;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use sponge_coders::{Reader, put_varint};
use sponge_plan::Function;
use sponge_proto::job_api::MetricResults;
use sponge_proto::pipeline::MonitoringInfo;
use sponge_proto::urns::{metric, metric_type};

use crate::context::wall_clock;
use crate::status::Status;
use crate::step::Step;

/// Stands for a transform in a metric of the job as a whole.
const JOB: &str = "Sponge";
const TRANSFORM: &str = "PTRANSFORM";
const COLLECTION: &str = "PCOLLECTION";
/// Starts the ids of the transforms and collections that the planner adds.
const INTERNAL: &str = "sponge:";

/// Payloads by URN, type and labels.
#[derive(Default, Clone)]
struct Table(BTreeMap<(String, String, BTreeMap<String, String>), Bytes>);

impl Table {
    fn add(&mut self, info: MonitoringInfo) {
        let kind = info.r#type.clone();
        let total = self.0.entry((info.urn, info.r#type, info.labels)).or_default();
        *total = merge::merge(&kind, total, &info.payload).into();
    }

    fn encode(self) -> Bytes {
        encode(self.infos().collect())
    }

    fn infos(self) -> impl Iterator<Item = MonitoringInfo> {
        self.0.into_iter().map(|((urn, r#type, labels), payload)| MonitoringInfo {
            urn,
            r#type,
            payload,
            labels,
            start_time: None,
        })
    }
}

/// The committed metrics at one moment, for a checkpoint.
pub(crate) struct Totals(Table);

impl Totals {
    pub fn encode(self) -> Bytes {
        self.0.encode()
    }
}

fn encode(committed: Vec<MonitoringInfo>) -> Bytes {
    MetricResults { committed, attempted: Vec::new() }.encode_to_vec().into()
}

/// For what Sponge has encoded itself, and has checked on its way.
fn decode(bytes: Bytes) -> Vec<MonitoringInfo> {
    MetricResults::decode(bytes).unwrap_or_default().committed
}

#[derive(Default)]
struct Inner {
    committed: Table,
    failed: Table,
    running: HashMap<u64, Vec<MonitoringInfo>>,
    /// By worker, what it last reported of its failed and running attempts.
    elsewhere: HashMap<u64, Vec<MonitoringInfo>>,
    serial: u64,
    progress: Progress,
}

/// How far a job has come.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Progress {
    pub stages: usize,
    pub stages_done: usize,
    /// The elements that have passed from one task to another.
    pub elements: usize,
}

/// The metrics of a job. They can be read while it runs.
#[derive(Default)]
pub struct Metrics {
    inner: Mutex<Inner>,
    /// Its tasks and checkpoints.
    pub status: Status,
}

impl Metrics {
    /// Goes on from what a checkpoint holds.
    pub fn decode(saved: Bytes) -> Result<Self, prost::DecodeError> {
        let mut committed = Table::default();
        MetricResults::decode(saved)?.committed.into_iter().for_each(|info| committed.add(info));
        Ok(Self { inner: Mutex::new(Inner { committed, ..Inner::default() }), ..Self::default() })
    }

    /// The committed metrics, as a checkpoint holds them.
    pub fn encode(&self) -> Bytes {
        self.totals().encode()
    }

    pub(crate) fn totals(&self) -> Totals {
        Totals(self.inner.lock().committed.clone())
    }

    /// The metrics so far.
    pub fn report(&self) -> MetricResults {
        let inner = self.inner.lock();
        let mut committed = inner.committed.clone();
        let Progress { stages, stages_done, elements } = inner.progress;
        for (name, count) in [("stages", stages), ("stages_done", stages_done), ("elements", elements)] {
            committed.add(counter(&format!("sponge:metric:{name}:v1"), &[], count as u64));
        }
        let mut attempted = committed.clone();
        inner
            .failed
            .clone()
            .infos()
            .chain(inner.running.values().chain(inner.elsewhere.values()).flatten().cloned())
            .for_each(|info| attempted.add(info));
        MetricResults { attempted: attempted.infos().collect(), committed: committed.infos().collect() }
    }

    /// Adds to a counter of the job as a whole, in the namespace `sponge`.
    pub fn count(&self, name: &str, more: u64) {
        self.inner.lock().committed.add(own_counter(JOB, name, more));
    }

    /// Sets a gauge of the job as a whole, in the namespace `sponge`.
    pub fn gauge(&self, name: &str, value: u64) {
        let mut payload = Vec::new();
        [wall_clock(), value as i64].into_iter().for_each(|number| put_varint(&mut payload, number));
        let (urn, r#type) = (metric::USER_GAUGE.into(), metric_type::LATEST_INT64.into());
        self.inner.lock().committed.add(MonitoringInfo {
            urn,
            r#type,
            payload: payload.into(),
            ..own_counter(JOB, name, 0)
        });
    }

    /// The value of such a counter or gauge; 0 if it has none yet.
    pub fn own(&self, name: &str) -> u64 {
        let (labels, inner) = (own_counter(JOB, name, 0).labels, self.inner.lock());
        let find = |urn: &str, kind: &str| inner.committed.0.get(&(urn.into(), kind.into(), labels.clone()));
        let payload =
            find(metric::USER_COUNTER, metric_type::SUM_INT64).or(find(metric::USER_GAUGE, metric_type::LATEST_INT64));
        let mut reader = Reader::new(payload.map_or(&[], |payload| payload));
        std::iter::from_fn(|| reader.varint().ok()).last().unwrap_or(0) as u64
    }

    pub(crate) fn set_progress(&self, progress: Progress) {
        self.inner.lock().progress = progress;
    }

    /// Counts what a step has reported, `also` in the checkpoint that it is a part of.
    pub(crate) fn commit(&self, step: &Step, mut also: Option<&mut Totals>) {
        let inner = &mut *self.inner.lock();
        let own = step.counts.named().map(|(name, count)| own_counter(&step.task.name, name, count));
        for info in step.metrics.iter().filter_map(|bundle| inner.running.remove(&bundle.id)).flatten().chain(own) {
            also.iter_mut().for_each(|totals| totals.0.add(info.clone()));
            inner.committed.add(info);
        }
    }

    /// Goes back to what a checkpoint holds, except for the metrics of the job as a whole.
    pub(crate) fn roll_back(&self, saved: Bytes) {
        let is_own = |labels: &BTreeMap<String, String>| labels.get(TRANSFORM).is_some_and(|name| name == JOB);
        let committed = &mut self.inner.lock().committed;
        committed.0.retain(|(_, _, labels), _| is_own(labels));
        decode(saved).into_iter().filter(|info| !is_own(&info.labels)).for_each(|info| committed.add(info));
    }

    pub(crate) fn attempt(self: &Arc<Self>, function: Option<Arc<Function>>) -> Attempted {
        let mut inner = self.inner.lock();
        inner.serial += 1;
        Attempted { metrics: self.clone(), function, id: inner.serial }
    }

    /// On a worker: takes out the metrics of a step's bundles, for [`Self::import`].
    pub(crate) fn export(&self, bundles: &[Attempted]) -> Bytes {
        let running = &mut self.inner.lock().running;
        encode(bundles.iter().filter_map(|bundle| running.remove(&bundle.id)).flatten().collect())
    }

    pub(crate) fn import(self: &Arc<Self>, exported: Bytes) -> Attempted {
        let attempted = self.attempt(None);
        attempted.update(decode(exported));
        attempted
    }

    /// On a worker: its failed and running attempts, for [`Self::set_attempts`].
    pub(crate) fn attempts(&self) -> Bytes {
        let inner = self.inner.lock();
        encode(inner.failed.clone().infos().chain(inner.running.values().flatten().cloned()).collect())
    }

    pub(crate) fn set_attempts(&self, worker: u64, attempts: Bytes) {
        self.inner.lock().elsewhere.insert(worker, decode(attempts));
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

fn own_counter(transform: &str, name: &str, count: u64) -> MonitoringInfo {
    counter(metric::USER_COUNTER, &[(TRANSFORM, transform), ("NAMESPACE", "sponge"), ("NAME", name)], count)
}

fn counter(urn: &str, labels: &[(&str, &str)], count: u64) -> MonitoringInfo {
    let mut payload = Vec::new();
    put_varint(&mut payload, count as i64);
    let labels = labels.iter().map(|&(label, value)| (label.into(), value.into())).collect();
    MonitoringInfo {
        urn: urn.into(),
        r#type: metric_type::SUM_INT64.into(),
        payload: payload.into(),
        labels,
        start_time: None,
    }
}

/// The metrics of one attempt at a bundle. Unless they are committed, they count as attempted only.
pub(crate) struct Attempted {
    metrics: Arc<Metrics>,
    /// `None` if a worker has run it, and has prepared its metrics.
    function: Option<Arc<Function>>,
    id: u64,
}

impl Attempted {
    pub fn update(&self, so_far: Vec<MonitoringInfo>) {
        let infos = so_far.into_iter().filter_map(|info| self.for_users(info)).collect();
        self.metrics.inner.lock().running.insert(self.id, infos);
    }

    /// Names the transform as its user does. Leaves out the planner's own parts, and the input, which its producer counts.
    fn for_users(&self, mut info: MonitoringInfo) -> Option<MonitoringInfo> {
        let Some(function) = &self.function else { return Some(info) };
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
        let mut inner = self.metrics.inner.lock();
        inner.running.remove(&self.id).into_iter().flatten().for_each(|info| inner.failed.add(info));
    }
}
