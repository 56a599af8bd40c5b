"""How long a savepoint, an update, a rescale and a lost worker hold up a stream with much state."""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from sponge_bench.common import tables
from sponge_bench.scale import kept_state
from sponge_bench.scale.kept_state import KeptState

_RATE, _ON_TIME_SECONDS = 100, 1


@dataclass(frozen=True)
class _Effect:
    """Times are in seconds."""

    longest_gap: float
    greatest_latency: float
    changed_bytes: int
    uploaded_bytes: int

    def row(self, event: str) -> str:
        times = (f"{it:.2f} s" for it in (self.longest_gap, self.greatest_latency))
        sizes = (f"{it / 1e6:.0f} MB" for it in (self.changed_bytes, self.uploaded_bytes))
        return tables.row([event, *times, *sizes])


def _is_on_time(job: KeptState) -> bool:
    recent = [it for it in job.output.read() if it.at > time.time() - _ON_TIME_SECONDS]
    return bool(recent) and all(it.latency < _ON_TIME_SECONDS for it in recent)


def _watch(job: KeptState, happen: Callable[[KeptState], None]) -> _Effect:
    """Until a checkpoint has been made after the event, and the output is on time again."""
    started, uploaded = time.time(), job.uploaded_bytes()
    happen(job)
    job.wait_for_checkpoint()
    job.wait_for(lambda: _is_on_time(job))
    bundles = [it for it in job.output.read() if it.at > started]
    times = [started, *sorted(it.at for it in bundles)]
    return _Effect(
        longest_gap=max(later - earlier for earlier, later in itertools.pairwise(times)),
        greatest_latency=max(it.latency for it in bundles),
        changed_bytes=sum(it.count for it in bundles) * kept_state.CHANGED_BYTES,
        uploaded_bytes=job.uploaded_bytes() - uploaded,
    )


_EVENTS: dict[str, Callable[[KeptState], None]] = {
    "none": lambda job: None,
    "a savepoint": KeptState.take_savepoint,
    "a worker leaves": KeptState.dismiss_worker,
    "a worker joins": KeptState.add_worker,
    "an update": KeptState.update,
}


def measure(scale: float) -> Iterator[str]:
    with kept_state.running(scale) as job:
        job.source.begin(_RATE)
        job.wait_for(lambda: _is_on_time(job))
        yield f"A checkpoint has {job.value('checkpoint_bytes') / 1e9:.2f} GB.\n"
        yield tables.head(
            "event", "longest gap in the output", "greatest latency", "changed", "uploaded"
        )
        for name, happen in _EVENTS.items():
            yield _watch(job, happen).row(name)
        resumed: list[float] = []
        yield _watch(job, lambda it: resumed.append(it.kill_worker())).row("a worker is killed")
        yield f"\nOutput resumes {resumed[0]:.2f} s after the job has noticed the loss."
