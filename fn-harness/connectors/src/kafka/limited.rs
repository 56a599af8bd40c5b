//! Reads topics up to a number of records or a time. One restriction holds all partitions, which share the count.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sponge_native::{Context, Residual, Source};

use super::partition::Position;
use super::source::Topics;
use crate::start::now;

const PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Limited {
    pub topics: Topics,
    pub records: Option<u64>,
    pub seconds: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct Progress {
    positions: Vec<Position>,
    left: usize,
    /// In milliseconds since the epoch.
    until: i64,
}

impl Source for Limited {
    fn split(&self) -> Result<Vec<Residual>> {
        let positions = self.topics.positions()?.into_iter().map(|(position, _)| position).collect();
        let span = self.seconds.and_then(|it| i64::try_from(it).ok()).unwrap_or(i64::MAX).saturating_mul(1000);
        let (left, until) = (self.records.map_or(usize::MAX, |it| it as usize), now().saturating_add(span));
        Ok(vec![Residual::new(&Progress { positions, left, until }, 1.0)?])
    }

    fn read(&self, restriction: &[u8], context: &mut Context<'_>) -> Result<Vec<Residual>> {
        let mut progress: Progress = serde_json::from_slice(restriction)?;
        let before = progress.left;
        for position in std::mem::take(&mut progress.positions) {
            let rest = self.topics.turn(position, &mut progress.left, context)?;
            progress.positions.extend(rest.into_iter().map(|(position, _)| position));
        }
        if progress.left == 0 || now() >= progress.until {
            return Ok(Vec::new());
        }
        Ok(vec![Residual { delay: (progress.left == before).then_some(PAUSE), ..Residual::new(&progress, 1.0)? }])
    }
}
