"""A real Kafka broker on loopback, which also listens with TLS and SASL."""

import json
import signal
import subprocess
import uuid
from pathlib import Path

import confluent_kafka
from confluent_kafka import admin

from kit.certificates import certify
from kit.programs import free_port
from kit.waiting import PATIENCE, wait_for

_CLASS_PATH = Path(__file__).parents[2] / ".cache" / "kafka" / "broker.classpath"
USER, PASSWORD = "reader", "open sesame"


def numbers(values):
    return [json.dumps({"n": n}) for n in values]


class Broker:
    def __init__(self, folder, port=None, session_seconds=9, tokens=None):
        """With a file for `tokens`, its SASL takes any bearer token and adds it there."""
        self._class_path = f"{_CLASS_PATH.read_text().strip()}:{folder}"
        self.address = f"127.0.0.1:{port or free_port()}"
        self.secure_address, quorum = (f"127.0.0.1:{free_port()}" for _ in range(2))
        self.certificate, key = certify(folder)
        (folder / "both.pem").write_bytes(key.read_bytes() + self.certificate.read_bytes())
        login = "org.apache.kafka.common.security.plain.PlainLoginModule"
        listeners = f"PLAINTEXT://{self.address},SASL_SSL://{self.secure_address}"
        protocols = "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT"
        settings = folder / "server.properties"
        settings.write_text(f"""
            process.roles=broker,controller
            node.id=1
            controller.quorum.voters=1@{quorum}
            controller.listener.names=CONTROLLER
            listeners={listeners},CONTROLLER://{quorum}
            listener.security.protocol.map={protocols}
            advertised.listeners={listeners}
            log.dirs={folder / "data"}
            auto.create.topics.enable=false
            broker.session.timeout.ms={session_seconds * 1000}
            offsets.topic.replication.factor=1
            offsets.topic.num.partitions=1
            transaction.state.log.replication.factor=1
            transaction.state.log.min.isr=1
            transaction.state.log.num.partitions=1
            ssl.keystore.type=PEM
            ssl.keystore.location={folder / "both.pem"}
            sasl.enabled.mechanisms=PLAIN
            listener.name.sasl_ssl.plain.sasl.jaas.config={login} required user_{USER}="{PASSWORD}";
        """)
        if tokens:
            self._take_tokens(settings, tokens)
        self._settings, self._log = settings, folder / "log"
        formatting = ["kafka.tools.StorageTool", "format", "-t", "A" * 21 + "g", "-c", settings]
        assert self._java(*formatting).wait() == 0
        self._client = {"bootstrap.servers": self.address, "log_level": 0}
        self.start()

    def _take_tokens(self, settings, tokens):
        validator = Path(__file__).parent / "kafka-broker" / "RecordingValidator.java"
        javac = ["javac", "-Xlint:all,-path", "-Werror", "-proc:none", "-cp", self._class_path]
        subprocess.run([*javac, "-d", settings.parent, validator], check=True)
        login = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"
        options = f'unsecuredLoginStringClaim_sub="broker" tokens="{tokens}"'
        sasl = "listener.name.sasl_ssl.oauthbearer.sasl"
        with settings.open("a") as file:
            file.write(f"""
                sasl.enabled.mechanisms=OAUTHBEARER
                {sasl}.jaas.config={login} required {options};
                {sasl}.server.callback.handler.class=RecordingValidator
            """)

    def _java(self, *arguments):
        java = ["java", "-XX:TieredStopAtLevel=1", "-Xmx1g", "-cp", self._class_path]
        with self._log.open("a") as log:
            return subprocess.Popen([*java, *arguments], stdout=log, stderr=log)

    def start(self):
        """Also after `close`, with the same data."""
        self._process = self._java("kafka.Kafka", self._settings)
        self._admin = admin.AdminClient(self._client)
        self._admin.list_topics(timeout=2 * PATIENCE)
        wait_for(self._has_loaded_groups, "the broker to load its groups")

    def _has_loaded_groups(self):
        try:
            self.committed("nobody", "nothing")
        except confluent_kafka.KafkaException:
            return False
        return True

    def close(self):
        self._process.kill()
        self._process.wait()

    def freeze(self):
        """Its connections stay open, and nothing comes through them."""
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def topic(self, partitions=2):
        name = uuid.uuid4().hex
        self._admin.create_topics([admin.NewTopic(name, partitions)])[name].result(PATIENCE)
        wait_for(lambda: self._admin.list_topics(name).topics[name].partitions, "the topic")
        return name

    def grow(self, topic, partitions):
        self._admin.create_partitions([admin.NewPartitions(topic, partitions)])[topic].result()

    def expire(self, topic, before):
        """Deletes records of partition 0, as retention would."""
        partition = confluent_kafka.TopicPartition(topic, 0, before)
        for deletion in self._admin.delete_records([partition]).values():
            deletion.result(PATIENCE)

    def producer(self, **settings):
        return confluent_kafka.Producer({**self._client, **settings})

    def send(self, topic, values, **record):
        producer = self.producer(**{"enable.idempotence": True})
        for value in values:
            producer.produce(topic, value, **record)
        assert producer.flush(PATIENCE) == 0

    def _consumer(self, group):
        settings = {"group.id": group, "isolation.level": "read_committed"}
        return confluent_kafka.Consumer({**self._client, **settings})

    def commit(self, group, topic, offset):
        offsets = [confluent_kafka.TopicPartition(topic, 0, offset)]
        self._consumer(group).commit(offsets=offsets, asynchronous=False)

    def committed(self, group, topic):
        partitions = [confluent_kafka.TopicPartition(topic, 0)]
        return self._consumer(group).committed(partitions, PATIENCE)[0].offset

    def follow(self, topic, partitions=2, part=lambda it: (it.key(), it.value())):
        """Returns a function that gives a `part` of each record that is committed so far."""
        consumer, seen = self._consumer("test"), []
        consumer.assign([confluent_kafka.TopicPartition(topic, n, 0) for n in range(partitions)])

        def so_far():
            seen.extend(part(it) for it in consumer.consume(10**5, 0.05) if not it.error())
            return seen

        return so_far
