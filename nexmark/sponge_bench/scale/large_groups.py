"""Groups of many times the memory: one key in an open session, and a batch."""

import math
import time
from collections.abc import Iterable, Iterator

import apache_beam as beam

from sponge_bench.common.cluster import Cluster
from sponge_bench.common.jobs import value, wait_for, wait_for_checkpoint
from sponge_bench.scale.noise import noise
from sponge_bench.scale.numbers import Numbers
from sponge_bench.scale.outcome import Outcome, check

_VALUE_BYTES = 10_000
_HOT_KEY, _HOT_EVERY = -1, 5
_VALUES_OF_KEY, _PARTS = 100, 100
_VALUES_OF_NUMBER = 10
_GAP_SECONDS = 3600


def _count(key: int, values: Iterable[bytes]) -> None:
    kind = "hot" if key == _HOT_KEY else "other"
    beam.metrics.Metrics.counter("groups", f"{kind}_groups").inc()
    beam.metrics.Metrics.counter("groups", f"{kind}_bytes").inc(sum(map(len, values)))


def _hot_values(_: int) -> list[tuple[int, bytes]]:
    beam.metrics.Metrics.counter("groups", "numbers").inc()
    return [(_HOT_KEY, noise(_VALUE_BYTES)) for _ in range(_VALUES_OF_NUMBER)]


def open_session(cluster: Cluster, megabytes: int) -> Outcome:
    """The session stays open until a checkpoint has all of it. A drain then closes it."""
    numbers = megabytes * 10**6 // (_VALUE_BYTES * _VALUES_OF_NUMBER)
    pipeline, source = cluster.pipeline("--streaming"), Numbers(cluster.folder)
    source.begin(rate=math.inf, until=numbers)
    (
        pipeline
        | source.read()
        | beam.FlatMap(_hot_values)
        | beam.WindowInto(beam.window.Sessions(_GAP_SECONDS))
        | beam.GroupByKey()
        | beam.MapTuple(_count)
    )
    started, result = time.monotonic(), pipeline.run()
    wait_for(result, lambda: value(result, "numbers") >= numbers)
    wait_for_checkpoint(result)
    check("the groups before the drain", value(result, "hot_groups"), 0)
    result.drain()
    result.wait_until_finish()
    seconds = time.monotonic() - started
    check("the number of groups", value(result, "hot_groups"), 1)
    check("the bytes of the session", value(result, "hot_bytes"), megabytes * 10**6)
    return Outcome.of(result, seconds)


def _mixed_values(part: int, values: int) -> Iterator[tuple[int, bytes]]:
    keys = max(1, values // _VALUES_OF_KEY)
    for n in range(part * values // _PARTS, (part + 1) * values // _PARTS):
        yield n % keys if n % _HOT_EVERY else _HOT_KEY, noise(_VALUE_BYTES)


def batch(cluster: Cluster, megabytes: int) -> Outcome:
    """A fifth of the data is under one key."""
    values = megabytes * 10**6 // _VALUE_BYTES
    pipeline = cluster.pipeline("--checkpoint_interval=0")
    pairs = pipeline | beam.Create(range(_PARTS)) | beam.FlatMap(_mixed_values, values)
    pairs | beam.GroupByKey() | beam.MapTuple(_count)
    started, result = time.monotonic(), pipeline.run()
    result.wait_until_finish()
    seconds = time.monotonic() - started
    hot, other = value(result, "hot_bytes"), value(result, "other_bytes")
    check("the groups of the largest key", value(result, "hot_groups"), 1)
    check("the bytes of the largest key", hot, megabytes * 10**6 // _HOT_EVERY)
    check("the bytes of all keys", hot + other, megabytes * 10**6)
    return Outcome.of(result, seconds)
