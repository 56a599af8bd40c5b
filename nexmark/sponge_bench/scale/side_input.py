"""A side input whose large values are replaced all the time, while small ones add up."""

import time
from collections.abc import Iterable, Iterator, Mapping

import apache_beam as beam
from apache_beam.transforms import trigger

from sponge_bench.common.cluster import Cluster
from sponge_bench.common.jobs import value, wait_for
from sponge_bench.scale.noise import noise
from sponge_bench.scale.numbers import Numbers
from sponge_bench.scale.outcome import Outcome, check

_TICKS_A_SECOND, _TICKS_A_READ = 5, 50
_LARGE_KEYS, _LARGE_BYTES, _NEW_KEYS = 100, 40_000, 40
_STALE_TICKS = 10 * _TICKS_A_SECOND

# The tick that made it, and its bytes.
_Entry = tuple[int, bytes]


def _changes(tick: int) -> Iterator[tuple[int, _Entry]]:
    for key in range(_LARGE_KEYS):
        yield key, (tick, noise(_LARGE_BYTES))
    for key in range(tick * _NEW_KEYS, (tick + 1) * _NEW_KEYS):
        yield _LARGE_KEYS + key, (tick, b"")


def _latest(key: int, entries: Iterable[_Entry]) -> tuple[int, _Entry]:
    return key, max(entries)


def _read(tick: int, view: Mapping[int, Iterable[_Entry]]) -> None:
    """Counts the read as right if every large value is recent, and the first small one is kept."""
    large = [max(view[key], default=(0, b"")) for key in range(_LARGE_KEYS)]
    recent = all(made >= tick - _STALE_TICKS and len(data) == _LARGE_BYTES for made, data in large)
    is_right = recent and list(view[_LARGE_KEYS]) == [(0, b"")]
    beam.metrics.Metrics.counter("side", "reads").inc()
    beam.metrics.Metrics.counter("side", "wrong_reads").inc(int(not is_right))


def changing(cluster: Cluster, seconds: int) -> Outcome:
    pipeline, source = cluster.pipeline("--streaming"), Numbers(cluster.folder)
    ticks = pipeline | source.read()
    on_each = beam.WindowInto(
        beam.window.GlobalWindows(),
        trigger=trigger.Repeatedly(trigger.AfterCount(1)),
        accumulation_mode=trigger.AccumulationMode.DISCARDING,
    )
    latest = ticks | beam.FlatMap(_changes) | on_each | beam.GroupByKey() | beam.MapTuple(_latest)
    readers = ticks | beam.Filter(lambda tick: (tick + 1) % _TICKS_A_READ == 0)
    readers | beam.Map(_read, beam.pvalue.AsMultiMap(latest))
    result = pipeline.run()
    cluster.callback(result.cancel)
    source.begin(_TICKS_A_SECOND)
    started = time.monotonic()
    result.wait_until_finish(duration=seconds * 1000)
    reads = max(1, seconds * _TICKS_A_SECOND // _TICKS_A_READ)
    wait_for(result, lambda: value(result, "reads") >= reads)
    check("the number of wrong reads", value(result, "wrong_reads"), 0)
    return Outcome.of(result, time.monotonic() - started)
