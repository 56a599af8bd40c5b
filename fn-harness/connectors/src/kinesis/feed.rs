//! The iterator of one shard, which is kept between bundles, and the pace at which it is used.

use std::time::{Duration, Instant};

use aws_sdk_kinesis::types::Record;
use sponge_coders::time::Millis;

use super::client::{Failure, Kind, Kinesis, PAGE_RECORDS, Retry, Seek};
use crate::start::now;

/// A shard answers five reads a second, for all of its consumers together.
const PAUSE_WHILE_BEHIND: Duration = Duration::from_millis(200);
const PAUSE_AT_END: Duration = Duration::from_millis(400);
/// And it gives this many bytes a second.
const BYTES_PER_SECOND: f64 = 2e6;

pub(super) struct Feed {
    /// The sequence number of the last record that it has given.
    pub last: Option<String>,
    iterator: Option<String>,
    /// Whether the iterator is new, so that it should first give the `last` record again.
    is_new: bool,
    /// Whether its last page had records that were not read before.
    has_moved: bool,
    retry: Retry,
    /// When it may be used again.
    pub due: Instant,
    /// When a request last failed.
    pub failed_at: Millis,
    /// About how many records are unread.
    pub backlog: f64,
    /// The records that arrive in a millisecond, by the last page that had any.
    density: f64,
}

/// What one read has brought.
pub(super) struct Page {
    pub records: Vec<Record>,
    /// When it was asked for.
    pub asked_at: Millis,
    /// Whether the shard had no more then.
    pub is_at_end: bool,
    /// Whether it never will have.
    pub is_last: bool,
    /// False if Kinesis may have dropped records between the last that was read and these.
    pub is_contiguous: bool,
}

pub(super) fn arrival(record: &Record) -> Option<Millis> {
    record.approximate_arrival_timestamp?.to_millis().ok()
}

impl Feed {
    /// It goes on behind the record with the sequence number `last`.
    pub fn new(last: Option<String>) -> Self {
        let (retry, due) = (Retry::default(), Instant::now());
        Self {
            last,
            iterator: None,
            is_new: true,
            has_moved: false,
            retry,
            due,
            failed_at: 0,
            backlog: 0.0,
            density: 0.0,
        }
    }

    /// Has the next page tell whether it is contiguous. An iterator that is in use skips dropped records unnoticed.
    pub fn verify_next_page(&mut self) {
        // Otherwise it would never get across a stretch with no records.
        if self.has_moved {
            self.iterator = None;
        }
    }

    /// `from` is the time to start at, in a shard of which nothing has been read.
    pub async fn read(&mut self, kinesis: &Kinesis, shard: &str, from: Option<Millis>) -> Result<Page, Failure> {
        let (asked_at, began) = (now(), Instant::now());
        if self.iterator.is_none() {
            let seek = self.last.as_deref().map(Seek::Record).or(from.map(Seek::Time)).unwrap_or(Seek::Oldest);
            self.iterator = kinesis.iterator(shard, seek).await?;
            self.is_new = true;
        }
        let Some(iterator) = &self.iterator else {
            return Ok(Page { records: Vec::new(), asked_at, is_at_end: true, is_last: true, is_contiguous: false });
        };
        let answer = kinesis.records(iterator).await?;
        let (mut records, behind) = (answer.records, answer.millis_behind_latest.unwrap_or(0));
        let is_last = answer.next_shard_iterator.is_none();
        let is_at_end = is_last || (behind == 0 && records.len() < PAGE_RECORDS);
        let bytes: usize = records.iter().map(|record| record.data.as_ref().len()).sum();
        self.note_backlog(&records, behind);

        let mut is_contiguous = true;
        if self.is_new && (is_at_end || !records.is_empty()) {
            self.is_new = false;
            is_contiguous = records.first().is_some_and(|first| Some(&first.sequence_number) == self.last.as_ref());
            records.drain(..usize::from(is_contiguous));
        }
        self.has_moved = !records.is_empty();
        if let Some(record) = records.last() {
            self.last = Some(record.sequence_number.clone());
        }
        let pause = if is_at_end { PAUSE_AT_END } else { PAUSE_WHILE_BEHIND };
        self.due = began + pause.max(Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND));
        self.iterator = answer.next_shard_iterator;
        self.retry = Retry::default();
        Ok(Page { records, asked_at, is_at_end, is_last, is_contiguous })
    }

    /// Kinesis says how far behind a page is in time, but not in records.
    fn note_backlog(&mut self, records: &[Record], millis_behind: i64) {
        if let Some((first, last)) = records.first().and_then(arrival).zip(records.last().and_then(arrival)) {
            self.density = records.len() as f64 / (last - first).max(PAUSE_WHILE_BEHIND.as_millis() as i64) as f64;
        }
        self.backlog = self.density * millis_behind as f64;
    }

    /// Sets when it is tried again, unless it should not be.
    pub fn on_failure(&mut self, failure: Failure) -> Result<(), Failure> {
        self.failed_at = now();
        let pause = match failure.kind {
            Kind::ExpiredIterator => {
                self.iterator = None;
                PAUSE_WHILE_BEHIND
            }
            _ => self.retry.after(failure)?.max(PAUSE_WHILE_BEHIND),
        };
        self.due = Instant::now() + pause;
        Ok(())
    }
}
