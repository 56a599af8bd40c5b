"""Turns the receipts that a job's sink has committed into its output and latency."""

import json
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Output:
    """Times are in seconds after the origin."""

    count: int
    checksum: int
    # Each second in which results were due, with their 99th percentile of latency.
    p99: list[tuple[int, float]]


def read(receipts: Iterable[str]) -> Output:
    checksum = 0
    latencies: dict[int, list[tuple[int, int]]] = defaultdict(list)
    panes: dict[int, list[tuple[int, int, int, int]]] = defaultdict(list)
    for clock, _, partial, counts, updates in map(json.loads, receipts):
        checksum += partial
        for due, count in counts.items():
            latencies[int(due) // 1000].append((clock - int(due), count))
        for key, index, value, due in updates:
            panes[key].append((index, value, due, clock))
    for key, value, due, clock in _final_values(panes):
        checksum += zlib.crc32(f"{key} {value}".encode())
        latencies[due // 1000].append((clock - due, 1))
    return Output(
        count=sum(count for each in latencies.values() for _, count in each),
        checksum=checksum % (1 << 64),
        p99=[(second, _p99(latencies[second])) for second in sorted(latencies)],
    )


def _final_values(
    panes: dict[int, list[tuple[int, int, int, int]]],
) -> Iterator[tuple[int, int, int, int]]:
    """The value of each key's last pane, with when it was due and when it first appeared."""
    for key, updates in panes.items():
        _, final, due, _ = max(updates)
        yield key, final, due, min(clock for _, value, _, clock in updates if value == final)


def _p99(latencies: list[tuple[int, int]]) -> float:
    """Never negative, though the end of the input fires the last windows early."""
    above = sum(count for _, count in latencies) // 100
    for millis, count in sorted(latencies, reverse=True):
        above -= count
        if above < 0:
            return max(millis, 0) / 1000
    return 0.0
