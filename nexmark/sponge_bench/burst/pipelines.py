"""Builds a query's pipeline and submits it, through the Python SDK or the Java SDK."""

import functools
import re
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.benchmarks.nexmark.queries import (
    query1,
    query4,
    query5,
    query6,
    query7,
    query8,
)

from beam_sponge import SpongeRunner
from sponge_bench.burst import plan, sink, work
from sponge_bench.common import java
from sponge_bench.generator.origin import Origin
from sponge_bench.generator.schedule import Schedule
from sponge_bench.generator.source import Generate, GenerateByClock

ORIGIN_FILE = "origin"

_SLIDING = {"window_size_sec": 2, "window_period_sec": 1}
_TUMBLING = {"window_size_sec": 1}
_QUERIES = {
    "q1": (query1, None),
    "q4": (query4, _SLIDING),
    "q5": (query5, _SLIDING),
    "q6": (query6, None),
    "q7": (query7, _TUMBLING),
    "q8": (query8, _TUMBLING),
}


def submit(spec: plan.Spec, endpoint: str, program: str, folder: Path) -> str:
    """Returns the job's id. The job looks for its origin in `folder`."""
    if spec.query == plan.JAVA:
        return _submit_java(spec, endpoint, folder)
    options = PipelineOptions(
        [
            "--streaming",
            "--default_sdk_harness_log_level=WARNING",
            f"--job_name={spec.name}",
            f"--job_endpoint={endpoint}",
            # The service starts the SDKs, so they outlive this call and stall with it.
            "--environment_type=PROCESS",
            f"--environment_options=process_command={program}",
            "--experiments=disable_logging_submission_environment",
            *(f"--{name}={value}" for name, value in spec.job_options().items()),
        ]
    )
    runner = SpongeRunner()
    pipeline = beam.Pipeline(runner, options)
    schedule, origin = Schedule(spec.profile), Origin(folder / ORIGIN_FILE)
    generate = GenerateByClock if spec.case.watermark_follows_clock else Generate
    events = pipeline | beam.Impulse() | beam.ParDo(generate(schedule, origin, spec.restrictions))
    if spec.case.has_hot_key:
        pairs = events | beam.Map(lambda event: (0, event)).with_output_types(tuple[int, Any])
        events = pairs | beam.ParDo(work.KeyedWait(spec, origin))
    else:
        events |= beam.ParDo(work.Wait(spec, origin))
    query, windows = _QUERIES[spec.query]
    sinks = {"q1": sink.Bids(origin), "q6": sink.Sellers(origin, schedule)}
    query.load(events, windows) | beam.ParDo(sinks.get(spec.query, sink.Windowed(origin)))

    proto = pipeline.to_runner_api(default_environment=runner.default_environment(options))
    return runner.run_portable_pipeline(proto, options).job_id


def _submit_java(spec: plan.Spec, endpoint: str, folder: Path) -> str:
    options = {
        "job_name": spec.name,
        "job_endpoint": endpoint,
        "schedule": ",".join(map(str, Schedule(spec.profile).firsts)),
        "origin_file": folder / ORIGIN_FILE,
        "restrictions": spec.restrictions,
        "wait_micros": round(spec.case.wait * 1e6),
        **_SLIDING,
        **spec.job_options(),
    }
    flags = [f"--{_camel_case(name)}={value}" for name, value in options.items()]
    command = java.command("sponge.burst.HotItems", _java_jars(), java.CLIENT_FLAGS)
    return java.output_of([*command, *flags]).split()[-1]


@functools.cache
def _java_jars() -> list[Path]:
    """They are staged for every function, and the suite's model needs none of its libraries."""
    java.build()
    model = [jar for jar in java.libraries("suite") if jar.match("beam-sdks-java-nexmark-*")]
    return [java.RUNNER, *java.libraries("runner"), *model]


def _camel_case(name: str) -> str:
    return re.sub("_(.)", lambda match: match[1].upper(), name)
