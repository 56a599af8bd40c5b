"""A batch of waiting work, on two slots and a capped number of functions that all start cold."""

import dataclasses
import json
import time
from dataclasses import dataclass
from pathlib import Path

import apache_beam as beam

from sponge_bench.common.cluster import Cluster
from sponge_bench.common.jobs import value

WORK_SECONDS, SLOTS, FUNCTIONS = 600, 2, 12
_FILE = "batch.json"


@dataclass(frozen=True)
class Outcome:
    """`seconds` run from its submission to its end."""

    work_seconds: int
    seconds: float
    function_seconds: float
    dollars: float


def _wait(_: int) -> None:
    time.sleep(1)
    beam.metrics.Metrics.counter("batch", "waits").inc()


def run(scale: float, folder: Path) -> None:
    count = round(WORK_SECONDS * scale)
    with Cluster(f"--slots={SLOTS}", "--local-cloud") as cluster:
        pipeline = cluster.pipeline(f"--max_functions={FUNCTIONS}")
        pipeline | beam.Create(range(count)) | beam.Map(_wait)
        started = time.monotonic()
        result = pipeline.run()
        result.wait_until_finish()
        outcome = Outcome(
            work_seconds=count,
            seconds=time.monotonic() - started,
            function_seconds=value(result, "function_milliseconds") / 1e3,
            dollars=value(result, "function_microdollars") / 1e6,
        )
        if (waits := value(result, "waits")) != count:
            raise RuntimeError(f"The batch has committed {waits} of its {count} elements.")
    (folder / _FILE).write_text(json.dumps(dataclasses.asdict(outcome)))


def load(folder: Path) -> Outcome | None:
    file = folder / _FILE
    return Outcome(**json.loads(file.read_text())) if file.exists() else None
