//! How well a job has lately kept to its curve.

use serde::{Deserialize, Serialize};

use crate::Curve;

const LEAST: f64 = 1e-4;
const BINS_PER_DOUBLING: f64 = 8.0;
const BINS: usize = 256;
/// The seconds after which a result counts a third as much.
const MEMORY: f64 = 30.0;

/// Over the elements of about the last half minute.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Quality {
    /// The latency that the job has asked for.
    pub target_seconds: f64,
    /// Rounded up by at most a tenth.
    pub p99_seconds: f64,
    /// The share that was within the target.
    pub on_time: f64,
    /// The mean.
    pub utility: f64,
}

/// A histogram that forgets.
pub struct Latencies {
    curve: Curve,
    bins: [f64; BINS],
    on_time: f64,
    utility: f64,
}

impl Latencies {
    /// With none yet.
    pub fn new(curve: Curve) -> Self {
        Self { curve, bins: [0.0; BINS], on_time: 0.0, utility: 0.0 }
    }

    /// So many elements have taken this long.
    pub fn add(&mut self, latency: f64, elements: f64) {
        self.bins[(((latency / LEAST).log2() * BINS_PER_DOUBLING).ceil() as usize).min(BINS - 1)] += elements;
        self.on_time += if latency <= self.curve.target() { elements } else { 0.0 };
        self.utility += elements * self.curve.utility(latency);
    }

    /// Lets time pass.
    pub fn fade(&mut self, seconds: f64) {
        let kept = (-seconds / MEMORY).exp();
        self.bins.iter_mut().chain([&mut self.on_time, &mut self.utility]).for_each(|weight| *weight *= kept);
    }

    /// About the number of elements that it remembers.
    pub fn weight(&self) -> f64 {
        self.bins.iter().sum()
    }

    /// `None` if there have been no elements for minutes.
    pub fn quality(&self) -> Option<Quality> {
        let (all, mut above) = (self.weight(), 0.0);
        let p99 = self.bins.iter().rposition(|weight| {
            above += weight;
            above > all / 100.0
        });
        p99.filter(|_| all > 1e-3).map(|bin| Quality {
            target_seconds: self.curve.target(),
            p99_seconds: LEAST * (bin as f64 / BINS_PER_DOUBLING).exp2(),
            on_time: (self.on_time / all).min(1.0),
            utility: (self.utility / all).min(1.0),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_spell_shows_and_is_then_forgotten() {
        let mut latencies = Latencies::new(Curve::for_target(1.0));
        assert_eq!(latencies.quality(), None);
        [(0.1, 50.0), (1.5, 50.0)].into_iter().for_each(|(latency, count)| latencies.add(latency, count));
        let bad = latencies.quality().unwrap();
        assert!((bad.on_time, bad.utility) == (0.5, 0.75) && (1.5..1.65).contains(&bad.p99_seconds), "{bad:?}");
        latencies.fade(300.0);
        latencies.add(0.1, 50.0);
        assert!((0.1..0.11).contains(&latencies.quality().unwrap().p99_seconds));
    }
}
