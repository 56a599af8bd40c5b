"""Side inputs that change while a stream runs, and elements that come late to them."""

import os
import tempfile
import time

import apache_beam as beam
import pytest
from apache_beam.testing import test_stream
from apache_beam.transforms import trigger, window
from apache_beam.transforms.periodicsequence import PeriodicImpulse
from apache_beam.transforms.window import TimestampedValue

from kit.journal import Journal


def each_element(mode=trigger.AccumulationMode.ACCUMULATING):
    often = trigger.Repeatedly(trigger.AfterCount(1))
    return beam.WindowInto(window.GlobalWindows(), trigger=often, accumulation_mode=mode)


class Setting:
    """A file that a stream reads five times a second."""

    def __init__(self, folder):
        self._file = folder / "setting"
        self.publish("v0")

    def publish(self, value):
        self._file.with_suffix(".draft").write_text(value)
        self._file.with_suffix(".draft").replace(self._file)

    def latest(self, pipeline):
        return beam.pvalue.AsSingleton(
            pipeline
            | "Refresh" >> PeriodicImpulse(time.time() - 2, fire_interval=0.2)
            | beam.Map(lambda _: self._file.read_text())
            | each_element(trigger.AccumulationMode.DISCARDING)
            | beam.combiners.Latest.Globally().without_defaults()
        )

    def expect_changes(self, journal):
        for value in ("v0", "v1", "v2"):
            self.publish(value)
            journal.wait_for(value)
        assert set(journal.read()) == {"v0", "v1", "v2"}


def ticks():
    return "Main" >> PeriodicImpulse(time.time(), fire_interval=0.1, apply_windowing=True)


def large_table(pipeline, decoded):
    """A dict of 130 MB, more than the cache, which leaves a folder whenever it is decoded."""
    decoded.mkdir()

    class Witness:
        def __reduce__(self):
            return tempfile.mkdtemp, (None, None, str(decoded))

    def table(_):
        yield from ((n, bytes([n % 251]) * 100_000) for n in range(1300))
        yield -1, Witness()

    return beam.pvalue.AsDict(pipeline | "Seed" >> beam.Create([0]) | beam.FlatMap(table))


def test_a_singleton_follows_its_file_with_beams_own_client_and_harness(sponge, journal, tmp_path):
    setting = Setting(tmp_path)
    pipeline = sponge.stock_pipeline("--streaming", "--environment_type=LOOPBACK")
    pipeline | ticks() | beam.Map(lambda _, value: journal.write(value), setting.latest(pipeline))
    result = pipeline.run()
    setting.expect_changes(journal)
    result.cancel()


def test_a_large_table_is_decoded_once_beside_a_singleton_that_changes(sponge, journal, tmp_path):
    setting, workers = Setting(tmp_path), Journal(tmp_path / "workers")

    def look_up(_, value, table):
        assert table[7][0] == 7
        workers.write(os.getpid())
        journal.write(value)

    pipeline = sponge.pipeline("--streaming", processes=True)
    sides = setting.latest(pipeline), large_table(pipeline, tmp_path / "decoded")
    pipeline | ticks() | beam.Map(look_up, *sides)
    pipeline.run()
    setting.expect_changes(journal)
    assert 0 < len(os.listdir(tmp_path / "decoded")) <= 2 * len(set(workers.read()))


@pytest.mark.conformance
def test_a_large_table_is_decoded_once_for_each_worker_of_a_batch(sponge, journal, tmp_path):
    with sponge.pipeline("--max_bundle_size=1", processes=True) as p:
        table = large_table(p, tmp_path / "decoded")
        found = p | beam.Create(range(40)) | beam.Map(lambda n, by_id: by_id[n * 30][0], table)
        found | beam.Map(lambda value: journal.write([value, os.getpid()]))
    values, workers = zip(*journal.read(), strict=True)
    assert sorted(values) == sorted(n * 30 % 251 for n in range(40))
    assert 0 < len(os.listdir(tmp_path / "decoded")) <= 2 * len(set(workers))


def test_a_late_element_passes_a_pardo_and_still_has_its_side_input(sponge, journal):
    stream = (
        test_stream.TestStream()
        .add_elements([TimestampedValue(1, 5)])
        .advance_watermark_to(200)
        .add_elements([TimestampedValue(2, 6)])
        .advance_watermark_to(300)
        .advance_watermark_to_infinity()
    )
    with sponge.pipeline("--streaming") as p:
        rows = p | stream | beam.WindowInto(window.FixedWindows(10))
        side = beam.pvalue.AsList(rows | "Side" >> beam.Map(lambda n: n))
        rows | beam.Map(lambda n, side: journal.write([n, 1 in side]), side)
    assert journal.read() == [[1, True], [2, True]]


@pytest.mark.parametrize("order", ["aaab", "baaa"])
def test_a_triggered_view_has_the_latest_pane_of_every_key(sponge, journal, order):
    stream = test_stream.TestStream()
    for at, key in enumerate(order):
        stream.add_elements([TimestampedValue((key, 1 if key == "a" else 100), at)])
        stream.advance_watermark_to(at + 1)
    stream.add_elements([TimestampedValue(("main", 0), 9)]).advance_watermark_to(20)
    pair = tuple[str, int]
    with sponge.pipeline("--streaming") as p:
        rows = p | stream.advance_watermark_to_infinity()
        added = rows | beam.Filter(lambda kv: kv[0] != "main").with_output_types(pair)
        sums = added | each_element() | beam.CombinePerKey(sum).with_output_types(pair)
        views = {
            "pairs": sums,
            "doubled": sums | beam.MapTuple(lambda k, n: (k, 2 * n)).with_output_types(pair),
            "values": sums | beam.Values(),
            "records": sums | beam.MapTuple(lambda k, n: {"key": k, "sum": n}),
            "merged": sums | beam.MapTuple(lambda _, n: ("a", n)).with_output_types(pair),
            "rekeyed": sums | beam.MapTuple(lambda _, n: ("all", n)).with_output_types(pair),
        }
        sides = {name: beam.pvalue.AsList(view) for name, view in views.items()}
        main = rows | "Main" >> beam.Filter(lambda kv: kv[0] == "main")
        main | beam.Map(lambda _, **sides: journal.write(sides), **sides)
    (seen,) = journal.read()
    assert sorted(seen["pairs"]) == [["a", 3], ["b", 100]]
    assert sorted(seen["doubled"]) == [["a", 6], ["b", 200]]
    assert {3, 100} <= set(seen["values"])
    assert {3, 100} <= {n for _, n in seen["rekeyed"]}
    assert {3, 100} <= {n for _, n in seen["merged"]}
    assert {record["key"]: record["sum"] for record in seen["records"]} == {"a": 3, "b": 100}
