//! Stands in for Beam's KafkaIO, which Python's `ReadFromKafka` and `WriteToKafka` ask for.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use sponge_native::{Form, Graph, Outputs, Transform, each};

use super::checked;
use super::client::Cluster;
use super::messages::Shape;
use super::msk;
use super::sink::{Destination, Sink};
use super::source::{Settings, Timing};
use crate::records::Intake;
use crate::start::Start;
use crate::watermark::Policy;

pub(crate) const KAFKA_IO_READ: &str = "beam:transform:org.apache.beam:kafka_read_without_metadata:v1";
pub(crate) const KAFKA_IO_READ_WITH_METADATA: &str = "beam:transform:org.apache.beam:kafka_read_with_metadata:v1";
pub(crate) const KAFKA_IO_WRITE: &str = "beam:transform:org.apache.beam:kafka_write:v1";

const SERIALIZATION: &str = "org.apache.kafka.common.serialization.";
/// Properties of Java's clients that only tune them.
const NOT_NEEDED: [&str; 5] =
    ["max.poll.records", "buffer.memory", "default.api.timeout.ms", "max.block.ms", "client.dns.lookup"];

/// Takes the credentials out of a JAAS login.
fn cluster(mut properties: BTreeMap<String, String>) -> Result<Cluster> {
    properties.retain(|name, _| !NOT_NEEDED.contains(&name.as_str()));
    if let Some(login) = properties.remove("sasl.jaas.config").filter(|login| !msk::is_plain_login(login)) {
        for name in ["username", "password"] {
            let value = || {
                let value = login.split_once(&format!("{name}="))?.1;
                let quote = value.chars().next().filter(|quote| ['"', '\''].contains(quote))?;
                Some(value[1..].split_once(quote)?.0).filter(|value| !value.contains('\\'))
            };
            let value = value().with_context(|| format!("sasl.jaas.config has no plain {name}. Set sasl.{name}"))?;
            properties.insert(format!("sasl.{name}"), value.into());
        }
    }
    Cluster::new(properties).context("properties are librdkafka's, and certificates are PEM files")
}

fn is_one_of(class: &str, names: &[&str]) -> bool {
    class.strip_prefix(SERIALIZATION).is_some_and(|name| names.contains(&name))
}

/// The settings that are left out only tune Java's reader.
#[derive(Deserialize)]
pub(crate) struct KafkaIoRead<const WITH_METADATA: bool> {
    consumer_config: BTreeMap<String, String>,
    topics: Vec<String>,
    key_deserializer: String,
    value_deserializer: String,
    start_read_time: Option<i64>,
    max_num_records: Option<u64>,
    max_read_time: Option<u64>,
    commit_offset_in_finalize: bool,
    timestamp_policy: String,
    consumer_factory_fn_class: Option<String>,
}

impl<const WITH_METADATA: bool> Transform for KafkaIoRead<WITH_METADATA> {
    fn build(self, graph: &mut Graph<'_>) -> Result<Outputs> {
        for class in [&self.key_deserializer, &self.value_deserializer] {
            ensure!(is_one_of(class, &["ByteArrayDeserializer"]), "{class} needs a JVM. Read bytes, and decode them");
        }
        ensure!(self.consumer_factory_fn_class.is_none(), "consumer_factory_fn_class needs a JVM");
        let cluster = cluster(self.consumer_config)?;
        let (has_group, commits) =
            (cluster.get("group.id").is_some(), cluster.get("enable.auto.commit") == Some("true"));
        ensure!(has_group || !self.commit_offset_in_finalize, "commit_offset_in_finalize needs a group.id");
        let start = match (self.start_read_time, cluster.get("auto.offset.reset")) {
            (Some(time), _) => Start::Time(time),
            (_, Some("earliest")) => Start::Earliest,
            (_, None | Some("latest")) => Start::Latest,
            (_, Some(_)) => bail!("auto.offset.reset must be earliest or latest"),
        };
        let shape = if WITH_METADATA { Shape::Whole } else { Shape::Pair };
        let settings = Settings {
            cluster,
            topics: checked(self.topics)?,
            start,
            resumes: has_group && self.start_read_time.is_none(),
            commits: has_group && (commits || self.commit_offset_in_finalize),
            is_bounded: false,
            timing: if self.timestamp_policy == "ProcessingTime" { Timing::Arrival } else { Timing::Kafka },
            policy: Policy::default(),
            intake: Intake::new(shape.schema(), None, None)?,
            shape,
        };
        settings.check_replay(graph)?;
        let is_limited = self.max_num_records.is_some() || self.max_read_time.is_some();
        graph.replays_unless(is_limited, "a limit takes whichever records come first")?;
        let mut forms = settings.intake.forms();
        if !WITH_METADATA {
            forms[0].1 = Form::NullablePairs;
        }
        settings.add_source(graph, |graph, topics| match (self.max_num_records, self.max_read_time) {
            (None, None) => graph.source(false, &forms, topics),
            (records, seconds) => graph.source(true, &forms, super::limited::Limited { topics, records, seconds }),
        })
    }
}

#[derive(Deserialize)]
pub(crate) struct KafkaIoWrite {
    producer_config: BTreeMap<String, String>,
    topic: String,
    key_serializer: String,
    value_serializer: String,
}

impl Transform for KafkaIoWrite {
    fn build(self, graph: &mut Graph<'_>) -> Result<Outputs> {
        for class in [&self.key_serializer, &self.value_serializer] {
            ensure!(is_one_of(class, &["ByteArraySerializer", "StringSerializer"]), "{class} needs a JVM. Write bytes");
        }
        let input = Graph::only(graph.any_inputs()?)?;
        ensure!(
            input.layout.is_pair(),
            "its input must be pairs of bytes. Declare `with_output_types(tuple[bytes, bytes])`"
        );
        // A pair counts once in each of its windows.
        let repeat =
            each(|frame, context| context.windows(&frame.place).iter().try_for_each(|_| context.emit(frame.clone())));
        let pairs = graph.map("Encode", &input, Form::NullablePairs, repeat)?;
        let (cluster, topic) = (cluster(self.producer_config)?, checked(vec![self.topic])?.remove(0));
        graph.apply("Write", &pairs, &[], Sink::new(Destination { cluster, topic, keeps_event_time: false }))
    }
}
