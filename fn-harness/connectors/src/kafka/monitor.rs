//! Asks the broker what the topics of a source hold, for the watermarks of all their partitions at once.
//!
//! It has a connection of its own. On that of a feed, a question would wait behind a fetch.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow};
use parking_lot::Mutex;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use sponge_coders::time::Millis;

use super::client::{BRIEF_PATIENCE, Cluster, Connection, Reader, offset_in};
use crate::start::now;
use crate::watermark::{Lead, Sighting};

/// How soon a question is repeated while a partition has no leader.
const ASK_AGAIN: Duration = Duration::from_millis(100);
/// How often the last records of all partitions are read at most, and how long that may take.
const PEEK_EVERY: Duration = Duration::from_secs(2);
/// The number of offsets that are read from each. Some are not records, but the markers of transactions.
const PEEK_OFFSETS: i64 = 16;

/// For each topic, the end of each partition, open transactions included.
type Ends = BTreeMap<String, Vec<i64>>;

/// What the broker held at one time.
pub(super) struct Survey {
    at: Millis,
    failed_at: Millis,
    ends: Ends,
    /// From before `at`.
    pub lead: Option<Lead>,
}

impl Survey {
    pub fn partitions(&self, topic: &str) -> i32 {
        self.ends.get(topic).map_or(0, |ends| ends.len() as i32)
    }

    pub fn sighting(&self, topic: &str, partition: i32) -> Option<Sighting> {
        let end = *self.ends.get(topic)?.get(partition as usize)?;
        Some(Sighting { at: self.at, end, failed_at: self.failed_at })
    }
}

#[derive(Default)]
struct Watch {
    reader: Option<Reader>,
    /// The last survey or the cause of its failure, and when that was known.
    last: Option<(Instant, Result<Arc<Survey>, String>)>,
    failed_at: Millis,
    lead: Option<Lead>,
}

/// The last time that the lead was looked for.
struct Peek {
    at: Instant,
    /// The ends that it has seen, unless it ran out of time.
    ends: Option<Ends>,
}

pub(super) struct TopicMonitor {
    cluster: Cluster,
    topics: Vec<String>,
    /// How long a survey stays fresh.
    interval: Duration,
    watch: Mutex<Watch>,
    peek: Mutex<Option<Peek>>,
}

impl TopicMonitor {
    pub fn new(cluster: Cluster, topics: Vec<String>, interval: Duration) -> Self {
        Self { cluster, topics, interval, watch: Mutex::default(), peek: Mutex::default() }
    }

    /// A fresh survey. It fails within seconds if the broker is away.
    pub fn survey(&self) -> Result<Arc<Survey>> {
        let asked = Instant::now();
        let mut watch = self.watch.lock();
        match &watch.last {
            Some((at, Ok(survey))) if at.elapsed() < self.interval => return Ok(survey.clone()),
            Some((at, Err(cause))) if *at > asked => return Err(anyhow!(cause.clone())),
            _ => {}
        }
        let survey = self.take_survey(&mut watch).map(Arc::new).map_err(|error| format!("{error:#}"));
        if survey.is_err() {
            watch.failed_at = now();
        }
        watch.last = Some((Instant::now(), survey.clone()));
        survey.map_err(anyhow::Error::msg)
    }

    fn take_survey(&self, watch: &mut Watch) -> Result<Survey> {
        let open = || self.cluster.reader(&[("isolation.level", "read_uncommitted")]);
        let (reader, started) = (watch.reader.take().map_or_else(open, Ok)?, Instant::now());
        reader.serve_events();
        loop {
            let (at, mut wanted) = (now(), TopicPartitionList::new());
            for topic in &self.topics {
                for partition in 0..reader.partitions(topic)? {
                    wanted.add_partition_offset(topic, partition, Offset::End)?;
                }
            }
            match ends(&reader, wanted) {
                Ok(ends) => {
                    watch.reader = Some(reader);
                    return Ok(Survey { at, failed_at: watch.failed_at, ends, lead: watch.lead });
                }
                Err(error) if started.elapsed() > BRIEF_PATIENCE => return Err(reader.explain(error)),
                Err(_) => std::thread::sleep(ASK_AGAIN),
            }
        }
    }

    /// Looks for the latest record of the source, which later surveys then name.
    ///
    /// It asks the broker, since the other partitions may be read on other machines.
    pub fn find_lead(&self, survey: &Survey, time_of: impl Fn(OwnedMessage) -> Option<Millis>) -> Result<()> {
        let Some(mut peek) = self.peek.try_lock() else { return Ok(()) };
        if peek.as_ref().is_some_and(|it| it.at.elapsed() < PEEK_EVERY || it.ends.as_ref() == Some(&survey.ends)) {
            return Ok(());
        }
        let (messages, is_whole) = self.last_messages(&survey.ends)?;
        let seen_at = now();
        if let Some(time) = messages.into_iter().filter_map(time_of).max().map(|time| time.min(seen_at)) {
            let lead = &mut self.watch.lock().lead;
            *lead = lead.filter(|known| known.time >= time).or(Some(Lead { time, seen_at }));
        }
        *peek = Some(Peek { at: Instant::now(), ends: is_whole.then(|| survey.ends.clone()) });
        Ok(())
    }

    /// The last few of each partition, and whether all have answered in time.
    fn last_messages(&self, ends: &Ends) -> Result<(Vec<OwnedMessage>, bool)> {
        let mut tails = TopicPartitionList::new();
        for (topic, ends) in ends {
            for (_, partition) in ends.iter().zip(0..).filter(|(end, _)| **end > 0) {
                tails.add_partition_offset(topic, partition, Offset::OffsetTail(PEEK_OFFSETS))?;
            }
        }
        if tails.count() == 0 {
            return Ok((Vec::new(), true));
        }
        let reader = self.cluster.reader(&[("auto.offset.reset", "earliest")])?;
        reader.assign(&tails)?;
        // A busy partition reaches the end that was surveyed, and a quiet one reports that it has no more.
        let (mut messages, mut finished, mut exhausted) = (Vec::new(), HashSet::new(), 0);
        let started = Instant::now();
        while finished.len().max(exhausted) < tails.count() {
            let Some(patience) = PEEK_EVERY.checked_sub(started.elapsed()) else { return Ok((messages, false)) };
            match reader.poll(patience) {
                Some(Ok(message)) => {
                    let end = ends.get(message.topic()).and_then(|ends| ends.get(message.partition() as usize));
                    let is_last = end.is_none_or(|&end| message.offset() + 1 >= end);
                    if !is_last || finished.insert((message.topic().to_owned(), message.partition())) {
                        messages.push(message.detach());
                    }
                }
                Some(Err(KafkaError::PartitionEOF(_))) => exhausted += 1,
                _ => {}
            }
        }
        Ok((messages, true))
    }
}

fn ends(reader: &Reader, wanted: TopicPartitionList) -> Result<Ends> {
    let (found, mut ends) = (reader.offsets_for_times(wanted, BRIEF_PATIENCE)?, Ends::new());
    for entry in found.elements() {
        let (topic, partition) = (entry.topic(), entry.partition());
        let end = offset_in(&found, topic, partition)?;
        let end = end.with_context(|| format!("topic {topic:?}, partition {partition} has no leader"))?;
        let ends = ends.entry(topic.into()).or_default();
        ends.resize(ends.len().max(partition as usize + 1), 0);
        ends[partition as usize] = end;
    }
    Ok(ends)
}
