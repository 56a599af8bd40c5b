"""The median and the 99th percentile of latencies."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Percentiles:
    """In milliseconds."""

    p50: float
    p99: float

    def __str__(self) -> str:
        return f"p50 {self.p50:.0f} ms, p99 {self.p99:.0f} ms"


def of_seconds(latencies: Iterable[float]) -> Percentiles:
    # The default method would extrapolate beyond the greatest of a small sample.
    points = statistics.quantiles(latencies, n=100, method="inclusive")
    return Percentiles(p50=1e3 * points[49], p99=1e3 * points[98])
