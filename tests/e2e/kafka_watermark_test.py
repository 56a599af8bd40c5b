"""With default settings, the watermark of a Kafka source makes no good record late.

The producers run in real time, side by side, each into a topic of its own.
"""

import contextlib
import random
import time
from concurrent.futures import ThreadPoolExecutor

import apache_beam as beam
import pytest
from apache_beam.io.kafka import ReadFromKafka

from beam_sponge import transforms as native
from kit.jobs import count, job_log
from kit.kafka import Broker, numbers
from kit.waiting import PATIENCE, wait_for

pytestmark = [pytest.mark.conformance, pytest.mark.timeout(400)]

RECORDS, RATE = 4000, 200
DAY = 86_400_000
(VALUE,) = numbers([1])


def now():
    return int(time.time() * 1000)


def paced():
    start = time.time()
    for n in range(RECORDS):
        time.sleep(max(0, start + n / RATE - time.time()))
        yield n


def flush(*producers):
    assert not any(producer.flush(PATIENCE) for producer in producers)


def transactions(broker, topic, size=10 * RATE):
    producer = broker.producer(**{"transactional.id": topic})
    producer.init_transactions(PATIENCE)
    for n in paced():
        if n % size == 0:
            producer.begin_transaction()
        producer.produce(topic, VALUE, partition=0)
        if n % size == size - 1:
            producer.commit_transaction(PATIENCE)


def long_transaction(broker, topic):
    """It stays open for longer than any delay, while the other partition goes on."""
    slow, steady = broker.producer(**{"transactional.id": topic}), broker.producer()
    slow.init_transactions(PATIENCE)
    slow.begin_transaction()
    for n in paced():
        (slow if n % 2 else steady).produce(topic, VALUE, partition=n % 2)
    time.sleep(15)
    slow.commit_transaction(PATIENCE)
    flush(steady)


def skewed_clocks(broker, topic):
    producers = [broker.producer(), broker.producer()]
    for n in paced():
        producers[n % 2].produce(topic, VALUE, partition=0, timestamp=now() - n % 2 * 300)
    flush(*producers)


def slow_beside_prompt(broker, topic):
    producers = [broker.producer(), broker.producer(**{"linger.ms": 10_000})]
    for n in paced():
        producers[n % 2].produce(topic, VALUE, partition=0)
    flush(*producers)


def slow_alone(broker, topic):
    producer = broker.producer(**{"linger.ms": 10_000})
    for _ in paced():
        producer.produce(topic, VALUE)
    flush(producer)


def paused_backfill(broker, topic):
    """It begins well after the job, and goes on in a partition that was empty."""
    producer, start = broker.producer(), now() - DAY
    for partition in range(2):
        time.sleep(10 + 15 * partition)
        for n in range(partition * RECORDS // 2, (partition + 1) * RECORDS // 2):
            producer.produce(topic, VALUE, partition=partition, timestamp=start + 50 * n)
        flush(producer)


def shuffled_backlog(broker, topic):
    """It takes several fetches."""
    producer, rng, end = broker.producer(), random.Random(0), now()
    for _ in range(RECORDS):
        at = end - DAY - rng.randrange(100_000)
        producer.produce(topic, VALUE + " " * 5000, partition=0, timestamp=at)
    flush(producer)


LIVE = [transactions, long_transaction, skewed_clocks, slow_beside_prompt, slow_alone]


def test_nothing_is_lost_and_quiet_topics_close_their_windows(sponge, tmp_path):
    with contextlib.closing(Broker(tmp_path)) as broker:
        topics = {
            case.__name__: broker.topic() for case in [*LIVE, paused_backfill, shuffled_backlog]
        }
        shuffled_backlog(broker, topics["shuffled_backlog"])
        sink, p = broker.topic(1), sponge.pipeline("--streaming")
        sources = {
            name: p | name >> native.ReadKafka(broker.address, topic, schema="n INT")
            for name, topic in topics.items()
        }
        stock = ReadFromKafka(
            {"bootstrap.servers": broker.address, "auto.offset.reset": "earliest"},
            [topics["slow_beside_prompt"]],
            timestamp_policy=ReadFromKafka.create_time_policy,
            expansion_service=sponge.endpoint,
        )
        sources["stock"] = p | stock | beam.Map(lambda _: beam.Row(n=1))
        for name, rows in sources.items():
            (
                rows
                | f"Window {name}" >> beam.WindowInto(beam.window.FixedWindows(1))
                | f"Count {name}" >> native.Aggregate("count(*) AS c")
                | f"Write {name}"
                >> native.WriteKafka(broker.address, sink, key=f"'{name}'", value="c")
            )
        result, so_far = p.run(), broker.follow(sink, 1)
        with ThreadPoolExecutor(len(topics)) as threads:
            list(
                threads.map(
                    lambda case: case(broker, topics[case.__name__]), [*LIVE, paused_backfill]
                )
            )

        def counted(name):
            return sum(int(value) for key, value in so_far() if key == name.encode())

        for name in [*(case.__name__ for case in LIVE), "stock"]:
            wait_for(lambda name=name: counted(name) == RECORDS, f"the windows of {name}")
        # Empty partitions hold back no windows, but the last of old data stay open.
        wait_for(lambda: counted("shuffled_backlog"), "the first windows of the backlog")
        assert counted("shuffled_backlog") < RECORDS and counted("paused_backfill") < RECORDS
        result.drain()
        result.wait_until_finish()
        assert count(result, "dropped_late_elements") == 0, job_log(sponge, result)
        wait_for(lambda: all(counted(name) == RECORDS for name in sources), "all windows")
