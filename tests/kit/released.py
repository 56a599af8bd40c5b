"""What the stored jobs of a release need around them: a service, input files and topics."""

import json
import os
import socket
import struct
import tarfile
from pathlib import Path

import apache_beam as beam
import confluent_kafka
import pyarrow as pa
import pyarrow.parquet as pq
from confluent_kafka import admin

import released_support
from beam_sponge.program import find_program
from kit.services import DurableService
from kit.waiting import PATIENCE, wait_for

RECORDS = 60
FILE_ROWS = 30_000


class ServiceIn(DurableService):
    """A service that works in `folder`, and keeps its data in `data` there."""

    def __init__(self, folder):
        path = os.pathsep.join([str(Path(find_program()).parent), os.environ["PATH"]])
        env = {"PATH": path, "FIXTURE_FOLDER": str(folder), "SPONGE_PROFILES": "profiles"}
        modules = [str(Path(released_support.__file__).parent), os.environ["PYTHONPATH"]]
        env["PYTHONPATH"] = os.pathsep.join(modules)
        super().__init__(folder / "data", env=env, cwd=folder)

    def pipeline(self, *flags):
        ours = [
            "--runner=beam_sponge.SpongeRunner",
            f"--job_endpoint={self.endpoint}",
            "--environment_type=PROCESS",
            "--environment_options=process_command=beam-sponge",
            "--experiments=disable_logging_submission_environment",
            "--job_name=fixture",
        ]
        return beam.Pipeline(options=beam.options.pipeline_options.PipelineOptions([*ours, *flags]))


def make_topics(broker, name):
    """Those of `released_support.stream`. They keep records of any age."""
    client = admin.AdminClient({"bootstrap.servers": broker.address, "log_level": 0})
    for topic, partitions in [(f"{name}-in", 1), (f"{name}-out", 2)]:
        wanted = admin.NewTopic(topic, partitions, config={"retention.ms": "-1"})
        client.create_topics([wanted])[topic].result(PATIENCE)
        wait_for(lambda topic=topic: client.list_topics(topic).topics[topic].partitions, topic)


def send(broker, topic, numbers):
    """Record n has the time of n seconds."""
    for n in numbers:
        value = json.dumps({"n": n, "item": ("tea", "jam", "oat")[n % 3], "units": n * 7 % 11})
        broker.send(topic, [value], partition=0, timestamp=1000 * (n + 1))


def write_inputs(folder):
    for part in range(3):
        ns = range(part * FILE_ROWS, (part + 1) * FILE_ROWS)
        (folder / f"in{part}.csv").write_text("n\n" + "".join(f"{n}\n" for n in ns))
        (folder / f"in{part}.jsonl").write_text("".join(f'{{"n":{n}}}\n' for n in ns))
        pq.write_table(pa.table({"n": ns}), folder / f"in{part}.parquet", row_group_size=10_000)


def _consumer(broker, group):
    return confluent_kafka.Consumer({"bootstrap.servers": broker.address, "group.id": group})


def _groups(name):
    """Each with its topic. The sink keeps the position of each shard as the offset of a group."""
    return {name: f"{name}-in", f"{name}-0": f"{name}-out", f"{name}-1": f"{name}-out"}


def offsets(broker, name):
    """What the job of `released_support.stream` has committed."""
    found = {}
    for group, topic in _groups(name).items():
        (entry,) = _consumer(broker, group).committed([confluent_kafka.TopicPartition(topic, 0)])
        if entry.offset >= 0:
            found[group] = {"offset": entry.offset, "metadata": entry.metadata}
    return found


def restore_offsets(name, saved):
    for group, position in saved.items():
        topic = _groups(name)[group]
        _commit(group, topic, position["offset"], position["metadata"] or "")


def _commit(group, topic, offset, metadata):
    """Version 2 of OffsetCommit, for partition 0. Python's client adds a NUL to the metadata."""

    def text(string):
        return struct.pack(">h", len(string)) + string.encode()

    header = struct.pack(">hhi", 8, 2, 1) + text("fixture")
    member = text(group) + struct.pack(">i", -1) + text("") + struct.pack(">q", -1)
    partitions = struct.pack(">iiq", 1, 0, offset) + text(metadata)
    request = header + member + struct.pack(">i", 1) + text(topic) + partitions
    with socket.create_connection(("127.0.0.1", released_support.KAFKA_PORT)) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        with connection.makefile("rb") as answers:
            answer = answers.read(int.from_bytes(answers.read(4), "big"))
    assert answer.endswith(b"\0\0"), "the broker has answered with an error"


def unpack(archive, folder):
    with tarfile.open(archive) as files:
        files.extractall(folder, filter="data")
