"""Latency at a fixed rate: from when a result could first be known to when it is emitted."""

import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from sponge_bench.nexmark import runners
from sponge_bench.nexmark.launch import failure_of, run_on
from sponge_bench.nexmark.queries import STREAMING, Query

# The clock starts before a runner is ready, so the first seconds are warm-up and its backlog.
_WARM_UP_SECONDS = 20
_MEASURED_SECONDS = 15
_LIMIT_SECONDS = 120
_GENERATORS = 4
# Windows close often enough to measure.
_WINDOWS = ["--windowSizeSec=2", "--windowPeriodSec=1"]


@dataclass(frozen=True)
class Latency:
    """In milliseconds."""

    rate: int
    p50: int = 0
    p99: int = 0
    failure: str | None = None


def latency(runner: str, query: Query, wanted_rate: float, log: Path) -> Latency:
    # The suite's generator counts in whole microseconds between events.
    rate = round(1e6 / round(1e6 / wanted_rate))
    with tempfile.TemporaryDirectory() as folder:
        samples = Path(folder) / "samples"
        samples.touch()
        command = [
            *runners.java(runner, "sponge.nexmark.Latency", [f"-Djava.io.tmpdir={folder}"]),
            *query.flags(STREAMING, rate * (_WARM_UP_SECONDS + _MEASURED_SECONDS)),
            *_WINDOWS,
            f"--firstEventRate={rate}",
            f"--nextEventRate={rate}",
            f"--numEventGenerators={_GENERATORS}",
            f"--outputPath={samples}",
        ]
        if failure := failure_of(run_on(runner, command, log, _LIMIT_SECONDS), log):
            return Latency(rate, failure=failure)
        first, *lines = samples.read_text().splitlines()
    begin = int(first) // 1000 + _WARM_UP_SECONDS
    counts: Counter[int] = Counter()
    for second, millis, count in (map(int, line.split()) for line in lines):
        if begin <= second < begin + _MEASURED_SECONDS - 1:
            counts[millis] += count
    if not counts:
        return Latency(rate, failure="no result was due while it was measured")
    return Latency(rate, _quantile(counts, 0.5), _quantile(counts, 0.99))


def _quantile(counts: Counter[int], share: float) -> int:
    left = share * counts.total()
    return next(value for value in sorted(counts) if (left := left - counts[value]) <= 0)
