"""A stream with a tight target and a batch job that wants every core, alone and together."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import apache_beam as beam
import psutil
from apache_beam.io.restriction_trackers import OffsetRange
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms.userstate import CombiningValueStateSpec
from apache_beam.utils.timestamp import Duration

from beam_sponge.program import find_program
from sponge_bench.common import servers
from sponge_bench.common.notes import Notes
from sponge_bench.common.offsets import NO_END, Offsets
from sponge_bench.common.percentiles import Percentiles, of_seconds
from sponge_bench.schedule.work import compute, steps_in

# The stream has so many elements in each tick, and each takes so many milliseconds.
_TICK_SECONDS, _EACH_TICK, _MILLIS = 0.04, 8, 0.5
_SETTLING_SECONDS, _SECONDS = 3, 20


class _Ticks(beam.DoFn, Offsets):
    """Emits keyed due times, and never moves one."""

    def initial_restriction(self, element: Any) -> OffsetRange:
        return OffsetRange(int(time.time() / _TICK_SECONDS), NO_END)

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
        self, element: Any, steps: int, notes: Notes, seen: Any = beam.DoFn.StateParam(_SEEN)
    ) -> None:
        seen.add(compute(steps) % 2)
        notes.add(element[1])


@dataclass(frozen=True)
class _Phase:
    latency: Percentiles
    batch_rate: float
    idle_share: float


def _hog(_: int, steps: int, progress: Notes) -> None:
    compute(steps)
    progress.add()


def measure(folder: Path, policy: str) -> None:
    os.environ["SPONGE_PROFILES"] = "off"
    latencies, progress = (Notes(folder / f"{it}-{policy}") for it in ("latencies", "progress"))
    steps = steps_in(_MILLIS)

    def phase(awaited: Notes) -> _Phase:
        while awaited.is_empty():
            time.sleep(0.1)
        time.sleep(_SETTLING_SECONDS)
        start, idle = time.time(), psutil.cpu_times_percent(_SECONDS).idle / 100
        served, done = (
            [note for note in notes.read() if 0 <= note.at - start < _SECONDS]
            for notes in (latencies, progress)
        )
        latency = of_seconds(note.latency for note in served) if served else Percentiles(0, 0)
        return _Phase(latency, len(done) / _SECONDS, idle)

    serve = [find_program(), "serve", "--ui=off", "--log-level=error", f"--scheduler={policy}"]
    with servers.listening(serve, folder / "service.log") as service:
        flags = ["--runner=beam_sponge.SpongeRunner", f"--job_endpoint={service.address}"]
        stream = beam.Pipeline(
            options=PipelineOptions([*flags, "--streaming", "--latency_target=0.05"])
        )
        ticks = stream | beam.Impulse() | beam.ParDo(_Ticks()).with_output_types(tuple[int, float])
        ticks | beam.ParDo(_Serve(), steps, latencies)
        tight = stream.run()
        alone = phase(latencies)

        batch = beam.Pipeline(options=PipelineOptions(flags))
        batch | beam.Create(range(100_000)) | beam.Map(_hog, 20 * steps, progress)
        hungry = batch.run()
        together = phase(progress)
        tight.cancel()
        whole = phase(progress)
        hungry.cancel()
    share = together.batch_rate / (whole.batch_rate * alone.idle_share)
    before, after = alone.latency.p99, together.latency.p99
    print(
        f"{policy}: p99 {before:.1f} ms alone and {after:.1f} ms beside the batch job, "
        f"{after / before:.2f}x; p50 {alone.latency.p50:.1f} and {together.latency.p50:.1f} ms. "
        f"The stream leaves {alone.idle_share:.0%} of the cores, "
        f"and the batch job gets {share:.0%} of that.",
        flush=True,
    )
