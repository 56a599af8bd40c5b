"""A stream with one shuffle, which counts its bytes and where they go."""

import os
import random
from collections.abc import Iterable
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import FixedWindows

from sponge_bench.generator.source import Generate

# The variable that names a worker to its SDKs. Those of the service do not have it.
HOST = "SPONGE_BENCH_HOST"
# Counters: the values' bytes; and those that the service's own slot sends to a worker, or gets.
GROUPED_BYTES, OWN_SLOT_BYTES = "grouped_bytes", "own_slot_bytes"
# The start of the names of a counter for each host.
READ_ON, GROUPED_ON = "read_on_", "grouped_on_"

_SERVICE = "service"
_KEYS = 1000


def build(pipeline: beam.Pipeline, source: Generate, value_bytes: int) -> None:
    (
        pipeline
        | beam.Impulse()
        | beam.ParDo(source)
        | beam.Map(_pair, value_bytes).with_output_types(tuple[int, bytes])
        | beam.WindowInto(FixedWindows(1))
        | beam.GroupByKey()
        | beam.MapTuple(_count)
    )


def _pair(_: Any, size: int) -> tuple[int, bytes]:
    """The value's first byte tells whether the service has read it. The rest is incompressible."""
    host = os.environ.get(HOST, _SERVICE)
    _add(READ_ON + host, 1)
    return random.randrange(_KEYS), bytes([host == _SERVICE]) + os.urandom(size - 1)


def _count(key: int, group: Iterable[bytes]) -> None:
    host, values = os.environ.get(HOST, _SERVICE), list(group)
    _add(GROUPED_ON + host, 1)
    _add(GROUPED_BYTES, sum(map(len, values)))
    _add(OWN_SLOT_BYTES, sum(len(it) for it in values if bool(it[0]) != (host == _SERVICE)))


def _add(counter: str, amount: int) -> None:
    beam.metrics.Metrics.counter("data-plane", counter).inc(amount)
