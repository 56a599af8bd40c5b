"""Times one pipeline on Sponge in a new process: from its first transform to its end."""

import importlib
import json
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions


@dataclass(frozen=True)
class Timed:
    seconds: float
    counters: dict[str, int]


def timed(build: Callable[..., object], *arguments: object) -> Timed:
    """`build` is given a pipeline and the `arguments`, as text."""
    command = [sys.executable, "-m", __name__, build.__module__, build.__name__]
    output = subprocess.check_output([*command, *map(str, arguments)], text=True)
    return Timed(*json.loads(output.splitlines()[-1]))


def _main(module: str, name: str, *arguments: str) -> None:
    build = getattr(importlib.import_module(module), name)
    started = time.monotonic()
    pipeline = beam.Pipeline(options=PipelineOptions(["--runner=beam_sponge.SpongeRunner"]))
    build(pipeline, *arguments)
    result = pipeline.run()
    result.wait_until_finish()
    seconds = time.monotonic() - started
    counters = {it.key.metric.name: it.committed for it in result.metrics().query()["counters"]}
    print(json.dumps([seconds, counters]))


if __name__ == "__main__":
    _main(*sys.argv[1:])
