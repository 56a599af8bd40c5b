"""Rows for native transforms, and a check of those that come out."""

import typing

import apache_beam as beam
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms.window import TimestampedValue


class Sale(typing.NamedTuple):
    at: int
    item: str
    units: int


SALES = [
    Sale(1, "tea", 5),
    Sale(2, "jam", 1),
    Sale(3, "tea", 2),
    Sale(11, "tea", 9),
    Sale(12, "jam", 4),
    Sale(13, "tea", 1),
    Sale(14, "tea", 3),
]


def sales(pipeline, rows=SALES, label="Sales"):
    """Each at its second."""
    timed = beam.Map(lambda row: TimestampedValue(row, row.at)).with_output_types(Sale)
    return pipeline | label >> beam.Create(rows[::-1]) | f"{label}Timed" >> timed


def expect(rows, expected, label="Check"):
    assert_that(rows | f"{label}Tuples" >> beam.Map(tuple), equal_to(expected), label=label)
