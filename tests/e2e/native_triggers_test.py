"""Aggregates and joins under triggers and allowed lateness."""

import apache_beam as beam
import pytest
from apache_beam.testing import test_stream
from apache_beam.transforms import trigger, window
from apache_beam.utils.windowed_value import PaneInfoTiming

from beam_sponge import transforms as native
from kit.rows import expect, sales

ACCUMULATING = trigger.AccumulationMode.ACCUMULATING
DISCARDING = trigger.AccumulationMode.DISCARDING
EACH_ROW = trigger.AfterCount(1)
COUNTS = "SELECT k, count(*) AS n FROM PCOLLECTION GROUP BY k"
SELF_JOIN = "SELECT a.k FROM PCOLLECTION a JOIN PCOLLECTION b ON a.k = b.k + 1"


def windows(firing=None, mode=DISCARDING, lateness=100):
    return beam.WindowInto(
        window.FixedWindows(10), firing, accumulation_mode=mode, allowed_lateness=lateness
    )


def keys(pipeline, early=(), late=()):
    """Each list of keys arrives together, before or after the end of their window."""
    stream = test_stream.TestStream()
    for some in early:
        stream.add_elements(list(some), event_timestamp=1)
    stream.advance_watermark_to(20)
    for some in late:
        stream.add_elements(list(some), event_timestamp=2)
    stream.advance_watermark_to_infinity()
    return pipeline | stream | beam.Map(lambda k: beam.Row(k=int(k)))


def with_timing(row, pane=beam.DoFn.PaneInfoParam):
    return PaneInfoTiming.to_string(pane.timing), *row


@pytest.mark.parametrize("mode", [ACCUMULATING, DISCARDING])
def test_a_late_row_fires_only_its_key(sponge, mode):
    before = int(mode == ACCUMULATING)
    late = [(7, 1 + before), (7, 1 + 2 * before), (300, 1)]
    with sponge.pipeline("--streaming") as p:
        rows = keys(p, [range(300)], [[7], [7, 300]])
        rows |= windows(trigger.AfterWatermark(late=EACH_ROW), mode)
        expect(
            rows | native.Sql(COUNTS) | beam.Map(with_timing),
            [("ON_TIME", k, 1) for k in range(300)] + [("LATE", *row) for row in late],
        )


def test_panes_are_those_of_beams_own_combiner(sponge, journal):
    """A key fires even if its result stays the same. So many rows make the engine fold packs."""
    firing = trigger.AfterWatermark(early=EACH_ROW, late=EACH_ROW)
    with sponge.pipeline("--streaming") as p:
        rows = keys(p, [range(200), *([n % 2] for n in range(70))], [[5], [900]])
        rows |= windows(firing, ACCUMULATING)
        results = {
            "ours": rows | native.Aggregate("max(k) AS most", group_by="k"),
            "beams": rows | beam.Map(lambda row: (row.k, row.k)) | beam.CombinePerKey(max),
        }
        for name, panes in results.items():
            timed = panes | f"Time {name}" >> beam.Map(with_timing)
            timed | f"Note {name}" >> beam.Map(lambda row, name=name: journal.write([name, row]))
    ours, beams = (sorted(row for by, row in journal.read() if by == name) for name in results)
    assert ours == beams != []


def test_a_late_row_meets_the_rows_before_it(sponge):
    with sponge.pipeline("--streaming") as p:
        rows = keys(p, [[1, 5]], [[2]]) | windows(mode=ACCUMULATING)
        expect(rows | native.Sql(SELF_JOIN), [(2,)], "InWindows")
        sides = rows | native.Split({"left": "k = 1", "right": "k = 2"})
        recent = (sides["left"], sides["right"]) | native.Join(left_count=1)
        expect(recent, [(1, 2)], "Recent")


def test_sliding_windows_put_a_late_row_at_its_time(sponge):
    stream = test_stream.TestStream()
    for times, watermark in [([1, 3, 50], 51), ([2], 52), ([52], 99)]:
        stream.add_elements([window.TimestampedValue(at, at) for at in times])
        stream.advance_watermark_to(watermark)
    near = {"filter": "left.at < right.at", "select": ["left.at AS a", "right.at AS b"]}
    pairs = [(1, 3), (1, 2), (2, 3), (50, 52)]
    with sponge.pipeline("--streaming") as p:
        rows = (
            p | stream.advance_watermark_to_infinity() | beam.Map(lambda at: beam.Row(at=int(at)))
        )
        rows |= beam.WindowInto(window.FixedWindows(1000), allowed_lateness=100)
        sides = (rows, rows | native.Functor())
        expect(sides | native.Join(left_seconds=5, right_seconds=5, **near), pairs, "Joined")
        expect(sides | native.ScaleJoin(seconds=5, **near), pairs, "Scaled")
        sums = rows | native.Aggregate("sum(at) AS total", seconds=5)
        expect(sums, [(1,), (4,), (50,), (3,), (102,)], "Summed")


@pytest.mark.parametrize(
    ("windowing", "transform", "words"),
    [
        (windows(), native.Sql(SELF_JOIN), "would miss the rows of other panes"),
        (
            windows(trigger.Repeatedly(EACH_ROW), lateness=0),
            native.Sql("SELECT k FROM PCOLLECTION WHERE k = (SELECT max(k) FROM PCOLLECTION)"),
            "would miss the rows of other panes",
        ),
        (windows(EACH_ROW, lateness=0), native.Sql(COUNTS), "its trigger can finish"),
        (windows(EACH_ROW, lateness=0), native.Aggregate("count(*) AS n"), "can finish"),
        (windows(EACH_ROW, lateness=0), native.WriteFiles("out", "json"), "can finish"),
        (windows(trigger.AfterWatermark(), ACCUMULATING), native.Sql(SELF_JOIN), "can finish"),
        (windows(mode=ACCUMULATING), native.Sort("k"), "late rows cannot accumulate"),
    ],
)
def test_what_cannot_be_right_is_refused(sponge, windowing, transform, words):
    with pytest.raises(RuntimeError, match=words):
        keys(sponge.pipeline("--streaming"), [[1]]) | windowing | transform


def test_sides_that_allow_different_lateness_are_refused(sponge):
    rows = keys(sponge.pipeline("--streaming"), [[1]])
    sides = tuple(rows | f"{n}" >> windows(mode=ACCUMULATING, lateness=n) for n in (0, 100))
    with pytest.raises(RuntimeError, match="allow different lateness"):
        sides | native.Join("k")


def test_what_can_be_right_is_not_refused(sponge):
    rows = keys(sponge.pipeline("--streaming"), [[1]])
    rows | "Once" >> (windows(trigger.AfterWatermark(), lateness=0) | native.Sql(SELF_JOIN))
    repeated = windows(trigger.Repeatedly(EACH_ROW))
    rows | "NoKeys" >> (repeated | native.Aggregate("count(*) AS n"))
    rows | "NoJoin" >> (windows() | native.Sql("SELECT count(DISTINCT k) FROM PCOLLECTION"))
    with sponge.pipeline() as p:
        bounded = sales(p) | native.Functor("at AS k") | windows(trigger.Repeatedly(EACH_ROW))
        expect(bounded | native.Sql(SELF_JOIN), [(2,), (3,), (12,), (13,), (14,)])
