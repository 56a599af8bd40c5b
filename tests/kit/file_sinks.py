"""A batch that ends in `WriteFiles`, and rows for it."""
# ruff: noqa: UP045  (Beam takes `X | None` for Any.)

from typing import NamedTuple, Optional

import apache_beam as beam
from apache_beam.transforms import window

from beam_sponge import transforms as native


class Shop(NamedTuple):
    n: int
    shop: Optional[str]


_NAMES = ["north", "", None, "NULL", "__HIVE_DEFAULT_PARTITION__", "../../up", "Zoë & co", " a+b "]
_NAMES += ["50%25", "a=b:c\\d", "*?[x]{y}#", "two\nlines", ".", "007"]
SHOPS = list(enumerate(_NAMES))


def shops(pipeline, rows=SHOPS):
    """With names that are hard to give to a folder."""
    return pipeline | beam.Create([Shop(*row) for row in rows]).with_output_types(Shop)


def as_rows(numbers):
    return numbers | beam.Map(lambda n: beam.Row(n=int(n)))


def batch(service, prefix, count, shards=4, seconds=None):
    """Writes the numbers below `count`, each at its second and in a bundle of its own."""
    with service.pipeline("--max_bundle_size=1") as p:
        timed = beam.Map(lambda n: window.TimestampedValue(n, n))
        rows = as_rows(p | beam.Create(range(4)) | timed) | native.Functor(filter=f"n < {count}")
        if seconds:
            rows |= beam.WindowInto(window.FixedWindows(seconds))
        rows | native.WriteFiles(prefix, "json", shards=shards)
