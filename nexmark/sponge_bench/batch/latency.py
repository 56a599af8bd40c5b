"""Times a three-element job on a running service, through Beam's own portable client."""

import contextlib
import statistics
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.util import assert_that, equal_to

from beam_sponge.program import find_program
from sponge_bench.batch.runners import Runners, stock_client_flags
from sponge_bench.common import servers
from sponge_bench.common.baseline import BASELINE, SPONGE
from sponge_bench.common.prism import prism_service


class Timing(NamedTuple):
    seconds: float
    client_cpu_seconds: float  # Of this process, which is the client and the SDK worker.


def medians(runners: Runners, repeats: int) -> dict[str, Timing]:
    """The median time from submission to the end, for each named runner that is a service."""
    with contextlib.ExitStack() as services:
        folder = Path(services.enter_context(tempfile.TemporaryDirectory()))

        def serve(name: str, program: str) -> str:
            command = [program, "serve", "--ui=off", "--log-level=error"]
            return services.enter_context(servers.listening(command, folder / name)).address

        endpoints = {}
        if SPONGE in runners.names:
            endpoints[SPONGE] = serve(SPONGE, find_program())
        if runners.baseline:
            endpoints[BASELINE] = serve(BASELINE, runners.baseline.program)
        if "prism" in runners.names:
            endpoints["prism"] = services.enter_context(prism_service(runners.prism))
        # The runners take turns, and the first round only warms the client up.
        rounds = [
            {name: _time_job(endpoint) for name, endpoint in endpoints.items()}
            for _ in range(repeats + 1)
        ]
    return {
        name: Timing(
            *map(statistics.median, zip(*(each[name] for each in rounds[1:]), strict=True))
        )
        for name in endpoints
    }


def _time_job(endpoint: str) -> Timing:
    pipeline = beam.Pipeline(options=PipelineOptions(stock_client_flags(endpoint)))
    squares = pipeline | beam.Create([1, 2, 3]) | beam.Map(lambda n: n * n)
    assert_that(squares, equal_to([1, 4, 9]))
    started, cpu = time.perf_counter(), time.process_time()
    pipeline.run().wait_until_finish()
    return Timing(time.perf_counter() - started, time.process_time() - cpu)
