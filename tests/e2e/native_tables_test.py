"""A stream joins a table that is bounded, or that changes slowly."""

import apache_beam as beam
import pytest
from apache_beam.testing import test_stream
from apache_beam.transforms import window

from beam_sponge import transforms as native
from kit.rows import expect

ORDERS = [(1, "tea", 5), (2, "oat", 1), (11, "tea", 2), (12, "jam", 4), (13, None, 7)]
PRICES = [("tea", 3), ("jam", 2), ("jam", 9), ("rye", 1)]


def orders(pipeline, prices=()):
    """Each at its second. The `prices` come in the same stream, and have no units."""
    stream = test_stream.TestStream()
    events = [(*order, 0) for order in ORDERS] + [(at, item, 0, n) for at, item, n in prices]
    for event in sorted(events, key=lambda event: event[0]):
        stream.add_elements([window.TimestampedValue(event, event[0])])
        stream.advance_watermark_to(event[0])

    def row(it):
        return beam.Row(at=int(it[0]), name=str(it[1]), units=int(it[2]), price=int(it[3]))

    rows = pipeline | stream.advance_watermark_to_infinity() | beam.Map(row)
    return rows | native.Functor(["at", "nullif(name, 'None') AS item", "units", "price"])


def test_each_window_of_a_stream_sees_all_of_a_bounded_table(sponge):
    with sponge.pipeline("--streaming") as p:
        stream = orders(p) | "Orders" >> native.Functor(["at", "item", "units"])
        table = p | beam.Create([beam.Row(item=item, price=price) for item, price in PRICES])
        joined = (stream, table) | native.Join(
            "item", kind="left", filter="price < 9", select=["at", "price"]
        )
        expect(joined, [(1, 3), (2, None), (11, 3), (12, 2), (13, None)], "Outer")

        windowed = stream | beam.WindowInto(window.FixedWindows(10))
        query = """SELECT sum(units * price) AS worth, min(dear.price) AS least FROM prices dear
                   JOIN (SELECT o.*, p.price AS paid FROM orders o JOIN prices p USING (item)) o
                   ON dear.price > paid"""
        totals = {"orders": windowed, "prices": table} | native.Sql(query)
        expect(totals, [(45, 9), (18 + 4 * (3 + 9), 3)], "Totals")


def test_a_row_meets_the_version_of_a_table_at_its_time(sponge):
    def with_window(row, span=beam.DoFn.WindowParam):
        return (*row, int(span.start))

    with sponge.pipeline("--streaming") as p:
        rows = orders(p, [(0, "tea", 3), (5, "tea", 4), (14, "jam", 2)])
        kinds = rows | native.Split({"prices": "units = 0"}, otherwise="orders")
        windowed = kinds["orders"] | beam.WindowInto(window.FixedWindows(10))
        joined = (kinds["prices"], windowed) | native.Join(
            "item", left_count=1, kind="right", select=["right.at", "left.price"]
        )
        expected = [(1, 3, 0), (2, None, 0), (11, 4, 10), (12, None, 10), (13, None, 10)]
        expect(joined | beam.Map(with_window), expected)


def test_an_outer_side_cannot_be_kept(sponge):
    rows = orders(sponge.pipeline("--streaming"))
    with pytest.raises(RuntimeError, match="name the side that has neither"):
        (rows, rows | "Copy" >> native.Functor()) | native.Join("item", left_count=1, kind="left")
