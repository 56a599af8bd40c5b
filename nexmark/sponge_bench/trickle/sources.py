"""The sources that a user would read a slow stream from, and what feeds each of them.

A feed runs in the benchmark's process, which is not measured. The job's process is given its
`address`, and calls `read`.
"""

import contextlib
import functools
import json
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import apache_beam as beam
from confluent_kafka import Consumer, Producer, TopicPartition

from beam_sponge.transforms import ReadKafka, ReadSocket
from sponge_bench.common.notes import Notes
from sponge_bench.generator import origin
from sponge_bench.generator.schedule import Schedule
from sponge_bench.generator.source import Generate

# The SDF needs no feed: it makes its own events, within the SDK workers.
SDF, SOCKET, KAFKA = SOURCES = ("sdf", "socket", "kafka")
_RESTRICTIONS = 4
# `sent` is in seconds since the epoch.
_SCHEMA = "number BIGINT, sent DOUBLE"
_CONNECT_SECONDS = 120


@dataclass(frozen=True)
class Feed:
    address: str
    # Starts the events, once the job has been submitted.
    begin: Callable[[], None]


def read(pipeline: beam.Pipeline, source: str, address: str, schedule: Schedule) -> Any:
    """NEXMark's events from the SDF, and otherwise rows with a `number` and a time `sent`."""
    if source == SDF:
        events = Generate(schedule, origin.Origin(Path(address)), _RESTRICTIONS)
        return pipeline | beam.Impulse() | beam.ParDo(events)
    if source == SOCKET:
        return pipeline | ReadSocket(address, schema=_SCHEMA)
    servers, topic, _ = address.split("/")
    # The records are in order. The default would hold each window back for 15 s.
    return pipeline | ReadKafka(servers, topic, schema=_SCHEMA, max_delay_seconds=0)


@contextlib.contextmanager
def sdf_feed(folder: Path) -> Iterator[Feed]:
    file = folder / "origin"
    yield Feed(str(file), lambda: origin.announce(file, origin.upcoming()))


@contextlib.contextmanager
def socket_feed(schedule: Schedule) -> Iterator[Feed]:
    with socket.create_server(("127.0.0.1", 0)) as server, contextlib.ExitStack() as resources:

        def begin() -> None:
            server.settimeout(_CONNECT_SECONDS)
            client = resources.enter_context(server.accept()[0])
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            play = functools.partial(_play, schedule, lambda row: client.sendall(row + b"\n"))
            resources.enter_context(_thread(play))

        yield Feed(f"127.0.0.1:{server.getsockname()[1]}", begin)


@contextlib.contextmanager
def kafka_feed(schedule: Schedule, broker: Any, notes: Notes) -> Iterator[Feed]:
    """Its address is `SERVERS/INPUT/OUTPUT`. What the job writes to the output is noted."""
    topic, output = broker.topic(1), broker.topic(1)
    servers = {"bootstrap.servers": broker.address}
    producer = Producer({**servers, "linger.ms": 0})
    consumer = Consumer({**servers, "group.id": output})
    consumer.assign([TopicPartition(output, 0, 0)])

    def send(row: bytes) -> None:
        producer.produce(topic, row)
        producer.poll(0)

    def note_output(stop: threading.Event) -> None:
        while not stop.is_set():
            if (record := consumer.poll(0.1)) and not record.error():
                notes.add(json.loads(record.value() or "")["sent"])

    with contextlib.closing(consumer), contextlib.ExitStack() as resources:

        def begin() -> None:
            resources.callback(producer.flush)
            resources.enter_context(_thread(note_output))
            resources.enter_context(_thread(functools.partial(_play, schedule, send)))

        yield Feed(f"{broker.address}/{topic}/{output}", begin)


def _play(schedule: Schedule, send: Callable[[bytes], None], stop: threading.Event) -> None:
    """Sends each event when it is due."""
    start = time.monotonic()
    for number in range(schedule.events):
        if stop.wait(start + schedule.due(number) / 1000 - time.monotonic()):
            return
        try:
            send(json.dumps({"number": number, "sent": time.time()}).encode())
        except ConnectionError:
            return  # The job has ended.


@contextlib.contextmanager
def _thread(work: Callable[[threading.Event], None]) -> Iterator[None]:
    """`work` returns once its event is set."""
    stop = threading.Event()
    thread = threading.Thread(target=work, args=(stop,))
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
