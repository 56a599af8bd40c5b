//! A source of rows, as a splittable DoFn. A restriction is bytes that only its source reads.

use std::time::Duration;

use anyhow::Result;
use sponge_coders::time::{self, Millis};

use super::Context;

/// Work that a source has yet to do.
pub struct Residual {
    /// What is left to read.
    pub restriction: Vec<u8>,
    /// In any unit that is the same for all of the source's restrictions.
    pub size: f64,
    /// No row of it is earlier than this.
    pub watermark: Millis,
    /// How long to wait before reading on.
    pub delay: Option<Duration>,
}

impl Residual {
    /// With `restriction` as JSON, no promise about its times, and no delay.
    pub fn new(restriction: &impl serde::Serialize, size: f64) -> Result<Self> {
        Ok(Self { restriction: serde_json::to_vec(restriction)?, size, watermark: time::MIN, delay: None })
    }
}

/// Reads rows from outside the job.
pub trait Source: Send + Sync {
    /// All of its work.
    fn split(&self) -> Result<Vec<Residual>>;

    /// Reads for a short while, and returns what is left.
    fn read(&self, restriction: &[u8], context: &mut Context<'_>) -> Result<Vec<Residual>>;
}
