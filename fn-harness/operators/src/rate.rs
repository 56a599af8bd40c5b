//! Sums that forget.

use tokio::time::Instant;

/// A sum in which each amount fades with a time constant of `MILLIS`.
#[derive(Debug, Default, Clone, Copy)]
pub struct Fading<const MILLIS: u32> {
    sum: f64,
    at: Option<Instant>,
}

impl<const MILLIS: u32> Fading<MILLIS> {
    const SECONDS: f64 = MILLIS as f64 / 1000.0;

    fn sum(&self, now: Instant) -> f64 {
        self.at.map_or(0.0, |at| self.sum * (-(now - at).as_secs_f64() / Self::SECONDS).exp())
    }

    /// Adds an amount at the time `now`.
    pub fn add(&mut self, now: Instant, amount: f64) {
        *self = Self { sum: self.sum(now) + amount, at: Some(now) };
    }

    /// The amount per second, lately.
    pub fn rate(&self, now: Instant) -> f64 {
        self.sum(now) / Self::SECONDS
    }
}

/// One fading sum over another. It keeps its value while nothing is added.
#[derive(Debug, Default, Clone, Copy)]
pub struct Ratio<const MILLIS: u32>(Fading<MILLIS>, Fading<MILLIS>);

impl<const MILLIS: u32> Ratio<MILLIS> {
    /// Adds to both sums.
    pub fn add(&mut self, now: Instant, above: f64, below: f64) {
        self.0.add(now, above);
        self.1.add(now, below);
    }

    /// The upper sum, as of the last addition.
    pub fn above(&self) -> f64 {
        self.0.sum
    }

    /// `None` until both sums have something.
    pub fn get(&self) -> Option<f64> {
        (self.0.sum > 0.0 && self.1.sum > 0.0).then(|| self.0.sum / self.1.sum)
    }
}
