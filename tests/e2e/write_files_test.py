"""WriteFiles has each row once: after a rerun, a failure, a recovery and a savepoint."""

import json
import os
import subprocess
import time

import apache_beam as beam
import pytest
from apache_beam.testing import test_stream
from apache_beam.transforms import trigger, window

from beam_sponge import transforms as native
from kit.file_sinks import as_rows, batch
from kit.jobs import checkpoint, has_contact
from kit.rows import expect
from kit.services import DurableService
from kit.sources import Burst, endless
from kit.stateful import RATE
from kit.waiting import wait_for

STRANGERS = [
    "out-2-00000-of-00001.jsonl",
    "out-run2-00000-of-00001.jsonl",
    "outer-00000-of-00001.jsonl",
    "out-00000-of-00001.jsonl.bak",
    "out-00000-of-00001.csv",
    "out-notes.jsonl",
]


def numbers_in(folder, pattern="*.jsonl"):
    lines = [line for file in folder.glob(pattern) for line in file.read_text().splitlines()]
    return sorted(json.loads(line)["n"] for line in lines)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_a_rerun_replaces_its_output_and_nothing_else(sponge, tmp_path):
    for name in STRANGERS:
        (tmp_path / name).touch()
    (tmp_path / "out-pane3-00000-of-00001-run2.jsonl").write_text('{"n": -1}\n')
    (tmp_path / ".out-00000-of-00001.jsonl.ab.cd.draft").touch()
    for count, shards, seconds in [(4, 4, None), (1, 4, None), (3, 1, 2), (2, 1, None), (0, 4, 1)]:
        batch(sponge, tmp_path / "out", count, shards, seconds)
        assert numbers_in(tmp_path) == list(range(count))
    assert sorted(contents(tmp_path)) == sorted(STRANGERS)


def test_a_batch_commits_after_all_its_other_work(sponge, tmp_path):
    def late_branch(p, action):
        return p | beam.Impulse() | beam.Map(lambda _: time.sleep(0.5) or action())

    def add_ten(p):
        rows = p | native.ReadJson(tmp_path / "out*", "n BIGINT") | native.Functor("n + 10 AS n")
        return rows | native.WriteFiles(tmp_path / "out", "json")

    batch(sponge, tmp_path / "out", 4)
    before = contents(tmp_path)
    with pytest.raises(Exception, match="ZeroDivision"), sponge.pipeline("--bundle_retries=0") as p:
        add_ten(p)
        late_branch(p, lambda: 1 / 0)
    assert contents(tmp_path) == before

    with sponge.pipeline() as p:
        written = add_ten(p) | beam.Map(lambda file: (os.path.exists(file.path), file.rows))
        expect(written, [(True, 4)], "Written")
        expect(late_branch(p, lambda: numbers_in(tmp_path)), [(0, 1, 2, 3)], "Earlier")
    assert numbers_in(tmp_path) == [10, 11, 12, 13] and len(contents(tmp_path)) == 1


def test_a_drain_does_not_cut_the_input_of_a_batch_short(sponge, tmp_path):
    for n in range(40):
        (tmp_path / f"out-{n:05}-of-00040.jsonl").write_text(f'{{"n": {n}}}')
    p = sponge.pipeline("--streaming", "--max_bundle_size=1")
    p | endless()
    rows = p | native.ReadJson(tmp_path / "out*", "n BIGINT")
    rows |= native.Functor(filter="array_length(array_distinct(range(n, n + 100000))) > 0")
    rows | native.WriteFiles(tmp_path / "out", "json")
    result = p.run()
    result.drain()
    assert result.wait_until_finish() == "DRAINED"
    assert numbers_in(tmp_path) == list(range(40)) and len(contents(tmp_path)) == 1


def test_two_sinks_of_a_batch_cannot_share_their_names(sponge, tmp_path):
    for other in [
        native.WriteFiles(f"{tmp_path}/./sub/..//out", "json"),
        beam.io.WriteToText(f"{tmp_path}/out", file_name_suffix=".jsonl"),
    ]:
        with pytest.raises(Exception, match="both write to"), sponge.pipeline() as p:
            rows = as_rows(p | beam.Create([1]))
            rows | "A" >> native.WriteFiles(tmp_path / "out", "json")
            rows | "B" >> other


@pytest.mark.skipif(not os.environ.get("SPONGE_OFFLINE"), reason="mounts need ci/offline")
def test_a_full_disk_leaves_the_earlier_answer_and_no_draft(sponge, tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "none", tmp_path], check=True)
    try:
        batch(sponge, tmp_path / "out", 4)
        before = contents(tmp_path)
        p = sponge.pipeline("--max_bundle_size=1", "--bundle_retries=1")
        rows = as_rows(p | beam.Create(range(8))) | native.Functor("repeat('x', 60000) AS x")
        rows | native.WriteFiles(tmp_path / "out", "json", shards=8)
        with pytest.raises(Exception, match=r"cannot write .*out.*No space left"):
            p.run().wait_until_finish()
        assert contents(tmp_path) == before
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_new_stream_leaves_the_files_of_others(sponge, tmp_path):
    def start(journal):
        pipeline = sponge.pipeline("--streaming")
        numbers = pipeline | endless() | beam.Filter(lambda n: n < 3)
        numbers | "Note" >> beam.Map(lambda n: (journal / str(n)).touch())
        rows = as_rows(numbers) | beam.WindowInto(window.FixedWindows(10**6))
        rows | native.WriteFiles(tmp_path / "files" / "out", "json")
        journal.mkdir()
        result = pipeline.run()
        wait_for((journal / "2").exists, "the rows")
        return result

    # Two at once, and then a third. All have the same rows in the same window.
    for names in ("ab", "c"):
        for result in [start(tmp_path / name) for name in names]:
            result.drain()
            assert result.wait_until_finish() == "DRAINED"
    name = "out-19700101T000000.000-19700112T134640.000-00000-of-00001{}.jsonl"
    rows = b'{"n":0}\n{"n":1}\n{"n":2}\n'
    assert contents(tmp_path / "files") == {name.format(it): rows for it in ("", "-run2", "-run3")}


def test_a_stream_keeps_its_run_when_its_files_are_taken_away(sponge, tmp_path):
    def start():
        pipeline = sponge.pipeline("--streaming")
        rows = as_rows(pipeline | endless()) | beam.WindowInto(window.FixedWindows(100))
        rows | native.WriteFiles(tmp_path / "out", "json")
        return pipeline.run()

    first = start()
    for file in wait_for(lambda: list(tmp_path.glob("out*")), "a file"):
        file.unlink()
    second = start()
    wait_for(lambda: list(tmp_path.glob("out*-run2.jsonl")), "a file of the second run")
    first.cancel()
    second.drain()
    second.wait_until_finish()
    assert not list(tmp_path.glob(".*"))


class CustomSessions(window.Sessions):
    """The SDK merges these."""

    def to_runner_api_parameter(self, context):
        return window.WindowFn.to_runner_api_parameter(self, context)


def test_late_panes_large_files_and_streams_with_no_rows(sponge, tmp_path):
    at = window.TimestampedValue
    events = test_stream.TestStream().add_elements([at(0, 0), at(1, 4)]).advance_watermark_to(20)
    events = events.add_elements([at(2, 2)]).advance_watermark_to_infinity()
    late = {
        "trigger": trigger.AfterWatermark(late=trigger.AfterCount(1)),
        "accumulation_mode": trigger.AccumulationMode.DISCARDING,
        "allowed_lateness": 100,
    }
    with sponge.pipeline("--streaming") as p:
        rows = as_rows(p | events)
        sessions = rows | "Sessions" >> beam.WindowInto(CustomSessions(5), **late)
        sessions | "Merged" >> native.WriteFiles(tmp_path / "merged" / "out", "json")
        rows |= beam.WindowInto(window.FixedWindows(10), **late)
        none = rows | "None" >> native.Functor(filter="n < 0")
        none | "Empty" >> native.WriteFiles(tmp_path / "empty" / "out", "json")
        large = rows | native.Functor(["n", "repeat('x', 5000000) AS padding"])
        (
            large
            | "Large" >> native.WriteFiles(tmp_path / "large" / "out", "json")
            | beam.Map(
                lambda file, within=beam.DoFn.WindowParam, pane=beam.DoFn.PaneInfoParam: (
                    tmp_path / f"{file.rows} rows, pane {pane.index} of {int(within.end)}"
                ).touch()
            )
        )
    assert numbers_in(tmp_path / "merged") == numbers_in(tmp_path / "large") == [0, 1, 2]
    assert len(list(tmp_path.glob("merged/*-pane1-*"))) == 1
    assert contents(tmp_path / "empty") == {}
    reports = sorted(file.name for file in tmp_path.glob("* rows*"))
    assert reports == ["1 rows, pane 1 of 10", "2 rows, pane 0 of 10"]


EARLY = {
    "trigger": trigger.AfterWatermark(early=trigger.AfterCount(1)),
    "accumulation_mode": trigger.AccumulationMode.DISCARDING,
}
WINDOWINGS = {
    "fixed": lambda: beam.WindowInto(window.FixedWindows(1)),
    "panes": lambda: beam.WindowInto(window.FixedWindows(2), **EARLY),
    "global": lambda: beam.WindowInto(window.GlobalWindows(), **EARLY),
    "sessions": lambda: beam.WindowInto(window.Sessions(0.02)),
    "early-sessions": lambda: beam.WindowInto(window.Sessions(1), **EARLY),
    "table": lambda: (
        beam.WindowInto(window.FixedWindows(2), **EARLY) | native.Functor(["n", "n % 2 AS odd"])
    ),
}
SETTINGS = {"table": {"partition_by": "odd", "target_file_bytes": 100}}


def stream(service, source, folder, kinds, *flags):
    pipeline = service.pipeline("--streaming", *flags)
    rows = as_rows(pipeline | "Read" >> source.read())
    for kind in kinds:
        sink = native.WriteFiles(folder / kind / "out", "json", shards=3, **SETTINGS.get(kind, {}))
        rows | f"Window {kind}" >> WINDOWINGS[kind]() | kind >> sink
    return service.run(pipeline)


def check(folder, kinds, count):
    for kind in kinds:
        assert numbers_in(folder / kind, "**/*.jsonl") == list(range(count)), kind
        names = [file.name for file in (folder / kind).rglob("*")]
        assert not [name for name in names if name[0] == "." or "run" in name]


def test_each_row_is_written_once_through_a_crash(tmp_path):
    count = 4 * RATE
    source = Burst(tmp_path, count, RATE, held=True)
    with DurableService(tmp_path / "data") as service:
        run = stream(service, source, tmp_path, WINDOWINGS, "--checkpoint_interval=1000")
        source.begin()
        wait_for(lambda: list(tmp_path.glob("fixed/out*")), "a file")
        service.restart(slots=2)
        wait_for(lambda: has_contact(run), "the service")
        source.release()
        assert run.result.wait_until_finish() == "DONE"
    check(tmp_path, WINDOWINGS, count)


@pytest.mark.conformance
def test_a_return_to_a_savepoint_removes_the_files_that_a_window_no_longer_fills(tmp_path):
    def start(target, *flags):
        pipeline = service.pipeline("--streaming", *flags)
        rows = as_rows(pipeline | "Read" >> source.read())
        rows |= beam.WindowInto(window.FixedWindows(10**9))
        rows | native.WriteFiles(tmp_path / "files" / "out", "json", target_file_bytes=target)
        return service.run(pipeline)

    source = Burst(tmp_path, RATE, RATE, held=True)
    with DurableService(tmp_path / "data") as service:
        first = start(100)
        source.begin()
        checkpoint(first, "read_home", 1)
        path = service.savepoint(first.result.job_id).stdout.strip()
        source.release()
        assert first.result.wait_until_finish() == "DONE"
        assert len(contents(tmp_path / "files")) > 2
        assert start(10**6, f"--savepoint_path={path}").result.wait_until_finish() == "DONE"
    check(tmp_path, ["files"], RATE)


@pytest.mark.parametrize(
    ("kinds", "flags"),
    [
        (["fixed", "panes", "global", "sessions", "table"], []),
        pytest.param(["fixed"], ["--deterministic"], marks=pytest.mark.conformance),
    ],
    ids=["usual", "deterministic"],
)
def test_a_return_to_a_savepoint_replaces_what_came_after_it(tmp_path, kinds, flags):
    def inodes():
        return {file: file.stat().st_ino for file in tmp_path.glob("fixed/*")}

    count = 3 * RATE
    source = Burst(tmp_path, count, RATE, held=True)
    with DurableService(tmp_path / "data") as service:
        first = stream(service, source, tmp_path, kinds, *flags)
        source.begin()
        checkpoint(first, "read_home", 1)
        path = service.savepoint(first.result.job_id).stdout.strip()
        source.release()
        assert first.result.wait_until_finish() == "DONE"
        before = inodes()
        second = stream(service, source, tmp_path, kinds, f"--savepoint_path={path}", *flags)
        assert second.result.wait_until_finish() == "DONE"
        assert second.count("read_home") > 0
    check(tmp_path, kinds, count)
    assert not flags or inodes() == before
