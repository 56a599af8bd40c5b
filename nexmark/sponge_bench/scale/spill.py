"""A GroupByKey of many times the memory, with a fifth of it under one key."""

import os
import time
from collections.abc import Iterable, Iterator

import apache_beam as beam

from sponge_bench.common import tables
from sponge_bench.common.cluster import Cluster
from sponge_bench.common.jobs import value
from sponge_bench.common.usage import peak_bytes

_MEMORY = "512M"
_VALUE_BYTES, _VALUES, _VALUES_OF_KEY, _PARTS = 1000, 10_000_000, 100, 100


def _generate(part: int, values: int) -> Iterator[tuple[int, bytes]]:
    noise, keys = os.urandom(2 * _VALUE_BYTES), values // _VALUES_OF_KEY
    for n in range(part * values // _PARTS, (part + 1) * values // _PARTS):
        start = n % _VALUE_BYTES
        yield n % keys if n % 5 else -1, noise[start : start + _VALUE_BYTES]


def _count(key: int, values: Iterable[bytes]) -> None:
    beam.metrics.Metrics.counter("spill", "hot" if key < 0 else "other").inc(sum(map(len, values)))


def _run(values: int) -> tuple[float, str]:
    with Cluster(f"--memory={_MEMORY}") as cluster:
        pipeline = cluster.pipeline("--checkpoint_interval=0")
        pairs = beam.FlatMap(_generate, values).with_output_types(tuple[int, bytes])
        pipeline | beam.Create(range(_PARTS)) | pairs | beam.GroupByKey() | beam.MapTuple(_count)
        started, result, sdks = time.monotonic(), pipeline.run(), 0
        while result.state not in ("DONE", "FAILED"):
            sdks = max(sdks, sum(map(peak_bytes, cluster.service.children(recursive=True))))
            time.sleep(0.1)
        seconds = time.monotonic() - started
        result.wait_until_finish()
        hot, other = value(result, "hot"), value(result, "other")
        if (hot, hot + other) != (values * _VALUE_BYTES // 5, values * _VALUE_BYTES):
            raise RuntimeError(f"The groups have {hot} and {other} bytes.")
        peak, spilled = peak_bytes(cluster.service), value(result, "spilled_bytes")
    cells = [f"{each / 1e9:.1f} GB" for each in (hot + other, hot, spilled)]
    cells += [f"{seconds:.1f} s", f"{peak / 1e6:.0f} MB", f"{sdks / 1e6:.0f} MB"]
    return seconds, tables.row(cells)


def measure(scale: float) -> Iterator[str]:
    yield tables.head(
        "input", "largest key", "written to disk", "time", "Sponge's peak", "SDKs' peak"
    )
    times = []
    for share in (0.1, 1):
        seconds, row = _run(round(_VALUES * scale * share / 1000) * 1000)
        times.append(seconds)
        yield row
    yield f"\nWith --memory={_MEMORY}, the whole takes {times[1] / times[0]:.1f} times a tenth."
