"""The latency of a job at a fixed rate, and its throughput on a backlog."""

import random
import threading
import time
from typing import Any

from confluent_kafka import Consumer, Producer, TopicPartition

from sponge_bench.common import percentiles
from sponge_bench.order.job import document, running

_RATE = 40
_SETTLING_SECONDS, _SECONDS = 4, 16
_BACKLOG = 10_000
_PATIENCE = 600
_WARMING_TRANSACTIONS = 500


def _consumer(broker: Any) -> Consumer:
    settings = {"group.id": "bench", "isolation.level": "read_committed", "log_level": 0}
    return Consumer({"bootstrap.servers": broker.address, **settings})


def warm_up(broker: Any) -> None:
    """Has the broker compile the paths of a transaction, so that no job meets it cold."""
    topic, consumer = broker.topic(1), _consumer(broker)
    settings = {"transactional.id": topic, "linger.ms": 0, "retry.backoff.ms": 2}
    producer = Producer({"bootstrap.servers": broker.address, **settings})
    consumer.assign([TopicPartition(topic, 0, 0)])
    producer.init_transactions(_PATIENCE)
    for number in range(_WARMING_TRANSACTIONS):
        producer.begin_transaction()
        producer.produce(topic, b"")
        position = [TopicPartition(topic, 0, number)]
        producer.send_offsets_to_transaction(position, consumer.consumer_group_metadata())
        producer.commit_transaction()
    consumer.close()


def _feed(broker: Any, topic: str, first: int, jitter: float) -> None:
    """Each document has the time at which it is due, and is sent up to `jitter` seconds later."""
    producer, rng = (
        Producer({"bootstrap.servers": broker.address, "linger.ms": 0}),
        random.Random(0),
    )
    start = time.time()
    dues = [start + n / _RATE for n in range(_RATE * (_SETTLING_SECONDS + _SECONDS + 1))]
    delayed = [(due + jitter * min(1, rng.expovariate(6)), due) for due in dues]
    for number, (at, due) in enumerate(sorted(delayed), first):
        time.sleep(max(0, at - time.time()))
        producer.produce(topic, document(number)[0], timestamp=int(1e3 * due))
    producer.flush()


def latency(broker: Any, what: str, flags: list[str], jitter: float = 0) -> None:
    """From when a document was due, until a read-committed consumer has the last of its changes."""
    with running(broker, broker.topic(1), flags, jitter) as job:
        consumer, seen = _consumer(broker), dict[float, float]()
        consumer.assign([TopicPartition(job.sink, 0, 0)])
        for number in range(2):
            at = int(1e3 * time.time()) - 2000 + 1000 * number
            broker.send(job.source, [document(number)[0]], timestamp=at)
        if not consumer.poll(_PATIENCE):
            raise RuntimeError("The job has written nothing.")
        start = time.time() + _SETTLING_SECONDS
        feeder = threading.Thread(target=_feed, args=(broker, job.source, 2, jitter))
        feeder.start()
        while feeder.is_alive() or max(seen, default=0) < start + _SECONDS:
            if (message := consumer.poll(0.1)) and not message.error():
                seen[message.timestamp()[1] / 1e3] = time.time()
        consumer.close()
        took = [at - due for due, at in seen.items() if 0 <= due - start < _SECONDS]
        changes = sum(document(n)[1] for n in range(len(seen)))
        early, again = (
            job.run.count(f"{it}_elements") / changes for it in ("speculated", "replayed")
        )
        print(
            f"{what}: {percentiles.of_seconds(took)}; {early:.1%} early, {again:.1%} again, "
            f"{job.run.count('late_elements')} were late",
            flush=True,
        )


def fill(broker: Any) -> tuple[str, int]:
    """A topic with a document in each millisecond, and the number of changes before its last."""
    topic, producer = broker.topic(1), Producer({"bootstrap.servers": broker.address})
    documents, start = [document(n, 30) for n in range(_BACKLOG)], int(1e3 * time.time()) - _BACKLOG
    for number, (value, _) in enumerate(documents):
        producer.produce(topic, value, timestamp=start + number)
    producer.flush()
    return str(topic), sum(changes for _, changes in documents[:-1])


def throughput(broker: Any, backlog: tuple[str, int], flags: list[str]) -> float:
    """Changes in a second, from the start of the job."""
    (source, changes), consumer = backlog, _consumer(broker)
    with running(broker, source, flags) as job:
        start, partition = time.monotonic(), TopicPartition(job.sink, 0)
        while consumer.get_watermark_offsets(partition)[1] < changes:
            if time.monotonic() > start + _PATIENCE:
                raise RuntimeError("The job has not finished.")
            time.sleep(0.1)
        return changes / (time.monotonic() - start)
