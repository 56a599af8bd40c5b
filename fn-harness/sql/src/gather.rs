//! Joins small frames before they are sent to an operator, since each pack has a cost.

use std::collections::BTreeMap;

use anyhow::Result;
use sponge_rows::{Frame, Place};

/// So many rows of one place are worth a pack.
const ENOUGH_ROWS: usize = 16 << 10;
/// All are sent once they are this many.
const MOST_ROWS: usize = 256 << 10;

#[derive(Default)]
struct Frames {
    frames: Vec<Frame>,
    rows: usize,
}

/// The rows that a bundle has yet to send.
#[derive(Default)]
pub(crate) struct Gathered {
    places: BTreeMap<Place, Frames>,
    rows: usize,
}

impl Gathered {
    /// Returns what is to be sent now.
    pub fn add(&mut self, rows: Frame) -> Result<Vec<Frame>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let place = rows.place.clone();
        let gathered = self.places.entry(place.clone()).or_default();
        self.rows += rows.len();
        gathered.rows += rows.len();
        gathered.frames.push(rows);
        if gathered.rows >= ENOUGH_ROWS {
            let full = self.places.remove(&place).unwrap_or_default();
            self.rows -= full.rows;
            return Ok(vec![Frame::concat(&full.frames)?]);
        }
        if self.rows >= MOST_ROWS { self.take() } else { Ok(Vec::new()) }
    }

    /// All that is left.
    pub fn take(&mut self) -> Result<Vec<Frame>> {
        std::mem::take(self).places.values().map(|gathered| Frame::concat(&gathered.frames)).collect()
    }
}
