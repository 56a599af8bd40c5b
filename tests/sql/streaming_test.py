"""Queries and operators on a stream, through restarts, rescaling and offload, against a batch."""

import collections
import random
import signal
import time
import zlib

import apache_beam as beam
import pytest
from apache_beam.transforms import window
from apache_beam.utils.timestamp import Timestamp

from beam_sponge import transforms as native
from kit.cluster import Cluster
from kit.jobs import checkpoint, gauge, metric
from kit.services import DurableService
from kit.sources import Burst
from kit.waiting import wait_for
from sql.batch import tables_in, to_rows
from sql.queries import random_queries
from sql.results import assert_same, line
from sql.tables import SIZES, random_table

pytestmark = [pytest.mark.conformance, pytest.mark.timeout(600)]

# A stream begins at any whole second, so its windows must begin at each.
RATE, SECONDS = 48, 16
COUNT = RATE * SECONDS
# Which rows of the stream each table has.
TABLES = {"a": "id % 8 < 4", "b": "id % 8 IN (3, 4, 5)", "c": "id % 8 = 7", "empty": "id < 0"}
assert TABLES.keys() == SIZES.keys()
# Keeps a slot busy, so that the stage behind it offloads.
HEAVY = "array_length(array_distinct(range(id, id + 200000))) > 0"

GROUP_BY = "SELECT f, count(*), sum(r), min(s), count(DISTINCT big) FROM a GROUP BY f"
SUMS = ["count(*) AS n", "sum(j) AS total", "max(f) AS most", "min(s) AS least"]
PAIR = ["left.id AS x", "right.id AS y"]


def operators():
    """Each is a name, a window function or None, and a transform of `a` or of `a` and `b`."""
    join = {"select": PAIR, "order_by": "id"}
    return [
        ("sessions", window.Sessions(0.3), native.Sql(GROUP_BY)),
        ("sliding sums", window.SlidingWindows(3, 1), native.Aggregate(SUMS, group_by="s")),
        ("tumbling rows", None, native.Aggregate(SUMS, group_by="f", count=5)),
        ("last rows", None, native.Aggregate(SUMS, group_by="ok", count=7, every=2)),
        ("last seconds", None, native.Aggregate(SUMS, group_by="i", seconds=2.5)),
        ("punctuated", None, native.Aggregate(SUMS, group_by="ok", punctuation="i = 0")),
        ("marks", None, native.Punctor("f > previous.f", group_by="s")),
        ("full join", window.FixedWindows(1), native.Join("f", select=PAIR, kind="full")),
        ("join by count", None, native.Join("f", left_count=2, right_count=3, **join)),
        ("join by age", None, native.Join("s", left_seconds=3, right_seconds=1, **join)),
        (
            "scale join",
            None,
            native.ScaleJoin("abs(left.r - right.r) <= 1", seconds=1, select=PAIR),
        ),
        ("barrier", None, native.Barrier(["a.id AS x", "b.id AS y"], group_by="ok")),
    ]


class Record(beam.DoFn):
    """Metrics have what is committed, and the file all that was ever seen, to show a difference."""

    def __init__(self, number, folder):
        self._number, self._file = str(number), folder / f"{number}.rows"

    def process(self, row, within=beam.DoFn.WindowParam):
        end = None
        if not isinstance(within, window.GlobalWindow):
            origin = int(self._file.with_name("origin").read_text())
            end = within.end.micros // 1000 - origin * 1000
        text = line((end, *row))
        with self._file.open("a") as file:
            file.write(f"{text}\n")
        beam.metrics.Metrics.counter(self._number, "rows").inc()
        beam.metrics.Metrics.counter(self._number, "digest").inc(zlib.crc32(text.encode()))


class Job:
    """The same transforms, on numbers that come as a stream or as a batch."""

    def __init__(self, seed, queries):
        self._table = random_table(random.Random(seed), COUNT)
        self._queries = random_queries(seed, queries)
        self.names = self._queries + [name for name, _, _ in operators()]

    def build(self, numbers, folder, condition=None):
        to_dict = beam.Map(lambda n, rows: rows[n], self._table.to_pylist())
        rows = numbers | to_dict | to_rows(self._table.schema) | native.Functor(filter=condition)
        tables = {name: rows | name >> native.Functor(filter=it) for name, it in TABLES.items()}
        windowed = {}

        def within(name, function):
            if function and (name, function) not in windowed:
                label = f"Window {len(windowed)}"
                windowed[name, function] = tables[name] | label >> beam.WindowInto(function)
            return windowed[name, function] if function else tables[name]

        outputs = []
        for number, query in enumerate(self._queries):
            function = window.SlidingWindows(2, 1) if number % 4 == 3 else window.FixedWindows(1)
            inputs = {name: within(name, function) for name in tables_in(query, TABLES)}
            outputs.append(inputs | f"Query {number}" >> native.Sql(query))
        for name, function, transform in operators():
            inputs = {"a": within("a", function)}
            if isinstance(transform, native.Join | native.ScaleJoin):
                inputs = (inputs["a"], within("b", function))
            elif isinstance(transform, native.Barrier):
                inputs["b"] = within("b", function)
            outputs.append(inputs | name >> transform)
        for number, output in enumerate(outputs):
            output | f"Record {number}" >> beam.ParDo(Record(number, folder))

    def outcome(self, result, folder):
        """For each transform, its distinct rows, and a last line that counts and sums them all."""
        assert result.wait_until_finish() == "DONE"
        totals = collections.Counter()
        for name in ("rows", "digest"):
            for each in metric(result, "counters", name):
                totals[each.key.metric.namespace, name] += each.committed
        found = []
        for number in map(str, range(len(self.names))):
            file = folder / f"{number}.rows"
            rows = set(file.read_text().splitlines()) if file.exists() else set()
            found.append(
                [*rows, f"{totals[number, 'rows']} rows, {totals[number, 'digest']} in all"]
            )
        return found


@pytest.fixture(scope="module")
def job():
    return Job("stream", queries=22)


@pytest.fixture(scope="module")
def expected(job, shared_service, tmp_path_factory):
    folder = tmp_path_factory.mktemp("batch")
    (folder / "origin").write_text("0")
    pipeline = shared_service.pipeline()
    timed = beam.Map(
        lambda n: window.TimestampedValue(n, Timestamp(micros=n * 1000 // RATE * 1000))
    )
    job.build(pipeline | beam.Create(range(COUNT)) | timed, folder)
    found = job.outcome(pipeline.run(), folder)
    assert all(len(lines) > 1 for lines in found[-len(operators()) :])
    return found


def stream(job, pipeline, folder, condition=None):
    """Returns its source, which keeps the last row until it is released."""
    source = Burst(folder, COUNT, RATE, held=True)
    job.build(pipeline | source.read(), folder, condition)
    return source


def reach(run, second):
    """Waits for a checkpoint with results in it, and until the source has got so far."""
    checkpoint(run, "rows", 1)
    wait_for(lambda: time.time() >= second, "the source")


def test_through_kills_and_other_numbers_of_slots(job, expected, tmp_path):
    with DurableService(tmp_path / "data") as service:
        pipeline = service.pipeline("--streaming")
        source, run = stream(job, pipeline, tmp_path), service.run(pipeline)
        checkpoint(run)
        origin = source.begin()
        for second, slots in [(4, 2), (12, 1)]:
            reach(run, origin + second)
            service.restart(slots=slots)
        source.release()
        assert_same(job.names, job.outcome(run.result, tmp_path), expected)


def test_as_workers_join_leave_and_die(job, expected, tmp_path):
    with Cluster(tmp_path / "data") as cluster:
        pipeline = cluster.pipeline("--streaming")
        source, run = stream(job, pipeline, tmp_path), cluster.run(pipeline)
        checkpoint(run)
        origin = source.begin()
        reach(run, origin + 3)
        leaving, dying = cluster.add(), cluster.add()
        wait_for(lambda: gauge(run, "workers") == 2, "the workers")
        checkpoint(run, "worker_steps", 20)
        cluster.remove(leaving, signal.SIGTERM)
        reach(run, origin + 12)
        cluster.remove(dying, signal.SIGKILL)
        source.release()
        assert_same(job.names, job.outcome(run.result, tmp_path), expected)


def test_with_offload(job, expected, cloud, tmp_path):
    pipeline = cloud.pipeline()
    source, run = stream(job, pipeline, tmp_path, HEAVY), cloud.run(pipeline)
    source.begin()
    source.release()
    assert_same(job.names, job.outcome(run.result, tmp_path), expected)
    assert run.said("The first offloaded bundle has committed.")
