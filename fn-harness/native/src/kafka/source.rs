//! Reads topics, with a restriction for each partition.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use parking_lot::Mutex;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::OwnedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use sponge_coders::time::{self, Millis};

use super::client::{Cluster, PATIENCE, Reader};
use super::messages::Shape;
use super::partition::{Lateness, Position};
use crate::expand::Graph;
use crate::frame::{FRAME_ROWS, Frame, Place};
use crate::records::{Intake, Records};
use crate::run::{Context, Permanent, Residual, Source};

const TURN_BYTES: usize = 8 << 20;
/// How often the end of a partition, and the partitions of a topic, are asked for.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A reader that has been unused for this long has lost its partition to another machine.
const STALE_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub(super) enum Start {
    Earliest,
    Latest,
    Time(Millis),
}

pub(super) struct Topics {
    pub cluster: Cluster,
    pub topics: Vec<String>,
    pub start: Start,
    /// Whether the offsets of the consumer group, if it has any, come before `start`.
    pub resumes: bool,
    /// Whether it commits offsets for that group, as checkpoints cover them.
    pub commits: bool,
    /// Whether it stops at the ends that the partitions have when it starts.
    pub is_bounded: bool,
    /// Whether a record has the time at which it is read, not Kafka's.
    pub by_arrival: bool,
    pub lateness: Lateness,
    pub shape: Shape,
    pub intake: Intake,
    pub open: Mutex<HashMap<(String, i32), Feed>>,
    /// Asks for ends and partitions. On the connection of a feed, that would wait behind a fetch.
    pub scout: Mutex<Option<Arc<Reader>>>,
}

/// A reader of one partition, which fetches ahead between bundles.
pub(super) struct Feed {
    reader: Arc<Reader>,
    next: i64,
    /// The end of the partition, as last seen.
    end: i64,
    /// Since when it has been there.
    quiet_since: Option<Instant>,
    looked: Instant,
    used: Instant,
}

fn one(topic: &str, partition: i32, offset: Offset) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, partition, offset)?;
    Ok(list)
}

/// The offset in such a list, if it is one.
fn offset(list: &TopicPartitionList) -> Option<i64> {
    if let Offset::Offset(offset) = list.elements().first()?.offset() { Some(offset) } else { None }
}

/// With the number of records that are behind it.
type Backlog = (Position, i64);

fn residuals(backlogs: Vec<Backlog>) -> Result<Vec<Residual>> {
    let residual = |(position, count): Backlog| {
        Ok(Residual { watermark: position.watermark, ..Residual::new(&position, count.max(0) as f64)? })
    };
    backlogs.into_iter().map(residual).collect()
}

impl Topics {
    fn first_offset(&self, reader: &Reader, topic: &str, partition: i32, [low, high]: [i64; 2]) -> Result<i64> {
        let committed = || {
            Ok::<_, anyhow::Error>(offset(
                &reader.committed_offsets(one(topic, partition, Offset::Invalid)?, PATIENCE)?,
            ))
        };
        Ok(match (self.resumes.then(committed).transpose()?.flatten(), self.start) {
            (Some(committed), _) => committed,
            (_, Start::Earliest) => low,
            (_, Start::Latest) => high,
            (_, Start::Time(at)) => {
                offset(&reader.offsets_for_times(one(topic, partition, Offset::Offset(at))?, PATIENCE)?).unwrap_or(high)
            }
        })
    }

    fn feed(&self, position: &Position) -> Result<Feed> {
        let mut open = self.open.lock();
        let known = open.remove(&(position.topic.clone(), position.partition));
        let stale = Vec::from_iter(open.extract_if(|_, feed| feed.used.elapsed() > STALE_AFTER));
        drop(open);
        drop(stale);
        if let Some(feed) = known.filter(|feed| feed.next == position.next) {
            return Ok(feed);
        }
        let (reader, now) = (self.cluster.reader(None)?, Instant::now());
        reader.assign(&one(&position.topic, position.partition, Offset::Offset(position.next))?)?;
        Ok(Feed {
            reader: reader.into(),
            next: position.next,
            end: position.next,
            quiet_since: None,
            looked: now,
            used: now,
        })
    }

    fn scout(&self) -> Result<Arc<Reader>> {
        let mut kept = self.scout.lock();
        let scout = kept.clone().map_or_else(|| self.cluster.reader(None).map(Arc::new), Ok)?;
        // Its errors would pile up.
        while scout.poll(Duration::ZERO).is_some() {}
        Ok(kept.insert(scout).clone())
    }

    /// Restrictions for the partitions that a topic has gained, which begin at the watermark of its first.
    fn look(&self, scout: &Reader, feed: &mut Feed, position: &mut Position) -> Vec<Backlog> {
        feed.looked = Instant::now();
        // A broker that is away is no failure, but nobody knows then that the partition is idle.
        let Ok((_, end)) = scout.fetch_watermarks(&position.topic, position.partition, LOOK_EVERY) else {
            feed.quiet_since = feed.quiet_since.map(|_| Instant::now() + 2 * LOOK_EVERY);
            return Vec::new();
        };
        feed.end = end;
        if position.partition != 0 || self.is_bounded {
            return Vec::new();
        }
        let Ok(metadata) = scout.fetch_metadata(Some(&position.topic), LOOK_EVERY) else { return Vec::new() };
        let count = metadata.topics().first().map_or(0, |topic| topic.partitions().len() as i32).max(position.known);
        let gained = std::mem::replace(&mut position.known, count)..count;
        gained.map(|partition| (Position { partition, next: 0, ..position.clone() }, 0)).collect()
    }
}

impl Feed {
    /// Takes what has been fetched, up to `end`.
    fn poll(&mut self, end: Option<i64>, most: usize) -> Result<Vec<OwnedMessage>> {
        let (mut messages, mut bytes) = (Vec::new(), 0);
        while messages.len() < most.min(FRAME_ROWS) && bytes < TURN_BYTES && end.is_none_or(|end| self.next < end) {
            let patience = if end.is_some() && messages.is_empty() { LOOK_EVERY } else { Duration::ZERO };
            match self.reader.poll(patience) {
                None => break,
                Some(Ok(message)) => {
                    (self.next, self.quiet_since) = (message.offset() + 1, None);
                    bytes += message.payload_len() + message.key_len();
                    messages.extend(end.is_none_or(|end| message.offset() < end).then(|| message.detach()));
                }
                Some(Err(KafkaError::PartitionEOF(_))) => {
                    self.quiet_since.get_or_insert_with(Instant::now);
                    // The last offsets may be the marks of transactions.
                    self.next = end.map_or(self.next, |end| end.max(self.next));
                }
                Some(Err(error)) => match error.rdkafka_error_code() {
                    Some(RDKafkaErrorCode::AutoOffsetReset | RDKafkaErrorCode::OffsetOutOfRange) => {
                        bail!(Permanent(format!("Kafka no longer has offset {}, so records would be lost", self.next)))
                    }
                    Some(
                        RDKafkaErrorCode::BrokerTransportFailure
                        | RDKafkaErrorCode::AllBrokersDown
                        | RDKafkaErrorCode::Resolve,
                    ) => {}
                    _ => return Err(error.into()),
                },
            }
        }
        Ok(messages)
    }
}

impl Source for Topics {
    fn split(&self) -> Result<Vec<Residual>> {
        residuals(self.positions()?)
    }

    fn read(&self, restriction: &[u8], context: &mut Context<'_>) -> Result<Vec<Residual>> {
        residuals(self.turn(serde_json::from_slice(restriction)?, &mut { usize::MAX }, context)?)
    }
}

impl Topics {
    pub fn check_replay(&self, graph: &Graph<'_>) -> Result<()> {
        graph.replays_unless(matches!(self.start, Start::Latest), "it starts at the latest offset")?;
        graph.replays_unless(self.by_arrival, "its records have the time at which they are read")
    }

    pub fn positions(&self) -> Result<Vec<Backlog>> {
        let (reader, mut residuals) = (self.cluster.reader(None)?, Vec::new());
        for topic in &self.topics {
            let known = self.cluster.partitions(&reader, topic).map_err(|error| Permanent(format!("{error:#}")))?;
            for partition in 0..known {
                let (low, high) = reader.fetch_watermarks(topic, partition, PATIENCE)?;
                let (next, end) =
                    (self.first_offset(&reader, topic, partition, [low, high])?, self.is_bounded.then_some(high));
                residuals.push((
                    Position { topic: topic.clone(), partition, next, end, known, watermark: time::MIN },
                    high - next,
                ));
            }
        }
        Ok(residuals)
    }

    /// Reads at most as many records as are `left`, and takes them off.
    pub fn turn(&self, mut position: Position, left: &mut usize, context: &mut Context<'_>) -> Result<Vec<Backlog>> {
        let (mut feed, now) = (self.feed(&position)?, chrono::Utc::now().timestamp_millis());
        let mut residuals = if feed.looked.elapsed() >= LOOK_EVERY {
            self.look(&*self.scout()?, &mut feed, &mut position)
        } else {
            Vec::new()
        };
        let (topic, partition) = (position.topic.clone(), position.partition);
        let messages =
            feed.poll(position.end, *left).with_context(|| format!("topic {topic:?}, partition {partition}"))?;
        *left -= messages.len();
        let mut records = Messages { topics: self, messages: &messages, now };
        let latest = self.intake.take(&mut records, 0..messages.len(), position.watermark, context)?;
        if self.commits && feed.next != position.next {
            let (reader, offsets) = (
                feed.reader.clone(),
                one(&topic, partition, Offset::Offset(position.end.map_or(feed.next, |end| end.min(feed.next))))?,
            );
            context.finalize(Box::new(move || Ok(reader.commit(&offsets, CommitMode::Sync)?)));
        }
        if position.end.is_some_and(|end| feed.next >= end) {
            return Ok(residuals);
        }
        let quiet = feed.quiet_since.map(|since| since.elapsed().as_millis() as Millis);
        position.advance(
            if self.by_arrival {
                now
            } else if messages.is_empty() {
                time::MIN
            } else {
                latest
            },
            quiet,
            now,
            self.lateness,
        );
        (position.next, feed.used) = (feed.next, Instant::now());
        residuals.push((position, if quiet.is_some() { 0 } else { feed.end - feed.next }));
        self.open.lock().insert((topic, partition), feed);
        Ok(residuals)
    }
}

struct Messages<'a> {
    topics: &'a Topics,
    messages: &'a [OwnedMessage],
    now: Millis,
}

impl Records for Messages<'_> {
    fn parse(&self, range: Range<usize>) -> Result<Frame> {
        let messages = &self.messages[range];
        let own = |message: &OwnedMessage| message.timestamp().to_millis().filter(|_| !self.topics.by_arrival);
        let times = messages
            .iter()
            .map(|message| own(message).map_or(self.now, |it| it.clamp(time::MIN, time::GLOBAL_WINDOW_MAX)));
        let columns = self.topics.shape.columns(messages, &self.topics.intake.schema)?;
        Ok(Frame { columns, times: times.collect::<Vec<_>>().into(), place: Place::GLOBAL })
    }

    fn describe(&mut self, record: usize) -> (String, String) {
        let message = &self.messages[record];
        let origin =
            format!("topic {:?}, partition {}, offset {}", message.topic(), message.partition(), message.offset());
        (origin, String::from_utf8_lossy(message.payload().unwrap_or_default()).into())
    }
}
