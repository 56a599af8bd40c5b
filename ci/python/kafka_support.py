"""A real Kafka broker on loopback, which also listens with TLS and SASL."""

import subprocess
import uuid
from pathlib import Path

import confluent_kafka
from confluent_kafka import admin

from operations_support import certify
from support import PATIENCE, free_port, wait_for

_CLASS_PATH = Path(__file__).parents[2] / ".cache" / "kafka" / "broker.classpath"
USER, PASSWORD = "reader", "open sesame"


class Broker:
    def __init__(self, folder, port=None):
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
        java = ["java", "-XX:TieredStopAtLevel=1", "-Xmx1g", "-cp", _CLASS_PATH.read_text().strip()]
        with (folder / "log").open("w") as log:
            output = {"stdout": log, "stderr": log}
            formatting = ["kafka.tools.StorageTool", "format", "-t", "A" * 21 + "g", "-c", settings]
            subprocess.run([*java, *formatting], check=True, **output)
            self._process = subprocess.Popen([*java, "kafka.Kafka", settings], **output)
        self._client = {"bootstrap.servers": self.address, "log_level": 0}
        self._admin = admin.AdminClient(self._client)

    def close(self):
        self._process.kill()
        self._process.wait()

    def topic(self, partitions=2):
        name = uuid.uuid4().hex
        self._admin.create_topics([admin.NewTopic(name, partitions)])[name].result(PATIENCE)
        wait_for(lambda: self._admin.list_topics(name).topics[name].partitions, "the topic")
        return name

    def grow(self, topic, partitions):
        self._admin.create_partitions([admin.NewPartitions(topic, partitions)])[topic].result()

    def send(self, topic, values, **record):
        producer = confluent_kafka.Producer(self._client)
        for value in values:
            producer.produce(topic, value, **record)
        assert producer.flush(PATIENCE) == 0

    def committed(self, group, topic):
        consumer = confluent_kafka.Consumer({**self._client, "group.id": group})
        return consumer.committed([confluent_kafka.TopicPartition(topic, 0)])[0].offset

    def follow(self, topic, partitions=2):
        """Returns a function that gives the keys and values that are committed so far."""
        settings = {"group.id": "test", "isolation.level": "read_committed"}
        consumer, seen = confluent_kafka.Consumer({**self._client, **settings}), []
        consumer.assign([confluent_kafka.TopicPartition(topic, n, 0) for n in range(partitions)])

        def so_far():
            seen.extend(
                (it.key(), it.value()) for it in consumer.consume(10**5, 0.05) if not it.error()
            )
            return seen

        return so_far
