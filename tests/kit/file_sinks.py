"""A batch that ends in `WriteFiles`."""

import apache_beam as beam
from apache_beam.transforms import window

from beam_sponge import transforms as native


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
