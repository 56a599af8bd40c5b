//! The rows of a window that are in memory.

use std::sync::Arc;

use sponge_coders::time::Millis;
use sponge_coders::{Batch, Pane, Window, time};
use sponge_operator::JobError;
use sponge_windows::OutputTime;

use super::runs::Run;
use crate::group::emit::{Emitter, Heading};

/// The rows of one window, or those of all sessions.
#[derive(Default)]
pub(super) struct WindowBuffer {
    pub batches: Vec<Batch>,
    /// The serial number of the last of the batches.
    pub latest: usize,
    pub rows: Vec<(u32, u32)>,
    /// For sessions, the start and end of each row's own window.
    pub spans: Vec<(Millis, Millis)>,
    pub bytes: usize,
    /// Its earlier rows, which are on disk.
    pub runs: Vec<Arc<Run>>,
}

impl WindowBuffer {
    #[inline]
    fn at(&self, position: u32) -> (&Batch, usize) {
        let (batch, row) = self.rows[position as usize];
        (&self.batches[batch as usize], row as usize)
    }

    /// The positions of the rows with equal keys side by side, in order of arrival, and where each key's end.
    fn by_key(&self) -> (Vec<u32>, Vec<u32>) {
        let mut numbers = foldhash::HashMap::<&[u8], u32>::default();
        let mut cursors = Vec::new();
        let number = |&(batch, row): &(u32, u32)| {
            let number = *numbers.entry(self.batches[batch as usize].key(row as usize)).or_insert_with(|| {
                cursors.push(0u32);
                cursors.len() as u32 - 1
            });
            cursors[number as usize] += 1;
            number
        };
        let key_of_row: Vec<_> = self.rows.iter().map(number).collect();
        cursors.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        let mut order = vec![0; self.rows.len()];
        for (position, key) in key_of_row.into_iter().enumerate() {
            order[cursors[key as usize] as usize] = position as u32;
            cursors[key as usize] += 1;
        }
        (order, cursors)
    }

    pub fn fire(&self, window: &Window, output_time: OutputTime, emitter: &mut Emitter<'_>) -> Result<(), JobError> {
        let (mut order, ends) = self.by_key();
        let mut from = 0;
        for to in ends {
            let mut rows = &mut order[std::mem::replace(&mut from, to) as usize..to as usize];
            if self.spans.is_empty() {
                self.emit(rows, window, output_time, emitter)?;
                continue;
            }
            rows.sort_by_key(|&row| self.spans[row as usize].0);
            while let Some(&first) = rows.first() {
                let (start, mut end) = self.spans[first as usize];
                let mut count = 1;
                while let Some(next) = rows.get(count).map(|&row| self.spans[row as usize]).filter(|next| next.0 < end)
                {
                    (end, count) = (end.max(next.1), count + 1);
                }
                self.emit(&rows[..count], &Window::Interval { start, end }, output_time, emitter)?;
                rows = &mut rows[count..];
            }
        }
        Ok(())
    }

    #[inline]
    fn emit(
        &self,
        rows: &[u32],
        window: &Window,
        output_time: OutputTime,
        emitter: &mut Emitter<'_>,
    ) -> Result<(), JobError> {
        let each = || rows.iter().map(|&position| self.at(position));
        let combined = match output_time {
            OutputTime::EndOfWindow => None,
            _ => each().map(|(batch, row)| batch.timestamp(row)).reduce(|a, b| output_time.combine(a, b)),
        };
        let (batch, row) = self.at(rows[0]);
        let heading = Heading {
            key: batch.key(row),
            window,
            pane: Pane::ONLY,
            timestamp: combined.unwrap_or(time::END).min(window.max_timestamp()),
            count: rows.len(),
        };
        let values = || each().map(|(batch, row)| batch.value(row));
        let bytes = values().map(<[u8]>::len).sum();
        if Emitter::is_small(bytes) {
            return emitter.emit(heading, bytes, |out| values().for_each(|value| out.extend_from_slice(value)));
        }
        values().try_for_each(|value| emitter.gather(value))?;
        emitter.emit_gathered(heading)
    }
}
