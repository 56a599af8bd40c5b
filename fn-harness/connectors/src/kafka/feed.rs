//! A consumer of one partition, which fetches ahead between bundles.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::OwnedMessage;
use rdkafka::{Message, Offset};
use sponge_rows::FRAME_ROWS;

use super::client::{Cluster, Connection, PATIENCE, Reader, offset_in, one};
use super::partition::Position;

const TURN_BYTES: usize = 8 << 20;
/// How long a read that has an end waits for its next record in one turn.
const BOUNDED_WAIT: Duration = Duration::from_secs(1);
/// How long it may get nothing before the end of its partition. Aborted records take time, and give nothing.
const LONGEST_STALL: Duration = Duration::from_secs(60);

pub(super) struct Feed {
    reader: Reader,
    topic: String,
    partition: i32,
    pub next: i64,
    /// Whether it has taken all that may be read, which leaves out open transactions.
    pub is_at_end: bool,
    /// Whether the broker has said that the partition does not have the offset `next`.
    pub is_out_of_range: bool,
    /// The offset that the consumer group was last promised.
    pub acknowledged: Option<i64>,
    pub used: Instant,
    /// Since when it has got nothing, though the broker holds more.
    starved_since: Option<Instant>,
}

impl Feed {
    pub fn open(cluster: &Cluster, position: &Position) -> Result<Self> {
        let (reader, Position { topic, partition, next, .. }) = (cluster.reader(&[])?, position.clone());
        reader.assign(&one(&topic, partition, Offset::Offset(next))?)?;
        Ok(Self {
            reader,
            topic,
            partition,
            next,
            is_at_end: false,
            is_out_of_range: false,
            acknowledged: None,
            used: Instant::now(),
            starved_since: None,
        })
    }

    /// Takes what has been fetched, up to `end`.
    pub fn poll(&mut self, end: Option<i64>, most: usize) -> Result<Vec<OwnedMessage>> {
        let (mut messages, mut bytes) = (Vec::new(), 0);
        while messages.len() < most.min(FRAME_ROWS) && bytes < TURN_BYTES && end.is_none_or(|end| self.next < end) {
            let patience = if end.is_some() && messages.is_empty() { BOUNDED_WAIT } else { Duration::ZERO };
            match self.reader.poll(patience) {
                None => break,
                Some(Ok(message)) => {
                    (self.next, self.is_at_end, self.starved_since) = (message.offset() + 1, false, None);
                    bytes += message.payload_len() + message.key_len();
                    messages.extend(end.is_none_or(|end| message.offset() < end).then(|| message.detach()));
                }
                Some(Err(KafkaError::PartitionEOF(_))) => {
                    // The last offsets may be the markers of transactions, which only the consumer has seen.
                    let passed = offset_in(&self.reader.position()?, &self.topic, self.partition)?;
                    self.next = self.next.max(end.or(passed).unwrap_or(0));
                    self.is_at_end = true;
                }
                Some(Err(error)) => match error.rdkafka_error_code() {
                    Some(RDKafkaErrorCode::AutoOffsetReset | RDKafkaErrorCode::OffsetOutOfRange) => {
                        self.is_out_of_range = true;
                        break;
                    }
                    // The consumer connects again by itself, and the monitor reports an outage.
                    Some(
                        RDKafkaErrorCode::BrokerTransportFailure
                        | RDKafkaErrorCode::AllBrokersDown
                        | RDKafkaErrorCode::Resolve
                        | RDKafkaErrorCode::OperationTimedOut,
                    ) => {}
                    _ => return Err(self.reader.explain(error)),
                },
            }
        }
        self.used = Instant::now();
        Ok(messages)
    }

    /// Whether it is fit for another turn, given the `end` that the broker has named.
    ///
    /// One that has long got nothing waits for an open transaction, or is stuck. A new one will tell which.
    pub fn is_fit(&mut self, end: i64) -> Result<bool> {
        if self.next >= end {
            self.starved_since = None;
            return Ok(true);
        }
        let starved_for = self.starved_since.get_or_insert_with(Instant::now).elapsed();
        if !self.is_at_end && starved_for > LONGEST_STALL {
            return Err(self.reader.explain(anyhow!("it sends nothing from offset {}", self.next)));
        }
        Ok(!self.is_at_end || starved_for <= PATIENCE)
    }

    /// The first offset that the partition has, and its end before any open transaction.
    pub fn range(&self) -> Result<(i64, i64)> {
        let range = self.reader.fetch_watermarks(&self.topic, self.partition, PATIENCE);
        range.context("it does not name its offsets").map_err(|error| self.reader.explain(error))
    }
}
