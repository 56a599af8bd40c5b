"""Splittable DoFns and bundle finalization."""

import time

import apache_beam as beam
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms import window

from kit.sources import Offsets, endless
from kit.waiting import wait_for


def test_a_straggling_restriction_is_split_for_an_idle_slot(sponge, journal):
    # It refuses checkpoints, so only a dynamic split can give a second restriction.
    offsets = Offsets(3000, splits=lambda fraction: fraction > 0)

    class SlowUntilSplit(beam.DoFn):
        def process(self, _, tracker=beam.DoFn.RestrictionParam(offsets)):
            n = tracker.current_restriction().start
            journal.write(n)
            while tracker.try_claim(n):
                if len(journal.read()) == 1:
                    time.sleep(0.02)
                yield n
                n += 1

    with sponge.pipeline() as p:
        assert_that(p | beam.Impulse() | beam.ParDo(SlowUntilSplit()), equal_to(range(3000)))
    assert len(journal.read()) > 1


def test_an_endless_source_is_made_to_checkpoint_and_loses_nothing(sponge, journal):
    pipeline = sponge.pipeline("--streaming", "--latency_target=0.2")
    (
        pipeline
        | endless()
        | beam.WindowInto(window.FixedWindows(25))
        | beam.GroupBy(lambda _: "key")
        | beam.MapTuple(lambda _, values: journal.write(sorted(values)))
    )
    result = pipeline.run()
    wait_for(lambda: [n for n, *_ in journal.read() if n >= 150], "seven windows")
    assert result.cancel() == "CANCELLED"
    assert sorted(journal.read())[:4] == [list(range(n, n + 25)) for n in range(0, 100, 25)]


def test_only_bundles_that_commit_are_finalized(sponge, journal):
    class Acknowledge(beam.DoFn):
        def process(self, n, finalizer=beam.DoFn.BundleFinalizerParam):
            finalizer.register(lambda: journal.write(n))
            if n == 5 and journal.first_time("failure"):
                raise OSError("a passing fault")
            yield n

    with sponge.pipeline("--max_bundle_size=3") as p:
        assert_that(p | beam.Create(range(10)) | beam.ParDo(Acknowledge()), equal_to(range(10)))
    assert sorted(journal.read()) == list(range(10))


def test_bundles_are_finalized_while_a_stream_runs(sponge, journal):
    class Acknowledge(beam.DoFn):
        def process(self, n, finalizer=beam.DoFn.BundleFinalizerParam):
            finalizer.register(lambda: journal.write(n))

    pipeline = sponge.pipeline("--streaming")
    pipeline | endless() | beam.ParDo(Acknowledge())
    result = pipeline.run()
    journal.wait_for(0)
    assert result.cancel() == "CANCELLED"
