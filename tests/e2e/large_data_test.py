"""Keys, elements and groups far larger than a gRPC message or a bundle."""

import zlib

import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms import userstate

pytestmark = [pytest.mark.conformance, pytest.mark.timeout(300)]

SIZE = 100 << 20


def large(seed):
    return (bytes(range(seed, 251)) * (SIZE // (251 - seed) + 1))[:SIZE]


def digest(data):
    return len(data), zlib.crc32(data)


def test_keys_of_100_mb(sponge):
    with sponge.pipeline() as p:
        groups = (
            p
            | beam.Create(range(4))
            | beam.Map(lambda n: (large(n % 2), n)).with_output_types(tuple[bytes, int])
            | beam.GroupByKey()
            | beam.MapTuple(lambda key, values: (digest(key), sorted(values)))
        )
        assert_that(groups, equal_to([(digest(large(n)), [n, n + 2]) for n in range(2)]))


def test_elements_of_100_mb_in_groups_state_and_side_inputs(sponge):
    class Keep(beam.DoFn):
        KEPT = userstate.BagStateSpec("kept", beam.coders.BytesCoder())

        def process(self, element, kept=beam.DoFn.StateParam(KEPT)):
            kept.add(element[1])
            if len(digests := sorted(map(digest, kept.read()))) == 2:
                yield digests

    expected = equal_to([sorted(digest(large(n)) for n in range(2))])
    with sponge.pipeline("--max_bundle_size=1") as p:
        values = p | beam.Create(range(2)) | beam.Map(large).with_output_types(bytes)
        keyed = values | beam.Map(lambda data: ("key", data)).with_output_types(tuple[str, bytes])
        grouped = keyed | beam.GroupByKey() | beam.Map(lambda kv: sorted(map(digest, kv[1])))
        viewed = (
            p
            | beam.Impulse()
            | beam.Map(lambda _, side: sorted(map(digest, side)), beam.pvalue.AsIter(values))
        )
        assert_that(grouped, expected, label="Group")
        assert_that(keyed | beam.ParDo(Keep()), expected, label="State")
        assert_that(viewed, expected, label="SideInput")


def test_a_large_group_is_paged_and_can_be_read_twice(sponge):
    rows = 300_000

    def two_passes(_, values):
        passes = [sum(int(value[:6]) for value in values) for _ in range(2)]
        return isinstance(values, list), passes

    with sponge.pipeline() as p:
        passes = (
            p
            | beam.Create(range(10))
            | beam.FlatMap(
                lambda start: (("hot", b"%06d" % n + bytes(994)) for n in range(start, rows, 10))
            ).with_output_types(tuple[str, bytes])
            | beam.GroupByKey()
            | beam.MapTuple(two_passes)
        )
        assert_that(passes, equal_to([(False, [sum(range(rows))] * 2)]))
