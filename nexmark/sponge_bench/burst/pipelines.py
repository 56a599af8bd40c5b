"""Builds a query's pipeline and submits it, through the Python SDK or the Java SDK."""

import functools
import re
from pathlib import Path

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability import common_urns
from apache_beam.testing.benchmarks.nexmark.queries import (
    query1,
    query4,
    query5,
    query6,
    query7,
    query8,
)

from beam_sponge import SpongeRunner
from sponge_bench.burst import plan, sink
from sponge_bench.common import java
from sponge_bench.generator.origin import Origin
from sponge_bench.generator.schedule import Profile, Schedule
from sponge_bench.generator.source import Generate

ORIGIN_FILE, WARM_UP_FILE = "origin", "warm-up"
# Events that a Java job plays first, so that its code is compiled.
JAVA_WARM_UP = Profile("steady", rate=400_000, factor=1, lead=6, burst=0, tail=0)
# For its workers. The quick compiler alone is done within the warm-up, where the other would eat
# into a quota.
JAVA_FLAGS = "-XX:TieredStopAtLevel=1 -XX:ParallelGCThreads=1 -Xms256m -Xmx1500m"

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
            f"--job_name={spec.name}",
            f"--job_endpoint={endpoint}",
            # The service starts the SDKs, so they come under its quota.
            "--environment_type=PROCESS",
            f"--environment_options=process_command={program}",
            "--experiments=disable_logging_submission_environment",
            *(f"--{name}={value}" for name, value in spec.job_options().items()),
        ]
    )
    runner = SpongeRunner()
    pipeline = beam.Pipeline(runner, options)
    schedule, origin = Schedule(spec.profile), Origin(folder / ORIGIN_FILE)
    source = Generate(schedule, origin, spec.restrictions, spec.pause_ms)
    events = pipeline | beam.Impulse() | beam.ParDo(source)
    query, windows = _QUERIES[spec.query]
    sinks = {"q1": sink.Bids(origin), "q6": sink.Sellers(origin, schedule)}
    query.load(events, windows) | beam.ParDo(sinks.get(spec.query, sink.Windowed(origin)))

    proto = pipeline.to_runner_api(default_environment=runner.default_environment(options))
    if spec.case == plan.RAW:
        # With no URN, a combine is a plain composite that groups the raw values.
        for transform in proto.components.transforms.values():
            if transform.spec.urn == common_urns.composites.COMBINE_PER_KEY.urn:
                transform.ClearField("spec")
    return runner.run_portable_pipeline(proto, options).job_id


def _submit_java(spec: plan.Spec, endpoint: str, folder: Path) -> str:
    def ticks(profile: Profile) -> str:
        return ",".join(map(str, Schedule(profile).firsts))

    options = {
        "job_name": spec.name,
        "job_endpoint": endpoint,
        "schedule": ticks(spec.profile),
        "origin_file": folder / ORIGIN_FILE,
        "restrictions": spec.restrictions,
        "pause_millis": spec.pause_ms,
        **_SLIDING,
        **spec.job_options(),
    }
    if spec.system != plan.REFERENCE:
        options |= {"warm_up_schedule": ticks(JAVA_WARM_UP), "warm_up_file": folder / WARM_UP_FILE}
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
