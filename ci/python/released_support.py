"""The pipelines behind the fixtures of released formats, and what their jobs need around them.

Stored jobs name the classes here, so none may be renamed or change what it emits. They hold no
lambda, which would be stored as the bytecode of one Python. Paths are relative to the service's
working folder.
"""

import json
import os
import socket
import struct
import tarfile
import time
from pathlib import Path

import apache_beam as beam
import confluent_kafka
import pyarrow as pa
import pyarrow.parquet as pq
from apache_beam.portability import common_urns
from apache_beam.transforms import trigger, userstate, window
from confluent_kafka import admin

from beam_sponge import transforms as native
from beam_sponge.program import find_program
from durable_support import DurableService
from support import PATIENCE, wait_for

KAFKA_PORT = 19092
RECORDS = 60
FILE_ROWS = 30_000
STAGED = "greeting.txt"
_BROKER = f"127.0.0.1:{KAFKA_PORT}"
_HERE = "/proc/self/cwd"
_PAIRS = tuple[str, int]


class ServiceIn(DurableService):
    """A service that works in `folder`, and keeps its data in `data` there."""

    def __init__(self, folder):
        path = os.pathsep.join([str(Path(find_program()).parent), os.environ["PATH"]])
        env = {"PATH": path, "FIXTURE_FOLDER": str(folder), "SPONGE_PROFILES": "profiles"}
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


def _folder():
    return Path(os.environ["FIXTURE_FOLDER"])


def make_topics(broker, name):
    """Those of `stream`. They keep records of any age."""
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


class Valve(beam.DoFn):
    """Makes pairs of rows, and holds them up while the file `closed` is there."""

    def process(self, row):
        while (_folder() / "closed").exists():
            (_folder() / "held").touch()
            time.sleep(0.05)
        yield row.item, row.n


class Ledger(beam.DoFn):
    """Keeps every kind of state that Python has, until a timer at the end of the window."""

    BAG = userstate.BagStateSpec("bag", beam.coders.VarIntCoder())
    SET = userstate.SetStateSpec("set", beam.coders.VarIntCoder())
    LIST = userstate.OrderedListStateSpec("list", beam.coders.VarIntCoder())
    COUNT = userstate.ReadModifyWriteStateSpec("count", beam.coders.VarIntCoder())
    END = userstate.TimerSpec("end", userstate.TimeDomain.WATERMARK)

    def process(
        self,
        pair,
        bag=beam.DoFn.StateParam(BAG),
        digits=beam.DoFn.StateParam(SET),
        ordered=beam.DoFn.StateParam(LIST),
        count=beam.DoFn.StateParam(COUNT),
        end=beam.DoFn.TimerParam(END),
        at=beam.DoFn.TimestampParam,
        within=beam.DoFn.WindowParam,
    ):
        if count.read() is None:
            end.set(within.max_timestamp())
        count.write((count.read() or 0) + 1)
        bag.add(pair[1])
        digits.add(pair[1] % 10)
        ordered.add((at, pair[1]))

    @userstate.on_timer(END)
    def at_end(
        self,
        key=beam.DoFn.KeyParam,
        bag=beam.DoFn.StateParam(BAG),
        digits=beam.DoFn.StateParam(SET),
        ordered=beam.DoFn.StateParam(LIST),
        count=beam.DoFn.StateParam(COUNT),
    ):
        listed = [n for _, n in ordered.read()]
        yield key, count.read(), sorted(bag.read()), sorted(digits.read()), listed


class Alarm(beam.DoFn):
    """Sets a processing-time timer so far ahead that only the end of the input fires it."""

    ALARM = userstate.TimerSpec("alarm", userstate.TimeDomain.REAL_TIME)

    def process(self, pair, alarm=beam.DoFn.TimerParam(ALARM)):
        if pair[1] < 3:
            alarm.set(2**33)

    @userstate.on_timer(ALARM)
    def ring(self, key=beam.DoFn.KeyParam):
        yield (key,)


class Successor(beam.DoFn):
    LAST = userstate.ReadModifyWriteStateSpec("last", beam.coders.VarIntCoder())

    def process(self, pair, last=beam.DoFn.StateParam(LAST)):
        yield last.read(), pair[1]
        last.write(pair[1])


class TimeSorted(beam.ParDo):
    """Python has no decorator for this."""

    def to_runner_api_parameter(self, context, **more):
        urn, payload = super().to_runner_api_parameter(context, **more)
        payload.requires_time_sorted_input = True
        return urn, payload


class Sum(beam.CombineFn):
    def create_accumulator(self):
        return 0

    def add_input(self, total, n):
        return total + n

    def merge_accumulators(self, totals):
        return sum(totals)

    def extract_output(self, total):
        return total


class Sorted(beam.DoFn):
    def process(self, group):
        yield group[0], sorted(group[1])


class Scatter(beam.DoFn):
    def process(self, group):
        return [(n,) for n in group[1]]


def ten_seconds_around(main):
    start = main.max_timestamp().seconds() // 10 * 10
    return window.IntervalWindow(start, start + 10)


class AsListOfTenSeconds(beam.pvalue.AsSideInput):
    def _side_input_data(self):
        access = common_urns.side_inputs.ITERABLE.urn
        return beam.pvalue.SideInputData(access, ten_seconds_around, list)


class Compare(beam.DoFn):
    def process(self, pair, totals):
        yield pair[1], sorted(totals)


class Label(beam.DoFn):
    def __init__(self, label):
        self.name = label

    def process(self, element):
        yield "all", json.dumps([self.name, *element])


class Report(beam.DoFn):
    def process(self, group):
        staged = Path(os.environ["SEMI_PERSISTENT_DIRECTORY"], "staged", STAGED).read_text()
        (_folder() / "results").write_text("\n".join([staged, *sorted(group[1])]) + "\n")


def stream(pipeline, name, deterministic=False):
    """Reads the topic NAME-in. Its results wait in state, and a drain writes them to `results`."""
    rows = pipeline | "Read" >> native.ReadKafka(
        _BROKER,
        f"{name}-in",
        schema="n BIGINT NOT NULL, item VARCHAR NOT NULL, units BIGINT NOT NULL",
        group=name,
        max_delay_seconds=5,
        idle_seconds=1e9,
    )
    rows | "Copy" >> native.WriteKafka(
        _BROKER, f"{name}-out", key="item", value="n", transactional_id=name
    )
    tens = rows | "Tens" >> beam.WindowInto(window.FixedWindows(10))
    tens | "Files" >> native.WriteFiles(f"{_HERE}/out/part", "json")
    branches = _native_branches(rows, tens) | _sdk_branches(rows, deterministic)
    at_the_end = {
        "trigger": trigger.AfterWatermark(),
        "accumulation_mode": trigger.AccumulationMode.DISCARDING,
    }
    labelled = [
        branch
        | f"{label}/Label" >> beam.ParDo(Label(label)).with_output_types(tuple[str, str])
        | f"{label}/Global" >> beam.WindowInto(window.GlobalWindows(), **at_the_end)
        for label, branch in branches.items()
    ]
    labelled | beam.Flatten() | "All" >> beam.GroupByKey() | beam.ParDo(Report())


def _native_branches(rows, tens):
    kinds = rows | native.Split({"tea": "item = 'tea'", "jam": "item = 'jam'"})
    parts = tens | "Parts" >> native.Split({"tea": "item = 'tea'", "jam": "item = 'jam'"})
    both, pair = (kinds["tea"], kinds["jam"]), ["left.n AS a", "right.n AS b"]
    listed = {"select": "array_to_string(array_agg(n), ' ') AS ns", "group_by": "item"}
    totals = "sum(units) AS s, avg(units) AS a, count(*) AS c, count(DISTINCT units) AS d, max(n)"
    ranks = "SELECT n, rank() OVER (ORDER BY units, n) AS r FROM PCOLLECTION"
    sessions = rows | "Native sessions" >> beam.WindowInto(window.Sessions(4))
    transforms = {
        "Totals": (tens, native.Sql(f"SELECT item, {totals} FROM PCOLLECTION GROUP BY item")),
        "Ranks": (tens, native.Sql(ranks)),
        "Visits": (sessions, native.Aggregate("sum(n) AS s", group_by="item")),
        "Tumbling": (rows, native.Aggregate(**listed, count=4)),
        "Sliding": (rows, native.Aggregate(**listed, count=3, every=2)),
        "Recent": (rows, native.Aggregate(**listed, seconds=7)),
        "Marks": (rows, native.Punctor("units < previous.units", group_by="item")),
        "Punctuated": (rows, native.Aggregate(**listed, punctuation="units > 8")),
        "Sort": (rows, native.Sort(["units", "n"], count=7)),
        "Delay": (rows, native.Delay(9)),
        "Barrier": (kinds, native.Barrier(["tea.n AS a", "jam.n AS b"])),
        "Join": ((parts["tea"], parts["jam"]), native.Join("n % 2", select=pair, kind="left")),
        "Sliding join": (both, native.Join(left_count=2, right_seconds=4, select=pair)),
        "Scale": (both, native.ScaleJoin("left.units < right.units", seconds=8, select=pair)),
    }
    return {label: inputs | label >> transform for label, (inputs, transform) in transforms.items()}


def _sdk_branches(rows, deterministic):
    pairs = rows | beam.ParDo(Valve()).with_output_types(_PAIRS)
    tens = pairs | "Ten seconds" >> beam.WindowInto(window.FixedWindows(10))
    totals = tens | "Sums" >> beam.CombinePerKey(Sum())
    branches = {
        "Ledger": pairs | "Ledger" >> beam.ParDo(Ledger()),
        "Successor": pairs | "Successor" >> TimeSorted(Successor()),
        "Side": tens | "Side" >> beam.ParDo(Compare(), AsListOfTenSeconds(totals)),
        "Slides": pairs
        | "Slide" >> beam.WindowInto(window.SlidingWindows(20, 10))
        | "Group" >> beam.GroupByKey()
        | beam.ParDo(Sorted()),
        "Sessions": pairs
        | "Sessions" >> beam.WindowInto(window.Sessions(4))
        | "Session sums" >> beam.CombinePerKey(Sum()),
    }
    if not deterministic:
        each_pane = beam.WindowInto(
            window.GlobalWindows(),
            trigger=trigger.Repeatedly(trigger.AfterCount(7)),
            accumulation_mode=trigger.AccumulationMode.DISCARDING,
        )
        panes = pairs | "Panes" >> each_pane | "Gather" >> beam.GroupByKey()
        branches["Panes"] = panes | beam.ParDo(Scatter())
        branches["Alarm"] = pairs | "Alarm" >> beam.ParDo(Alarm())
    return branches


def batch(pipeline):
    """Sums what `write_inputs` has written, into files that start with `out/total`."""
    tables = {
        "a": pipeline | native.ReadCsv(f"{_HERE}/in*.csv", "n BIGINT"),
        "b": pipeline | native.ReadJson(f"{_HERE}/in*.jsonl", "n BIGINT"),
        "c": pipeline | native.ReadParquet(f"{_HERE}/in*.parquet"),
    }
    for name, rows in tables.items():
        total = rows | f"Sum {name}" >> native.Aggregate(["count(*) AS c", "sum(n) AS s"])
        total | f"Write {name}" >> native.WriteFiles(f"{_HERE}/out/total-{name}", "json")


class Pages(beam.DoFn):
    def process(self, _):
        return range(200)


class Render(beam.DoFn):
    def process(self, page):
        beam.metrics.Metrics.counter("fixture", "pages").inc()
        time.sleep(0.01)


def fan_out(pipeline):
    """Its profile spreads the pages."""
    pipeline | beam.Impulse() | "Pages" >> beam.ParDo(Pages()) | "Render" >> beam.ParDo(Render())


def _consumer(broker, group):
    return confluent_kafka.Consumer({"bootstrap.servers": broker.address, "group.id": group})


def _groups(name):
    """Each with its topic. The sink keeps the position of each shard as the offset of a group."""
    return {name: f"{name}-in", f"{name}-0": f"{name}-out", f"{name}-1": f"{name}-out"}


def offsets(broker, name):
    """What the job of `stream` has committed."""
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
    with socket.create_connection(("127.0.0.1", KAFKA_PORT)) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        with connection.makefile("rb") as answers:
            answer = answers.read(int.from_bytes(answers.read(4), "big"))
    assert answer.endswith(b"\0\0"), "the broker has answered with an error"


def unpack(archive, folder):
    with tarfile.open(archive) as files:
        files.extractall(folder, filter="data")
