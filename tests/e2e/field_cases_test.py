"""Small pipelines for faults that users have met on open-source Beam runners.

They run on Sponge unless BEAM_TEST_FLAGS names a runner, for example "--runner=FnApiRunner".
SDK workers must see the same file system as pytest (tests use tmp_path).
Everything a worker runs is defined inside a function, so it is pickled by
value and workers never import this module.
"""

import hashlib
import os
import random
import shlex
import time

import apache_beam as beam
import pytest
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
from apache_beam.testing import test_stream
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms import userstate, window
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.timestamp import Duration, Timestamp

pytestmark = pytest.mark.usefixtures("beam_test_flags")

# Seconds an open source waits for downstream output before it gives up, so
# that a stalled runner fails the test instead of hanging it.
PATIENCE = 15


def options(streaming=False):
    """Pipeline options taken from BEAM_TEST_FLAGS."""
    flags = shlex.split(os.environ.get("BEAM_TEST_FLAGS", ""))
    if not flags:
        raise RuntimeError("BEAM_TEST_FLAGS is unset or empty; set it to e.g. --runner=FnApiRunner")
    result = PipelineOptions(flags + (["--streaming"] if streaming else []))
    if not result.view_as(StandardOptions).runner:
        raise RuntimeError(
            "BEAM_TEST_FLAGS must name a --runner; the default one downloads a binary"
        )
    return result


def expect(pcoll, expected, tmp_path):
    """assert_that, leaving a mark so that a matcher that never ran is noticed."""
    mark, matches = str(tmp_path / "matched"), equal_to(expected)

    def matcher(actual):
        matches(actual)
        open(mark, "w").close()

    assert_that(pcoll, matcher)


def assert_matched(tmp_path):
    assert (tmp_path / "matched").exists(), "the job ended without running its assertion"


def timed(pairs):
    """A bounded input made of (event time, value) pairs."""
    return beam.Create(pairs) | beam.MapTuple(lambda t, value: TimestampedValue(value, t))


def describe_groups():
    """Turns each group into (key, window start, window end, sorted values)."""

    def describe(group, w=beam.DoFn.WindowParam):
        return group[0], int(w.start), int(w.end), sorted(group[1])

    return beam.Map(describe)


def offsets(stop, bounded):
    """Offsets [0, stop), read in order like a log partition: checkpoints are the only splits."""

    class Tracker(OffsetRestrictionTracker):
        def try_split(self, fraction_of_remainder):
            return super().try_split(0) if fraction_of_remainder == 0 else None

        def is_bounded(self):
            return bounded

    class Provider(beam.RestrictionProvider):
        def initial_restriction(self, element):
            return OffsetRange(0, stop)

        def create_tracker(self, restriction):
            return Tracker(restriction)

        def restriction_size(self, element, restriction):
            return restriction.size()

    return Provider()


def open_source(tmp_path, poll, self_checkpoint):
    """An unbounded source that stays open until acknowledge() has seen output.

    poll(n) returns the (event time, value) pairs and the watermark (or None)
    of the nth poll.
    """
    began, acked, gave_up = (str(tmp_path / name) for name in ("began", "acked", "gave_up"))
    patience, stop = PATIENCE, 10**9

    class Poll(beam.DoFn):
        @beam.DoFn.unbounded_per_element()
        def process(
            self,
            element,
            tracker=beam.DoFn.RestrictionParam(offsets(stop, bounded=False)),
            estimator=beam.DoFn.WatermarkEstimatorParam(
                ManualWatermarkEstimator.default_provider()
            ),
        ):
            if not os.path.exists(began):
                open(began, "w").close()
            n = tracker.current_restriction().start
            while not os.path.exists(acked):
                if time.time() - os.path.getmtime(began) > patience:
                    open(gave_up, "w").close()
                    break
                if not tracker.try_claim(n):
                    return
                records, watermark = poll(n)
                for t, value in records:
                    yield TimestampedValue(value, t)
                if watermark is not None:
                    estimator.set_watermark(Timestamp(watermark))
                if self_checkpoint:
                    tracker.defer_remainder(Duration(0.05))
                    return
                time.sleep(0.05)
                n += 1
            tracker.try_claim(stop)  # A claim past the end closes the source.

    return "OpenSource" >> (beam.Create([0]) | beam.ParDo(Poll()))


def acknowledge(tmp_path):
    """Passes elements on and tells open_source() that output has arrived."""
    acked = str(tmp_path / "acked")

    def mark(element):
        open(acked, "w").close()
        return element

    return beam.Map(mark)


def assert_no_stall(tmp_path):
    assert not (tmp_path / "gave_up").exists(), "no output arrived while the source was open"


# Sources and watermarks


def test_runner_checkpoints_busy_source(tmp_path):
    """A window fires while an unbounded reader that never checkpoints itself keeps reading."""
    with beam.Pipeline(options=options(streaming=True)) as p:
        first_window = (
            p
            | open_source(tmp_path, lambda n: ([(n, ("log", n))], n), self_checkpoint=False)
            | beam.WindowInto(window.FixedWindows(4))
            | beam.GroupByKey()
            | describe_groups()
            | beam.Filter(lambda row: row[1] == 0)
            | acknowledge(tmp_path)
        )
        expect(first_window, [("log", 0, 4, [0, 1, 2, 3])], tmp_path)
    assert_matched(tmp_path)
    assert_no_stall(tmp_path)


def test_late_starting_source_reaches_state(tmp_path):
    """After empty polls, a record reaches a stateful DoFn although the watermark never moves."""

    class Total(beam.DoFn):
        SEEN = userstate.BagStateSpec("seen", beam.coders.VarIntCoder())

        def process(self, element, seen=beam.DoFn.StateParam(SEEN)):
            seen.add(element[1])
            yield element[0], sum(seen.read())

    def poll(n):
        return [(100, ("till", 42))] if n == 3 else [], None

    with beam.Pipeline(options=options(streaming=True)) as p:
        totals = (
            p
            | open_source(tmp_path, poll, self_checkpoint=True)
            | "AsPair" >> beam.Map(lambda kv: kv).with_output_types(tuple[str, int])
            | beam.ParDo(Total())
            | acknowledge(tmp_path)
        )
        expect(totals, [("till", 42)], tmp_path)
    assert_matched(tmp_path)
    assert_no_stall(tmp_path)


def test_batch_residuals_resume_once(tmp_path):
    """A bounded reader that keeps deferring its remainder emits every offset exactly once."""

    class ReadPages(beam.DoFn):
        def process(self, book, tracker=beam.DoFn.RestrictionParam(offsets(23, bounded=True))):
            page = tracker.current_restriction().start
            while tracker.try_claim(page):
                yield book, page
                page += 1
                if page % 5 == 0:
                    tracker.defer_remainder()
                    return

    with beam.Pipeline(options=options()) as p:
        pages = p | beam.Create(["red", "blue"]) | beam.ParDo(ReadPages())
        expect(pages, [(book, n) for book in ("red", "blue") for n in range(23)], tmp_path)
    assert_matched(tmp_path)


# Timers and state


def test_partial_batches_are_flushed(tmp_path):
    """GroupIntoBatches emits every value in its own window, including the last short batch."""

    def unpack(batch, w=beam.DoFn.WindowParam):
        values = list(batch[1])
        return [(int(w.start), value, len(values) <= 4) for value in values]

    with beam.Pipeline(options=options()) as p:
        values = (
            p
            | timed([(t, ("crate", t)) for t in range(13)]).with_output_types(tuple[str, int])
            | beam.WindowInto(window.FixedWindows(10))
            | beam.GroupIntoBatches(4)
            | beam.FlatMap(unpack)
        )
        expect(values, [(t // 10 * 10, t, True) for t in range(13)], tmp_path)
    assert_matched(tmp_path)


# Windows and triggers


def test_sessions_merge_per_key(tmp_path):
    """One event can bridge two sessions of its own key, never those of another key."""
    clicks = [(0, "a"), (16, "a"), (8, "a"), (40, "a"), (0, "b"), (16, "b"), (33, "b")]
    with beam.Pipeline(options=options()) as p:
        sessions = (
            p
            | timed([(t, (key, t)) for t, key in clicks])
            | beam.WindowInto(window.Sessions(10))
            | beam.GroupByKey()
            | describe_groups()
        )
        expected = [
            ("a", 0, 26, [0, 8, 16]),
            ("a", 40, 50, [40]),
            ("b", 0, 10, [0]),
            ("b", 16, 26, [16]),
            ("b", 33, 43, [33]),
        ]
        expect(sessions, expected, tmp_path)
    assert_matched(tmp_path)


def test_sliding_windows_fire_complete(tmp_path):
    """Each overlapping window fires once, complete, as the watermark creeps forward."""
    times = [100, 104, 108, 112, 116, 121]
    stream = test_stream.TestStream()
    for t in times:
        stream = stream.advance_watermark_to(t).add_elements([TimestampedValue(t, t)])
    with beam.Pipeline(options=options(streaming=True)) as p:
        groups = (
            p
            | stream.advance_watermark_to_infinity()
            | beam.Map(lambda t: ("gauge", t))
            | beam.WindowInto(window.SlidingWindows(size=15, period=5))
            | beam.GroupByKey()
            | describe_groups()
        )
        expected = [
            ("gauge", start, start + 15, [t for t in times if start <= t < start + 15])
            for start in range(90, 125, 5)
        ]
        expect(groups, expected, tmp_path)
    assert_matched(tmp_path)


def test_expired_window_drops_data(tmp_path):
    """With no allowed lateness, data for a closed window is dropped; for an open one it is kept."""
    stream = (
        test_stream.TestStream()
        .add_elements([TimestampedValue("punctual", 5)])
        .advance_watermark_to(90)
        .add_elements([TimestampedValue("expired", 6), TimestampedValue("behind", 70)])
        .advance_watermark_to_infinity()
    )
    with beam.Pipeline(options=options(streaming=True)) as p:
        groups = (
            p
            | stream
            | beam.Map(lambda word: ("post", word))
            | beam.WindowInto(window.FixedWindows(60))
            | beam.GroupByKey()
            | describe_groups()
        )
        expect(groups, [("post", 0, 60, ["punctual"]), ("post", 60, 120, ["behind"])], tmp_path)
    assert_matched(tmp_path)


# Side inputs and graph shapes


def test_main_input_waits_for_side_window(tmp_path):
    """Main elements wait for their side-input window, and get the default if it closes empty."""
    stream = (
        test_stream.TestStream()
        .add_elements([TimestampedValue("order:tea", 1), TimestampedValue("order:jam", 11)])
        .advance_watermark_to(4)
        .add_elements([TimestampedValue("price:7", 5), TimestampedValue("order:bun", 6)])
        .advance_watermark_to(25)
        .advance_watermark_to_infinity()
    )
    with beam.Pipeline(options=options(streaming=True)) as p:
        events = (
            p | stream | beam.Map(lambda s: s.split(":")) | beam.WindowInto(window.FixedWindows(10))
        )
        orders = events | "Orders" >> beam.FlatMap(lambda e: [e[1]] if e[0] == "order" else [])
        price = (
            events
            | "Prices" >> beam.FlatMap(lambda e: [int(e[1])] if e[0] == "price" else [])
            | beam.CombineGlobally(sum).without_defaults()
        )
        bills = orders | "Bill" >> beam.Map(
            lambda item, cost: (item, cost), beam.pvalue.AsSingleton(price, default_value=-1)
        )
        expect(bills, [("tea", 7), ("bun", 7), ("jam", -1)], tmp_path)
    assert_matched(tmp_path)


# Size


def test_large_group_iterates_twice(tmp_path):
    """A 30 MB group under one key gives the same values on a second pass."""
    rows = 30_000

    def two_passes(key, values):
        return key, [(sum(1 for _ in values), sum(int(v[:6]) for v in values)) for _ in range(2)]

    with beam.Pipeline(options=options()) as p:
        passes = (
            p
            | beam.Create(range(10))
            | beam.FlatMap(
                lambda s: (("hot", b"%06d" % n + bytes(994)) for n in range(s, rows, 10))
            )
            | beam.GroupByKey()
            | beam.MapTuple(two_passes)
        )
        expect(passes, [("hot", [(rows, rows * (rows - 1) // 2)] * 2)], tmp_path)
    assert_matched(tmp_path)


def test_pipeline_over_four_mib_runs(tmp_path):
    """A pipeline whose definition exceeds gRPC's default 4 MiB message limit still runs."""
    table = random.Random(1).randbytes(5 << 20)  # Incompressible, and captured by the lambda.
    with beam.Pipeline(options=options()) as p:
        digest = p | beam.Create([0]) | beam.Map(lambda _: hashlib.sha256(table).hexdigest())
        expect(digest, [hashlib.sha256(table).hexdigest()], tmp_path)
    assert_matched(tmp_path)
