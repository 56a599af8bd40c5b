"""Combiners, late data and batching."""

import apache_beam as beam
import pytest
from apache_beam.testing import test_stream
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms import window
from apache_beam.transforms.window import TimestampedValue

from kit.jobs import metric

batch_and_streaming = pytest.mark.parametrize(
    "flags", [[], ["--streaming"]], ids=["batch", "streaming"]
)


class Reading:
    """A number that knows whether it has been through a coder."""

    def __init__(self, value, shuffled=False):
        self.value = value
        self.shuffled = shuffled

    def __reduce__(self):
        return Reading, (self.value, True)


class SumAndShuffled(beam.CombineFn):
    def create_accumulator(self):
        return 0, 0

    def add_input(self, accumulator, reading):
        return accumulator[0] + reading.value, accumulator[1] + reading.shuffled

    def merge_accumulators(self, accumulators):
        return tuple(map(sum, zip((0, 0), *accumulators, strict=True)))

    def extract_output(self, accumulator):
        return accumulator


@batch_and_streaming
def test_values_are_combined_before_the_shuffle(sponge, flags):
    with sponge.pipeline(*flags) as p:
        if flags:
            stream = test_stream.TestStream()
            for start in range(0, 20, 5):
                stream.advance_watermark_to(start)
                stream.add_elements([TimestampedValue(n, n) for n in range(start, start + 5)])
            numbers = p | stream.advance_watermark_to_infinity()
        else:
            numbers = p | beam.Create(range(20)) | beam.Map(lambda n: TimestampedValue(n, n))
        sums = (
            numbers
            | beam.WindowInto(window.FixedWindows(10))
            | beam.Map(lambda n: ("key", Reading(n)))
            | beam.CombinePerKey(SumAndShuffled())
        )
        assert_that(sums, equal_to([("key", (45, 0)), ("key", (145, 0))]))


def test_dropped_late_elements_are_counted(sponge):
    stream = (
        test_stream.TestStream()
        .add_elements([TimestampedValue("punctual", 1)])
        .advance_watermark_to(12)
        .add_elements([TimestampedValue("late", 2)])
        .advance_watermark_to(30)
        .add_elements([TimestampedValue("expired", 3), TimestampedValue("expired too", 14)])
        .advance_watermark_to_infinity()
    )
    with sponge.pipeline("--streaming") as p:
        words = (
            p
            | stream
            | beam.WindowInto(window.FixedWindows(10), allowed_lateness=5)
            | beam.GroupBy(lambda _: "key")
            | beam.FlatMapTuple(lambda _, words: words)
        )
        assert_that(words, equal_to(["punctual", "late"]))
    dropped = metric(p.result, "counters", "dropped_late_elements")
    assert {each.key.metric.namespace for each in dropped} == {"sponge"}
    assert sum(each.committed for each in dropped) == 2


@batch_and_streaming
def test_group_into_batches_with_sharded_keys(sponge, flags):
    def unpack(sharded_key, batch):
        batch = list(batch)
        return [(sharded_key.key, n, len(batch) <= 7) for n in batch]

    pairs = [(f"key{n % 3}", n) for n in range(200)]
    with sponge.pipeline(*flags) as p:
        values = (
            p
            | beam.Create(pairs)
            | beam.GroupIntoBatches.WithShardedKey(7)
            | beam.FlatMapTuple(unpack)
        )
        assert_that(values, equal_to([(key, n, True) for key, n in pairs]))
