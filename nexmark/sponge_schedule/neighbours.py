"""A stream with a tight target and a batch job that wants every core, alone and together."""

import contextlib
import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import apache_beam as beam
import psutil
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms.userstate import CombiningValueStateSpec
from apache_beam.utils.timestamp import Duration

from beam_sponge.program import find_program
from sponge_schedule.work import compute, steps_in

# The stream has so many elements in each tick, and each takes so many milliseconds.
_TICK_SECONDS, _EACH_TICK, _MILLIS = 0.04, 8, 0.5
_SETTLING_SECONDS, _SECONDS = 3, 20


def _note(file: Path, value: float) -> None:
    with file.open("a") as notes:
        print(time.time(), value, file=notes)


def _noted(file: Path, start: float, end: float) -> list[float]:
    notes = (map(float, line.split()) for line in file.read_text().split("\n")[:-1])
    return [value for at, value in notes if start <= at < end]


class _Ticks(beam.DoFn, beam.RestrictionProvider):
    """Emits keyed due times, and never moves one."""

    def initial_restriction(self, element: Any) -> OffsetRange:
        return OffsetRange(int(time.time() / _TICK_SECONDS), 1 << 60)

    def create_tracker(self, restriction: OffsetRange) -> OffsetRestrictionTracker:
        return OffsetRestrictionTracker(restriction)

    def restriction_size(self, element: Any, restriction: OffsetRange) -> int:
        return 1

    @beam.DoFn.unbounded_per_element()  # type: ignore[untyped-decorator]
    def process(self, _: Any, tracker: Any = beam.DoFn.RestrictionParam()) -> Iterator[Any]:
        tick = tracker.current_restriction().start
        while (wait := tick * _TICK_SECONDS - time.time()) <= 0:
            if not tracker.try_claim(tick):
                return
            yield from ((key % 2, tick * _TICK_SECONDS) for key in range(_EACH_TICK))
            tick += 1
        tracker.defer_remainder(Duration(wait))


class _Serve(beam.DoFn):
    _SEEN = CombiningValueStateSpec("seen", sum)

    def process(
        self, element: Any, steps: int, file: Path, seen: Any = beam.DoFn.StateParam(_SEEN)
    ) -> None:
        seen.add(compute(steps) % 2)
        _note(file, time.time() - element[1])


@dataclass(frozen=True)
class _Phase:
    p50_millis: float
    p99_millis: float
    batch_rate: float
    idle_share: float


@contextlib.contextmanager
def _service(policy: str) -> Iterator[list[str]]:
    command = [find_program(), "serve", "--listen=127.0.0.1:0", "--ui=off", "--log-level=error"]
    with subprocess.Popen([*command, f"--scheduler={policy}"], stdout=subprocess.PIPE) as service:
        assert service.stdout is not None
        endpoint = service.stdout.readline().split()[-1].decode()
        try:
            yield ["--runner=beam_sponge.SpongeRunner", f"--job_endpoint={endpoint}"]
        finally:
            service.terminate()


def measure(folder: Path, policy: str) -> None:
    os.environ["SPONGE_PROFILES"] = "off"
    latencies, progress = folder / f"latencies-{policy}", folder / f"progress-{policy}"
    steps = steps_in(_MILLIS)
    latencies.touch()
    progress.touch()

    def phase(awaited: Path) -> _Phase:
        while not awaited.stat().st_size:
            time.sleep(0.1)
        time.sleep(_SETTLING_SECONDS)
        start, idle = time.time(), psutil.cpu_times_percent(_SECONDS).idle / 100
        waits, done = (_noted(file, start, start + _SECONDS) for file in (latencies, progress))
        p50, p99 = (1e3 * statistics.quantiles(waits, n=100)[n] if waits else 0 for n in (49, 98))
        return _Phase(p50, p99, len(done) / _SECONDS, idle)

    with _service(policy) as flags:
        stream = beam.Pipeline(
            options=PipelineOptions([*flags, "--streaming", "--latency_target=0.05"])
        )
        ticks = stream | beam.Impulse() | beam.ParDo(_Ticks()).with_output_types(tuple[int, float])
        ticks | beam.ParDo(_Serve(), steps, latencies)
        tight = stream.run()
        alone = phase(latencies)

        batch = beam.Pipeline(options=PipelineOptions(flags))
        (
            batch
            | beam.Create(range(100_000))
            | beam.Map(lambda _: _note(progress, compute(20 * steps)))
        )
        hungry = batch.run()
        together = phase(progress)
        tight.cancel()
        whole = phase(progress)
        hungry.cancel()
    share = together.batch_rate / (whole.batch_rate * alone.idle_share)
    before, after = alone.p99_millis, together.p99_millis
    print(
        f"{policy}: p99 {before:.1f} ms alone and {after:.1f} ms beside the batch job, "
        f"{after / before:.2f}x; p50 {alone.p50_millis:.1f} and {together.p50_millis:.1f} ms. "
        f"The stream leaves {alone.idle_share:.0%} of the cores, "
        f"and the batch job gets {share:.0%} of that.",
        flush=True,
    )
