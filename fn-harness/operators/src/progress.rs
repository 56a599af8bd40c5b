//! How far a bounded bundle has come, from the progress that its SDK reports.

use sponge_coders::Reader;
use sponge_operator::Progress;
use sponge_proto::pipeline::MonitoringInfo;
use sponge_proto::urns::metric;
use tokio::time::Instant;

use crate::metrics::count_all_elements;

#[derive(Default)]
pub(crate) struct ProgressMeter {
    /// The first position that was reported since the start or the last split, and when. Before that lies the setup.
    base: Option<(Instant, f64)>,
    position: f64,
    cost: Option<f64>,
    produced: f64,
}

impl ProgressMeter {
    pub fn on_report(&mut self, metrics: &[MonitoringInfo], is_splittable: bool, now: Instant) {
        self.produced = count_all_elements(metrics) as f64;
        let Some(index) = read_index(metrics) else { return };
        let fraction = fraction_done(metrics);
        if is_splittable && fraction.is_none() && index == 0.0 {
            return;
        }
        self.position = index + fraction.unwrap_or(0.0);
        let (since, from) = *self.base.get_or_insert((now, self.position));
        let (seconds, done) = ((now - since).as_secs_f64(), self.position - from);
        if seconds > 0.0 {
            // An element that has not ended costs at least this.
            self.cost = Some(if done > 0.0 { seconds / done } else { seconds });
        }
    }

    /// The fraction that is done of a restriction jumps when that is split.
    pub fn on_split(&mut self) {
        self.base = None;
    }

    /// For a bundle that has kept this many `elements`.
    pub fn progress(&self, elements: usize) -> Progress {
        let elements = elements as f64;
        let left = self.cost.map(|_| (elements - self.position).max(0.0));
        Progress { elements, left, cost: self.cost, produced: self.produced }
    }
}

fn payload<'a>(metrics: &'a [MonitoringInfo], urn: &str) -> Option<&'a [u8]> {
    metrics.iter().find(|info| info.urn == urn).map(|info| &info.payload[..])
}

/// That of the element which is being processed.
fn read_index(metrics: &[MonitoringInfo]) -> Option<f64> {
    let index = Reader::new(payload(metrics, metric::READ_INDEX)?).varint().ok()?;
    (index >= 0).then_some(index as f64)
}

/// Of the restriction that is being processed. Each amount is an iterable of one double.
fn fraction_done(metrics: &[MonitoringInfo]) -> Option<f64> {
    let amount = |urn| payload(metrics, urn)?.last_chunk().map(|bytes| f64::from_be_bytes(*bytes));
    let (completed, remaining) = (amount(metric::WORK_COMPLETED)?, amount(metric::WORK_REMAINING)?);
    Some(completed / (completed + remaining)).filter(|fraction| (0.0..=1.0).contains(fraction))
}
