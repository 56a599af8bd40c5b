"""Runs a Python pipeline that has a Java transform in its middle, and checks what it writes.

Usage: mixed_languages.py JOB_ENDPOINT JAVA_COMMAND...

The Java command lacks only a main class. Its class path is staged for the Java worker.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms.external import JavaExternalTransform
from apache_beam.transforms.window import FixedWindows, GlobalWindows, TimestampedValue

LINES = [("to be or", 1), ("not to be", 2), ("to sleep", 11)]
COUNTS = ["0 be 2", "0 not 1", "0 or 1", "0 to 2", "10 sleep 1", "10 to 1"]


def count_words(job_endpoint: str, expansion_service: str, output: Path) -> None:
    count = JavaExternalTransform("org.apache.beam.sdk.transforms.Count", expansion_service)
    options = PipelineOptions(
        ["--runner=PortableRunner", f"--job_endpoint={job_endpoint}", "--environment_type=LOOPBACK"]
    )
    with beam.Pipeline(options=options) as pipeline:
        (
            pipeline
            | beam.Create(LINES)
            | beam.MapTuple(TimestampedValue)
            | beam.WindowInto(FixedWindows(10))
            | beam.FlatMap(str.split).with_output_types(str)
            | "Count in Java" >> count.perElement()
            | beam.MapTuple(lambda word, n, w=beam.DoFn.WindowParam: f"{int(w.start)} {word} {n}")
            | "Leave the windows" >> beam.WindowInto(GlobalWindows())
            | beam.io.WriteToText(str(output), shard_name_template="")
        )


def main(job_endpoint: str, *java: str) -> None:
    command = [
        *java,
        "sponge.conformance.LoopbackExpansionService",
        "--javaClassLookupAllowlistFile=*",
        "--defaultEnvironmentType=PROCESS",
        "--defaultEnvironmentConfig=" + json.dumps({"command": os.environ["SPONGE_BIN"]}),
    ]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as jvm,
        tempfile.TemporaryDirectory() as directory,
    ):
        address = jvm.stdout.readline().strip()
        if not address:
            sys.exit("The expansion service did not start.")
        output = Path(directory, "counts")
        count_words(job_endpoint, address, output)
        counts = sorted(output.read_text().splitlines())
    if counts != COUNTS:
        sys.exit(f"Expected {COUNTS}, got {counts}")


if __name__ == "__main__":
    main(*sys.argv[1:])
