//! What a job's functions have cost, for its metrics.

use sponge_coordinator::Metrics;

/// What some invocations have used since it was last reported.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Usage {
    invocations: u64,
    seconds: f64,
    dollars: f64,
}

impl Usage {
    /// Counts it under names that begin with `prefix`. Fractions of the units stay for the next time.
    fn report(&mut self, prefix: &str, metrics: &Metrics) {
        let (milliseconds, microdollars) = ((self.seconds * 1e3).floor(), (self.dollars * 1e6).floor());
        metrics.count(&format!("{prefix}_invocations"), std::mem::take(&mut self.invocations));
        metrics.count(&format!("{prefix}_milliseconds"), milliseconds as u64);
        metrics.count(&format!("{prefix}_microdollars"), microdollars as u64);
        self.seconds -= milliseconds / 1e3;
        self.dollars -= microdollars / 1e6;
    }
}

/// All invocations of a fleet, and those among them that only keep sandboxes warm.
#[derive(Debug, Default)]
pub(crate) struct Bill {
    all: Usage,
    warm_pool: Usage,
}

impl Bill {
    pub fn add(&mut self, is_for_pool: bool, invocations: u64, seconds: f64, dollars: f64) {
        for usage in [Some(&mut self.all), is_for_pool.then_some(&mut self.warm_pool)].into_iter().flatten() {
            usage.invocations += invocations;
            usage.seconds += seconds;
            usage.dollars += dollars;
        }
    }

    pub fn report(&mut self, metrics: &Metrics) {
        self.all.report("function", metrics);
        self.warm_pool.report("warm_pool", metrics);
    }
}
