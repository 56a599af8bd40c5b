"""The throughput of a saturated stream with much state, with checkpoints and without."""

import math
import statistics
import time
from collections.abc import Iterator

from sponge_bench.scale import kept_state

_TURNS, _TURN_SECONDS = 6, 2 * kept_state.INTERVAL_SECONDS


def _turn(job: kept_state.KeptState) -> float:
    """Elements a second. It counts only once the other job has had its last checkpoint."""
    job.source.begin(rate=math.inf)
    time.sleep(kept_state.INTERVAL_SECONDS)
    started, before = time.monotonic(), job.value("elements")
    time.sleep(_TURN_SECONDS)
    rate = (job.value("elements") - before) / (time.monotonic() - started)
    job.source.stop()
    return rate


def measure(scale: float) -> Iterator[str]:
    """Two jobs take turns, so that both meet the same changes in the machine's speed."""
    with kept_state.running(scale, interval=0) as plain, kept_state.running(scale) as saving:
        turns = [(_turn(plain), _turn(saving)) for _ in range(_TURNS)]
        size = saving.value("checkpoint_bytes")
    without, with_them = map(statistics.fmean, zip(*turns, strict=True))
    error = statistics.stdev(a - b for a, b in turns) / _TURNS**0.5 / without
    yield f"Without checkpoints: {without:,.0f} elements a second."
    yield f"With them, the last of {size / 1e9:.2f} GB: {with_them:,.0f}."
    yield f"They cost {1 - with_them / without:.1%}, with a standard error of {error:.1%}."
