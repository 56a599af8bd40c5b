"""Times a three-element job on a running service, through Beam's own portable client."""

import contextlib
import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.util import assert_that, equal_to

from beam_sponge.service import PrivateService
from sponge_bench import runners


class Timing(NamedTuple):
    seconds: float
    client_cpu_seconds: float  # Of this process, which is the client and the SDK worker.


def medians(names: Sequence[str], prism: str, repeats: int) -> dict[str, Timing]:
    """The median time from submission to the end, for each named runner that is a service."""
    with contextlib.ExitStack() as services:
        endpoints = {}
        if runners.SPONGE in names:
            service = services.enter_context(contextlib.closing(PrivateService()))
            endpoints[runners.SPONGE] = service.endpoint
        if "prism" in names:
            endpoints["prism"] = services.enter_context(runners.prism_service(prism))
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
    pipeline = beam.Pipeline(options=PipelineOptions(runners.stock_client_flags(endpoint)))
    squares = pipeline | beam.Create([1, 2, 3]) | beam.Map(lambda n: n * n)
    assert_that(squares, equal_to([1, 4, 9]))
    started, cpu = time.perf_counter(), time.process_time()
    pipeline.run().wait_until_finish()
    return Timing(time.perf_counter() - started, time.process_time() - cpu)
