//! Creates the clients of one cluster, and explains their errors.
//!
//! No call waits without a limit. A client that has failed is dropped, and the next attempt bootstraps a new one.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;
use rdkafka::client::OAuthToken;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::metadata::Metadata;
use rdkafka::producer::{DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use super::msk::IamLogin;

/// How long a request may take.
pub(super) const PATIENCE: Duration = Duration::from_secs(15);
/// The same for one that any broker answers from memory.
pub(super) const BRIEF_PATIENCE: Duration = Duration::from_secs(4);
/// By then, a broker has refused a wrong password.
const LOGIN_PATIENCE: Duration = Duration::from_secs(1);

/// Other names of the properties that have a default here, with the name that is used here.
const ALIASES: [(&str, &str); 5] = [
    ("request.required.acks", "acks"),
    ("message.send.max.retries", "retries"),
    ("max.in.flight.requests.per.connection", "max.in.flight"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("queue.buffering.max.ms", "linger.ms"),
];

/// Remembers what librdkafka reports on the side, since a request itself only times out. It also gives it tokens.
#[derive(Default)]
pub(super) struct ErrorLog {
    last: Mutex<Option<String>>,
    is_refused: AtomicBool,
    pub undelivered: Mutex<Option<KafkaError>>,
    iam: Option<IamLogin>,
}

impl ClientContext for ErrorLog {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        let iam = self.iam.as_ref().ok_or("the only tokens on offer are those of sasl.mechanism=AWS_MSK_IAM")?;
        Ok(iam.token().map_err(|error| format!("IAM authentication: {error:#}"))?)
    }

    fn error(&self, error: KafkaError, reason: &str) {
        match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::AllBrokersDown | RDKafkaErrorCode::PartitionEOF) => return,
            Some(RDKafkaErrorCode::Authentication) => self.is_refused.store(true, Ordering::Relaxed),
            _ => {}
        }
        *self.last.lock() = Some(reason.into());
    }
}

impl ConsumerContext for ErrorLog {}

impl ProducerContext for ErrorLog {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.undelivered.lock().get_or_insert(error.clone());
        }
    }
}

/// A client that is closed on a thread of its own, since librdkafka sets no limit on how long that takes.
pub(super) struct Client<T: Send + 'static> {
    inner: Option<T>,
    servers: String,
}

pub(super) type Reader = Client<BaseConsumer<ErrorLog>>;
pub(super) type Writer = Client<ThreadedProducer<ErrorLog>>;

impl<T: Send> Deref for Client<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.inner.as_ref().expect("a client is there until it is dropped")
    }
}

impl<T: Send> Drop for Client<T> {
    fn drop(&mut self) {
        let inner = self.inner.take();
        _ = std::thread::Builder::new().name("kafka-close".into()).spawn(move || drop(inner));
    }
}

/// What readers and writers have in common.
pub(super) trait Connection {
    fn servers(&self) -> &str;

    fn error_log(&self) -> &ErrorLog;

    fn metadata(&self, topic: &str, patience: Duration) -> KafkaResult<Metadata>;

    /// Names the cluster, and the last error of the connection.
    fn explain(&self, error: impl Into<anyhow::Error>) -> anyhow::Error {
        let mut text = format!("Kafka at {}", self.servers());
        for cause in error.into().chain().map(ToString::to_string).chain(self.error_log().last.lock().take()) {
            // The client's errors include the text of their causes.
            if !text.ends_with(&cause) {
                text = format!("{text}: {cause}");
            }
        }
        anyhow!(text)
    }

    /// The number of partitions of a topic. An error that is an [`RDKafkaErrorCode`] is the broker's answer.
    fn partitions(&self, topic: &str) -> Result<i32> {
        let metadata = match self.metadata(topic, LOGIN_PATIENCE) {
            Err(_) if !self.error_log().is_refused.load(Ordering::Relaxed) => self.metadata(topic, BRIEF_PATIENCE),
            answer => answer,
        };
        let metadata = metadata.context("it does not answer").map_err(|error| self.explain(error))?;
        let found = metadata.topics().first().context("Kafka names no topic")?;
        match found.error() {
            Some(error) => Err(RDKafkaErrorCode::from(error)).with_context(|| format!("topic {topic:?}")),
            None => Ok(found.partitions().len() as i32),
        }
    }
}

impl Reader {
    /// For one that fetches nothing. Its events would pile up, and one of them asks for the token that it logs in with.
    pub fn serve_events(&self) {
        (0..100).for_each(|_| drop(self.poll(Duration::ZERO)));
    }
}

impl Connection for Reader {
    fn servers(&self) -> &str {
        &self.servers
    }

    /// Errors are reported as they are polled, so this discards what the reader has fetched.
    fn error_log(&self) -> &ErrorLog {
        self.serve_events();
        self.context()
    }

    fn metadata(&self, topic: &str, patience: Duration) -> KafkaResult<Metadata> {
        self.fetch_metadata(Some(topic), patience)
    }
}

impl Connection for Writer {
    fn servers(&self) -> &str {
        &self.servers
    }

    fn error_log(&self) -> &ErrorLog {
        self.context()
    }

    fn metadata(&self, topic: &str, patience: Duration) -> KafkaResult<Metadata> {
        self.client().fetch_metadata(Some(topic), patience)
    }
}

/// Makes a call that librdkafka may never return from, on a thread that is left behind after `patience`.
pub(super) fn within<T: Send + 'static>(
    patience: Duration,
    call: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (report, outcome) = mpsc::channel();
    std::thread::Builder::new().name("kafka-call".into()).spawn(move || drop(report.send(call())))?;
    outcome.recv_timeout(patience).map_err(|_| anyhow!("there is no answer after {} s", patience.as_secs()))?
}

/// A list of one partition.
pub(super) fn one(topic: &str, partition: i32, offset: Offset) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, partition, offset)?;
    Ok(list)
}

/// The offset of a partition in an answer, if it has one.
pub(super) fn offset_in(list: &TopicPartitionList, topic: &str, partition: i32) -> Result<Option<i64>> {
    let Some(entry) = list.find_partition(topic, partition) else { return Ok(None) };
    entry.error().with_context(|| format!("topic {topic:?}, partition {partition}"))?;
    Ok(if let Offset::Offset(offset) = entry.offset() { Some(offset) } else { None })
}

#[derive(Clone)]
pub(super) struct Cluster {
    properties: BTreeMap<String, String>,
    iam: Option<IamLogin>,
}

impl Cluster {
    /// `properties` are librdkafka's.
    pub fn new(mut properties: BTreeMap<String, String>) -> Result<Self> {
        ensure!(properties.get("bootstrap.servers").is_some_and(|it| !it.is_empty()), "it names no bootstrap servers");
        // That is Java's word.
        if let Some(reset) = properties.get_mut("auto.offset.reset").filter(|reset| *reset == "none") {
            *reset = "error".into();
        }
        let iam = IamLogin::take_from(&mut properties);
        for (name, value) in &properties {
            // The error itself would show the value, which may be a password.
            if let Err(KafkaError::ClientConfig(_, cause, ..)) =
                ClientConfig::new().set(name, value).create_native_config()
            {
                anyhow::bail!("property {name:?}: {cause}");
            }
        }
        for (alias, name) in ALIASES {
            if let Some(value) = properties.remove(alias) {
                properties.insert(name.into(), value);
            }
        }
        Ok(Self { properties, iam })
    }

    pub fn of(servers: String, properties: Option<BTreeMap<String, String>>) -> Result<Self> {
        Self::new(properties.into_iter().flatten().chain([("bootstrap.servers".into(), servers)]).collect())
    }

    /// Describes something in this cluster, with a line for each server, since any of them leads there.
    pub fn locate(&self, what: &str) -> String {
        self.servers().split(',').map(|server| format!("{what} at {}\n", server.trim())).collect()
    }

    fn servers(&self) -> &str {
        self.get("bootstrap.servers").unwrap_or_default()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.properties.get(name).map(String::as_str)
    }

    fn number(&self, name: &str) -> Option<f64> {
        self.get(name)?.trim().parse().ok()
    }

    /// How long a writer may gather records before it sends them.
    pub fn linger(&self) -> Duration {
        Duration::from_millis(self.number("linger.ms").unwrap_or(0.0) as u64)
    }

    /// The user's properties override `defaults`, but not those that are `fixed`.
    fn client<T>(&self, defaults: &[(&str, &str)], fixed: &[(&str, &str)]) -> Result<Client<T>>
    where
        T: rdkafka::config::FromClientConfigAndContext<ErrorLog> + Send,
    {
        // A transactional producer that bootstraps again by itself can hang for good.
        let mut common = vec![("metadata.recovery.strategy", "none"), ("reconnect.backoff.max.ms", "1000")];
        // The OpenSSL that is built in does not know where this system keeps its authorities.
        if ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().all(|name| std::env::var_os(name).is_none()) {
            common.push(("ssl.ca.location", "probe"));
        }
        let own = self.properties.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let all = common.into_iter().chain(defaults.iter().copied()).chain(own).chain(fixed.iter().copied());
        let config: ClientConfig = all.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let servers = self.servers().into();
        Ok(Client {
            inner: Some(config.create_with_context(ErrorLog { iam: self.iam.clone(), ..ErrorLog::default() })?),
            servers,
        })
    }

    /// The properties in `fixed` override the user's.
    pub fn reader(&self, fixed: &[(&str, &str)]) -> Result<Reader> {
        let defaults = [
            ("group.id", "sponge"),
            ("queued.max.messages.kbytes", "16384"),
            ("fetch.queue.backoff.ms", "10"),
            ("fetch.wait.max.ms", "100"),
        ];
        let always =
            [("enable.auto.commit", "false"), ("enable.partition.eof", "true"), ("auto.offset.reset", "error")];
        let reader: Reader = self.client(&defaults, &[&always, fixed].concat())?;
        reader.serve_events();
        Ok(reader)
    }

    pub fn writer(&self, transactional_id: Option<&str>) -> Result<Writer> {
        // A key goes to the partition that Java's client would choose.
        let partitioner = ("partitioner", "murmur2_random");
        let Some(id) = transactional_id else {
            let idempotence = ("enable.idempotence", if self.allows_idempotence() { "true" } else { "false" });
            return self.client(&[partitioner, idempotence], &[]);
        };
        // A transaction is sent all at once, and the broker refuses the next for a few milliseconds.
        let defaults = [partitioner, ("linger.ms", "1"), ("retry.backoff.ms", "2")];
        let needed = [
            ("transactional.id", id),
            ("enable.idempotence", "true"),
            ("acks", "all"),
            ("retries", "2147483647"),
            ("max.in.flight", "5"),
        ];
        self.client(&defaults, &needed)
    }

    fn allows_idempotence(&self) -> bool {
        self.number("acks").is_none_or(|acks| acks < 0.0)
            && self.number("retries").is_none_or(|retries| retries > 0.0)
            && self.number("max.in.flight").is_none_or(|requests| requests <= 5.0)
    }
}
