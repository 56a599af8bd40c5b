"""The native source and sink of Kinesis, against Kinesalite."""

import hashlib
import json
import time
import typing

import apache_beam as beam
import pytest
from apache_beam.coders import VarIntCoder
from apache_beam.transforms.userstate import ReadModifyWriteStateSpec

from beam_sponge import JobError
from beam_sponge.transforms import Aggregate, ReadKinesis, WriteKinesis
from kit.jobs import checkpoint
from kit.kinesis import KEYS, THROTTLED, Kinesis
from kit.services import DurableService
from kit.waiting import wait_for

pytestmark = [pytest.mark.conformance, pytest.mark.timeout(300)]

SCHEMA = "k BIGINT NOT NULL, n BIGINT NOT NULL"
KEY_COUNT = 20


@pytest.fixture
def kinesis():
    with Kinesis() as kinesis:
        yield kinesis


@pytest.fixture
def service(tmp_path):
    with DurableService(tmp_path / "data", env=KEYS) as service:
        yield service


class Counted(typing.NamedTuple):
    k: int
    n: int
    before: int


class Count(beam.DoFn):
    """Says of each record how many of its key came before it."""

    COUNT = ReadModifyWriteStateSpec("count", VarIntCoder())

    def process(self, pair, count=beam.DoFn.StateParam(COUNT)):
        before = count.read() or 0
        count.write(before + 1)
        yield Counted(*pair, before)


def numbered(serials):
    return [(k, {"k": k, "n": n}) for n in serials for k in range(KEY_COUNT)]


def copying(service, kinesis, source, **settings):
    """A running job that copies a stream, and what it has written so far."""
    sink, pipeline = kinesis.stream(), service.pipeline("--streaming")
    rows = pipeline | ReadKinesis(source, **kinesis.where, **settings)
    rows | WriteKinesis(sink, **kinesis.where)
    return service.run(pipeline), kinesis.follow(sink)


def test_each_record_counts_once_and_in_order_through_kills_reshards_and_faults(service, kinesis):
    source, sink = kinesis.stream(2), kinesis.stream(3)
    written, pipeline = kinesis.follow(sink), service.pipeline("--streaming")
    (
        pipeline
        | ReadKinesis(source, schema=SCHEMA, **kinesis.where)
        | beam.Map(lambda row: (row.k, row.n)).with_output_types(tuple[int, int])
        | beam.ParDo(Count()).with_output_types(Counted)
        | WriteKinesis(sink, key="k", **kinesis.where)
    )
    kinesis.fault_rate, batches = 0.25, (range(n, n + 50) for n in range(0, 1000, 50))

    def put():
        kinesis.put(source, numbered(batch := next(batches)))
        return batch.stop

    def wait_until_written(count):
        def has_all():
            return len({(row["k"], row["n"]) for _, row in written()}) == count * KEY_COUNT

        wait_for(has_all, f"{count} records of each key")

    put()
    kinesis.split(source, 0)
    count, run = put(), service.run(pipeline)
    wait_until_written(count)
    for reshard, index in [(kinesis.merge, 1), (kinesis.split, 1), (kinesis.merge, 0)]:
        checkpoint(run)
        put()
        reshard(source, index)
        put()
        # Mostly while it is at work, and once while it is down.
        before = len(written())
        wait_for(lambda before=before: len(written()) > before, "more output")
        service.stop(9)
        put()
        if index == 0:
            kinesis.split(source, 0)
            put()
            kinesis.merge(source, 1)
        service.start()
        wait_until_written(put())

    assert all(row["before"] == row["n"] and key == str(row["k"]) for key, row in written())
    met = {
        ("GetRecords", THROTTLED),
        ("GetRecords", "ExpiredIteratorException"),
        ("PutRecords", "partial"),
    }
    assert met <= kinesis.faults.keys()


COUNTER = """
    import json
    from beam_sponge.transforms import Aggregate, ReadKinesis, WriteKinesis
    from kit.jobs import count

    where, p = json.loads(os.environ["WHERE"]), beam.Pipeline(options=options)
    rows = p | ReadKinesis(os.environ["SOURCE"], schema="n INT", **where)
    rows | "Copy" >> WriteKinesis(os.environ["COPIES"], **where)
    totals = rows | beam.WindowInto(beam.window.FixedWindows(10**7)) | Aggregate(["count(*) AS n"])
    totals | WriteKinesis(os.environ["TOTALS"], **where)
    result = p.run()
    while not os.path.exists("drain"):
        open(f"checkpoint-{count(result, 'checkpoints')}", "w").close()
        result.wait_until_finish(50)
    result.drain()
    result.wait_until_finish()
"""


def test_a_command_that_is_killed_and_run_again_goes_on(script, kinesis, tmp_path):
    source, copies, totals = (kinesis.stream(1) for _ in range(3))
    script.env.update(KEYS, SOURCE=source, COPIES=copies, TOTALS=totals)
    script.env.update(WHERE=json.dumps(kinesis.where), XDG_STATE_HOME=str(tmp_path / "state"))
    copied = kinesis.follow(copies)
    kinesis.put(source, numbered(range(10)))
    script.start(COUNTER, "--streaming", "--checkpoint_interval=1")
    wait_for(lambda: len(copied()) == 10 * KEY_COUNT, "the first records")
    latest = max(int(path.name.split("-")[1]) for path in script.folder.glob("checkpoint-*"))
    wait_for((script.folder / f"checkpoint-{latest + 3}").exists, "checkpoints")
    script.kill_all()

    kinesis.split(source, 0)
    kinesis.put(source, numbered(range(10, 15)))
    again = script.start(COUNTER, "--streaming", "--checkpoint_interval=1")
    wait_for(lambda: len(copied()) >= 15 * KEY_COUNT, "the other records")
    (script.folder / "drain").touch()
    assert "Resuming from the checkpoint" in again.communicate()[1]
    assert len(copied()) == sum(row["n"] for _, row in kinesis.follow(totals)()) == 15 * KEY_COUNT


def test_windows_close_across_a_reshard_and_beside_an_empty_shard(service, kinesis):
    source, sink, pipeline = kinesis.stream(4), kinesis.stream(1), service.pipeline("--streaming")
    kinesis.put(source, [("one", {"k": 0, "n": n}) for n in range(100)])
    kinesis.merge(source, 0)
    kinesis.put(source, [("one", {"k": 0, "n": n}) for n in range(100, 200)])
    (
        pipeline
        | ReadKinesis(source, schema=SCHEMA, max_delay_seconds=1, **kinesis.where)
        | beam.WindowInto(beam.window.FixedWindows(1))
        | Aggregate(["count(*) AS records"])
        | WriteKinesis(sink, **kinesis.where)
    )
    service.run(pipeline)
    written = kinesis.follow(sink)
    wait_for(lambda: sum(row["records"] for _, row in written()) == 200, "all windows")


def test_an_aggregate_is_unpacked_and_a_bad_record_is_put_aside(service, kinesis):
    members = b"".join(b'\x1a\x11\x08\x00\x1a\x0d{"k":1,"n":%d}' % n for n in (1, 2))
    message = b"\x0a\x01a" + members
    source, good, bad = (kinesis.stream(1) for _ in range(3))
    aggregate = b"\xf3\x89\x9a\xc2" + message + hashlib.md5(message).digest()
    kinesis.put(source, [("a", aggregate), ("a", b"\xff{"), ("a", {"k": 1, "n": 3})])
    pipeline = service.pipeline("--streaming")
    read = pipeline | ReadKinesis(source, schema=SCHEMA, error_output="bad", **kinesis.where)
    read["output"] | "Good" >> WriteKinesis(good, **kinesis.where)
    read["bad"] | "Bad" >> WriteKinesis(bad, **kinesis.where)
    service.run(pipeline)
    rows, errors = kinesis.follow(good), kinesis.follow(bad)
    wait_for(lambda: sorted(row["n"] for _, row in rows()) == [1, 2, 3], "the good records")
    assert (
        "shardId-000000000000, sequence number" in wait_for(errors, "the bad one")[0][1]["origin"]
    )


def test_a_start_at_a_time_leaves_out_what_came_before(service, kinesis):
    source = kinesis.stream(1)
    kinesis.put(source, [("old", {})])
    time.sleep(2.1)
    start = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    kinesis.put(source, [("new", {})])
    _, written = copying(service, kinesis, source, start=start)
    assert [row["partition_key"] for _, row in wait_for(written, "a record")] == ["new"]


@pytest.mark.parametrize(("restarts", "skips"), [(False, False), (True, False), (True, True)])
def test_records_past_the_retention_are_not_lost_in_silence(service, kinesis, restarts, skips):
    dropped = set()

    def two_days_behind(page):
        kept = [record for record in page["Records"] if record["PartitionKey"] not in dropped]
        for record in kept:
            record["ApproximateArrivalTimestamp"] -= 2 * 86_400
        if not restarts and kept:
            dropped.update(["0", "1"])
        return {**page, "Records": kept, "MillisBehindLatest": 2 * 86_400_000}

    source = kinesis.stream(1)
    kinesis.rewrites["GetRecords"] = two_days_behind
    kinesis.put(source, [(0, {"k": 0, "n": 0})])
    run, written = copying(service, kinesis, source, schema=SCHEMA, skip_expired=skips)
    wait_for(written, "the first record")
    if restarts:
        checkpoint(run)
        service.stop(9)
        dropped.update(["0", "1"])
    kinesis.put(source, [(n, {"k": 0, "n": n}) for n in (1, 2)])
    if restarts:
        service.start()
    if skips:
        wait_for(lambda: [row["n"] for _, row in written()] == [0, 2], "the record that is left")
    else:
        with pytest.raises(JobError, match=r"longer than its retention.*skip_expired"):
            run.result.wait_until_finish()


def test_an_outage_or_a_lost_right_is_named_and_waited_out(service, kinesis):
    source = kinesis.stream(1)
    kinesis.put(source, numbered([0]))
    run, written = copying(service, kinesis, source, schema=SCHEMA)
    wait_for(lambda: len(written()) == KEY_COUNT, "the first records")
    kinesis.put(source, numbered([1]))
    kinesis.refusals["GetRecords"] = (400, "AccessDeniedException")
    run.wait_until_it_says("must allow kinesis:GetRecords")
    kinesis.refusals = {"PutRecords": (503, "ServiceUnavailable")}
    kinesis.put(source, numbered([2]))
    run.wait_until_it_says("refuses PutRecords (ServiceUnavailable)")
    kinesis.refusals = {}
    wait_for(lambda: len({(row["k"], row["n"]) for _, row in written()}) == 3 * KEY_COUNT, "all")


def test_what_cannot_work_is_refused_by_name(service, kinesis):
    def failure(transform, *rows):
        with pytest.raises(RuntimeError) as caught, service.pipeline() as pipeline:
            (pipeline | beam.Create(rows) if rows else pipeline) | transform
        return str(caught.value)

    there, row = kinesis.stream(1), beam.Row(text="")
    assert "ResourceNotFound" in failure(ReadKinesis("absent", **kinesis.where))
    assert "looked for in eu-west-1" in failure(WriteKinesis("absent", **kinesis.where), row)
    assert "neither the name" in failure(ReadKinesis("a b", **kinesis.where))
    assert "in the future" in failure(
        ReadKinesis(there, start="2999-01-01T00:00:00Z", **kinesis.where)
    )
    assert "has 0 characters" in failure(WriteKinesis(there, key="text", **kinesis.where), row)
    large = WriteKinesis(there, value="repeat('x', 2000000)", **kinesis.where)
    assert "ValidationException" in failure(large, row)
