"""Watches a running job."""

import time
from collections.abc import Callable

import apache_beam as beam

from beam_sponge import SpongeResult

_PATIENCE_SECONDS = 600


def value(result: SpongeResult, name: str) -> int:
    """The committed value of a counter or a gauge, or 0."""
    found = result.metrics().query(beam.metrics.MetricsFilter().with_name(name))
    counted = sum(each.committed or 0 for each in found["counters"])
    return int(counted + sum(each.committed.value for each in found["gauges"]))


def wait_for(
    result: SpongeResult, condition: Callable[[], object], every_seconds: float = 0.25
) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        if result.state == "FAILED":
            result.wait_until_finish()
        if time.monotonic() > deadline:
            raise RuntimeError(f"The job has made no progress in {_PATIENCE_SECONDS} s.")
        time.sleep(every_seconds)


def wait_for_checkpoint(result: SpongeResult) -> None:
    """Waits for one that begins after this call. The next to end may have begun before."""
    covering = value(result, "checkpoints") + 2
    wait_for(result, lambda: value(result, "checkpoints") >= covering)
