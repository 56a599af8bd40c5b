"""A stream with a gigabyte of state: what checkpoints cost, and how long changes hold it up."""

import contextlib
import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import apache_beam as beam
import psutil
from apache_beam.transforms import userstate

from beam_sponge import SpongeResult
from sponge_bench.common import tables
from sponge_bench.common.cluster import Cluster
from sponge_bench.common.jobs import value, wait_for
from sponge_bench.common.notes import Notes
from sponge_bench.scale.numbers import Numbers

_KEYS, _KEPT_BYTES, _CHANGED_BYTES = 100_000, 9000, 1000
_INTERVAL_SECONDS, _TURN_SECONDS, _TURNS = 5, 5, 16
_RATE, _WATCH_SECONDS = 300, 15


class _Keep(beam.DoFn):
    """Fills a key's state with its first element, and rewrites a tenth of it with each."""

    KEPT = userstate.BagStateSpec("kept", beam.coders.BytesCoder())
    LATEST = userstate.ReadModifyWriteStateSpec("latest", beam.coders.BytesCoder())

    def __init__(self, output: Notes) -> None:
        self._output = output

    def start_bundle(self) -> None:
        self._earliest, self._noise = float("inf"), os.urandom(_KEPT_BYTES)

    def process(
        self,
        element: tuple[int, int],
        due: Any = beam.DoFn.TimestampParam,
        kept: Any = beam.DoFn.StateParam(KEPT),
        latest: Any = beam.DoFn.StateParam(LATEST),
    ) -> None:
        if element[0] == element[1]:
            kept.add(self._noise)
        latest.write(self._noise[:_CHANGED_BYTES])
        self._earliest = min(self._earliest, float(due))
        beam.metrics.Metrics.counter("state", "elements").inc()

    def finish_bundle(self) -> None:
        self._output.add(self._earliest)


def _start(cluster: Cluster, keys: int, interval: int) -> tuple[SpongeResult, Numbers]:
    pipeline = cluster.pipeline("--streaming", f"--checkpoint_interval={interval}")
    source = Numbers(cluster.folder, backlog=keys)
    pairs = beam.Map(lambda n: (n % keys, n)).with_output_types(tuple[int, int])
    pipeline | source.read() | pairs | beam.ParDo(_Keep(Notes(cluster.folder / "output")))
    result = pipeline.run()
    cluster.callback(result.cancel)
    wait_for(result, lambda: value(result, "elements") == keys)
    covering = value(result, "checkpoints") + 2
    wait_for(result, lambda: not interval or value(result, "checkpoints") >= covering)
    return result, source


def measure_checkpoints(scale: float) -> Iterator[str]:
    """Two saturated jobs take turns, so that both meet the same changes in the machine's speed."""
    with contextlib.ExitStack() as stack:
        jobs = []
        for interval in (0, _INTERVAL_SECONDS):
            cluster = stack.enter_context(Cluster())
            result, source = _start(cluster, round(_KEYS * scale), interval)
            source.begin(rate=1e9)
            cluster.service.suspend()
            stack.callback(cluster.service.resume)
            jobs.append((cluster.service, result))
        rates: list[list[float]] = [[], []]
        for _, index in itertools.product(range(_TURNS), range(2)):
            service, result = jobs[index]
            service.resume()
            started, before = time.monotonic(), value(result, "elements")
            time.sleep(_TURN_SECONDS)
            rates[index].append((value(result, "elements") - before) / (time.monotonic() - started))
            size, count = value(result, "checkpoint_bytes"), value(result, "checkpoints")
            service.suspend()
    plain, saving = map(statistics.fmean, rates)
    error = statistics.stdev(a - b for a, b in zip(*rates, strict=True)) / _TURNS**0.5 / plain
    yield f"Without checkpoints: {plain:,.0f} elements a second."
    yield f"With {count} of them, the last of {size / 1e9:.2f} GB: {saving:,.0f}."
    yield f"They cost {1 - saving / plain:.1%}, with a standard error of {error:.1%}."


def measure_rescale(scale: float) -> Iterator[str]:
    with Cluster(takes_workers=True) as cluster:
        first = cluster.add_worker()
        result, source = _start(cluster, round(_KEYS * scale), _INTERVAL_SECONDS)
        source.begin(_RATE)
        time.sleep(_INTERVAL_SECONDS)
        yield f"A checkpoint has {value(result, 'checkpoint_bytes') / 1e9:.2f} GB.\n"
        yield tables.head(
            "event", "partitions moved", "longest gap in the output", "greatest latency"
        )
        workers: list[psutil.Process] = []
        events: dict[str, Callable[[], object]] = {
            "none": lambda: None,
            "a second worker joins": lambda: workers.append(cluster.add_worker()),
            "the first leaves": first.terminate,
            "the second is killed": lambda: workers[0].kill(),
        }
        for name, happen in events.items():
            started, moved = time.time(), value(result, "lanes_moved")
            happen()
            time.sleep(_WATCH_SECONDS)
            bundles = [it for it in Notes(cluster.folder / "output").read() if it.at > started]
            times = [started, *sorted(it.at for it in bundles), time.time()]
            gap = max(later - earlier for earlier, later in itertools.pairwise(times))
            latency = max((it.latency for it in bundles), default=float("inf"))
            moved = value(result, "lanes_moved") - moved
            yield tables.row([name, moved, f"{gap:.2f} s", f"{latency:.2f} s"])
