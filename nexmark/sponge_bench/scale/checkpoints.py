"""The time and the bytes of a checkpoint, against what has changed since the one before."""

import statistics
from collections.abc import Iterator

from sponge_bench.common import tables
from sponge_bench.scale import kept_state

_RATES, _CHECKPOINTS = (2, 20, 200, 1000), 4


def _row(job: kept_state.KeptState) -> str:
    def next_milliseconds() -> int:
        count = job.value("checkpoints")
        job.wait_for(lambda: job.value("checkpoints") > count)
        return job.value("checkpoint_milliseconds")

    next_milliseconds()  # That one has changes of the earlier rate.
    count, elements, uploaded = (
        job.value("checkpoints"),
        job.value("elements"),
        job.uploaded_bytes(),
    )
    times = [next_milliseconds() for _ in range(_CHECKPOINTS)]
    count = job.value("checkpoints") - count
    changed = (job.value("elements") - elements) * kept_state.CHANGED_BYTES
    return tables.row(
        [
            f"{job.value('checkpoint_bytes') / 1e9:.2f} GB",
            f"{changed / count / 1e6:.1f} MB",
            f"{(job.uploaded_bytes() - uploaded) / count / 1e6:.1f} MB",
            f"{statistics.median(times):.0f} ms",
            f"{max(times)} ms",
        ]
    )


def measure(scale: float) -> Iterator[str]:
    with kept_state.running(scale) as job:
        yield f"Filling the state has uploaded {job.uploaded_bytes() / 1e9:.2f} GB.\n"
        yield tables.head("a checkpoint has", "changed", "uploaded", "median time", "longest")
        for rate in _RATES:
            job.source.begin(rate)
            yield _row(job)
