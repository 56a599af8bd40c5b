//! Writes keys and values to a topic, at least once.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use arrow::array::AsArray;
use parking_lot::Mutex;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, Producer};
use sponge_coders::time;
use sponge_native::{Context, Run, Step};
use sponge_rows::{Frame, Permanent};

use super::client::{BRIEF_PATIENCE, Cluster, Connection, PATIENCE, Writer};

/// The topic of a sink, and how records are sent to it.
pub(super) struct Destination {
    pub cluster: Cluster,
    pub topic: String,
    /// Whether a record has the event time of its row, and not the time at which it is sent.
    pub keeps_event_time: bool,
}

impl Destination {
    /// A writer that has found the topic. One that had not would try for minutes, and not say why.
    pub fn connect(&self, transactional_id: Option<&str>) -> Result<Writer> {
        let (writer, started) = (self.cluster.writer(transactional_id)?, Instant::now());
        loop {
            match writer.partitions(&self.topic) {
                Ok(_) => return Ok(writer),
                // The broker may be creating the topic.
                Err(error) if error.is::<RDKafkaErrorCode>() && started.elapsed() < BRIEF_PATIENCE => {
                    std::thread::sleep(Duration::from_millis(100));
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Queues a frame of keys and values.
    pub fn send(&self, writer: &Writer, rows: &Frame) -> Result<()> {
        let [keys, values] = [0, 1].map(|index| rows.columns[index].as_binary::<i32>());
        // Beam gives the ends of time to what has no time. Kafka then takes the present.
        let is_kept = |time: &i64| self.keeps_event_time && (1..time::GLOBAL_WINDOW_MAX).contains(time);
        for ((key, payload), &time) in keys.iter().zip(values).zip(rows.times.values()) {
            let timestamp = Some(time).filter(is_kept);
            let mut record = BaseRecord { key, payload, timestamp, ..BaseRecord::to(&self.topic) };
            while let Err((error, again)) = writer.send(record) {
                if !matches!(error, KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull)) {
                    return Err(self.refusal(writer, error));
                }
                self.wait_until_left(writer, writer.in_flight_count() * 3 / 4)?;
                record = again;
            }
        }
        Ok(())
    }

    /// Waits until Kafka has all that was queued.
    pub fn flush(&self, writer: &Writer) -> Result<()> {
        self.wait_until_left(writer, 0)
    }

    /// Waits until only so many records are on their way, for as long as Kafka keeps taking them.
    fn wait_until_left(&self, writer: &Writer, wanted: i32) -> Result<()> {
        // The writer's own flush polls for 100 ms at a time.
        let (started, patience) = (Instant::now(), PATIENCE + self.cluster.linger());
        let (mut fewest, mut progressed) = (i32::MAX, started);
        loop {
            let left = writer.in_flight_count();
            self.check_deliveries(writer)?;
            if left <= wanted {
                return Ok(());
            } else if left < fewest {
                (fewest, progressed) = (left, Instant::now());
            } else if progressed.elapsed() > patience {
                let (topic, seconds) = (&self.topic, patience.as_secs());
                return Err(writer.explain(anyhow!("topic {topic:?} has taken no record for {seconds} s")));
            }
            std::thread::sleep((started.elapsed() / 16).clamp(Duration::from_micros(100), Duration::from_millis(5)));
        }
    }

    /// Fails if Kafka has refused a record.
    pub fn check_deliveries(&self, writer: &Writer) -> Result<()> {
        let failure = writer.error_log().undelivered.lock().take();
        failure.map_or(Ok(()), |error| Err(self.refusal(writer, error)))
    }

    fn refusal(&self, writer: &Writer, error: KafkaError) -> anyhow::Error {
        let cause = format!("topic {:?}: {error}", self.topic);
        match error.rdkafka_error_code() {
            Some(
                RDKafkaErrorCode::MessageSizeTooLarge
                | RDKafkaErrorCode::InvalidTimestamp
                | RDKafkaErrorCode::InvalidRecord,
            ) => Permanent(cause).into(),
            _ => writer.explain(anyhow!(cause)),
        }
    }
}

pub(super) struct Sink {
    destination: Destination,
    /// A bundle has a writer to itself, so that it learns of its own failures.
    idle: Mutex<Vec<Writer>>,
}

impl Sink {
    pub fn new(destination: Destination) -> Self {
        Self { destination, idle: Mutex::default() }
    }

    fn writer(&self) -> Result<Writer> {
        let idle = self.idle.lock().pop();
        idle.map_or_else(|| self.destination.connect(None), Ok)
    }
}

impl Step for Sink {
    fn begin(&self) -> Box<dyn Run + '_> {
        Box::new(Sending { sink: self, writer: None })
    }
}

struct Sending<'a> {
    sink: &'a Sink,
    writer: Option<Writer>,
}

impl Run for Sending<'_> {
    fn process(&mut self, frame: Frame, _: &mut Context<'_>) -> Result<()> {
        let writer = self.writer.take().map_or_else(|| self.sink.writer(), Ok)?;
        self.sink.destination.send(self.writer.insert(writer), &frame)
    }

    fn finish(&mut self, _: &mut Context<'_>) -> Result<()> {
        let Some(writer) = self.writer.take() else { return Ok(()) };
        self.sink.destination.flush(&writer)?;
        self.sink.idle.lock().push(writer);
        Ok(())
    }
}
