//! Writes keys and values to a topic, at least once.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use arrow::array::AsArray;
use parking_lot::Mutex;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, Producer};

use super::client::{Cluster, Writer};
use crate::frame::Frame;
use crate::run::{Context, Run, Step};

/// Queues a frame of keys and values.
pub(super) fn send(writer: &Writer, topic: &str, rows: &Frame) -> Result<()> {
    let [keys, values] = [0, 1].map(|index| rows.columns[index].as_binary::<i32>());
    for ((key, payload), &time) in keys.iter().zip(values).zip(rows.times.values()) {
        // Beam gives the ends of time to what has no time. Kafka then takes the present.
        let timestamp = Some(time).filter(|time| (1..sponge_coders::time::GLOBAL_WINDOW_MAX).contains(time));
        let mut record = BaseRecord { key, payload, timestamp, ..BaseRecord::to(topic) };
        while let Err((error, again)) = writer.send(record) {
            if !matches!(error, KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull)) {
                return Err(error).with_context(|| format!("topic {topic:?}"));
            }
            std::thread::sleep(Duration::from_millis(5));
            record = again;
        }
    }
    Ok(())
}

/// Waits until Kafka has all that was queued. `message.timeout.ms` bounds that.
pub(super) fn flush(writer: &Writer, topic: &str) -> Result<()> {
    // The writer's own flush polls for 100 ms at a time.
    let started = Instant::now();
    while writer.in_flight_count() > 0 {
        std::thread::sleep((started.elapsed() / 16).clamp(Duration::from_micros(100), Duration::from_millis(5)));
    }
    let failure = writer.context().undelivered.lock().take();
    failure.map_or(Ok(()), |error| Err(error).with_context(|| format!("topic {topic:?}")))
}

pub(super) struct Sink {
    pub cluster: Cluster,
    pub topic: String,
    /// A bundle has a writer to itself, so that it learns of its own failures.
    pub idle: Mutex<Vec<Writer>>,
}

impl Sink {
    fn writer(&self) -> Result<Writer> {
        let idle = self.idle.lock().pop();
        idle.map_or_else(|| self.cluster.check_reach().and_then(|()| self.cluster.writer(None)), Ok)
    }
}

impl Step for Sink {
    fn begin(&self) -> Box<dyn Run + '_> {
        Box::new(Sending(self, None))
    }
}

struct Sending<'a>(&'a Sink, Option<Writer>);

impl Run for Sending<'_> {
    fn process(&mut self, frame: Frame, _: &mut Context<'_>) -> Result<()> {
        let writer = self.1.take().map_or_else(|| self.0.writer(), Ok)?;
        send(self.1.insert(writer), &self.0.topic, &frame)
    }

    fn finish(&mut self, _: &mut Context<'_>) -> Result<()> {
        let Some(writer) = self.1.take() else { return Ok(()) };
        flush(&writer, &self.0.topic)?;
        self.0.idle.lock().push(writer);
        Ok(())
    }
}
