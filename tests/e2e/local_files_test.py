"""A local path is read and written on the service's machine, never on a worker or in a function."""

import os
import subprocess

import apache_beam as beam
import pyarrow.parquet
import pytest
from apache_beam.io import fileio
from apache_beam.options.pipeline_options import PipelineOptions

from beam_sponge import transforms as native
from beam_sponge.program import find_program
from kit.cluster import Cluster
from kit.jobs import Run, gauge
from kit.programs import server
from kit.sources import Burst, endless
from kit.stateful import RATE
from kit.waiting import wait_for

needs_mounts = pytest.mark.skipif(not os.environ.get("SPONGE_OFFLINE"), reason="needs ci/offline")


def with_another_disk(folder):
    """Runs a command that sees an empty `folder`, as on another machine."""
    return ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', folder]


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "disk").mkdir()
    return tmp_path / "disk"


def write_in_every_way(numbers, disk):
    numbers |= beam.WindowInto(beam.window.FixedWindows(1))
    texts = numbers | beam.Map(str)
    texts | beam.io.WriteToText(f"{disk}/text/out", num_shards=4)
    texts | "Apart" >> beam.Reshuffle() | fileio.WriteToFiles(f"{disk}/fileio")
    rows = numbers | beam.Map(lambda n: beam.Row(n=int(n)))
    rows | native.WriteFiles(disk / "native" / "out", "parquet", shards=4)


def check(disk, count):
    for folder in ("text", "fileio"):
        lines = [line for it in disk.glob(f"{folder}/out*") for line in it.read_text().split()]
        assert sorted(map(int, lines)) == list(range(count)), folder
    table = pyarrow.parquet.read_table(disk / "native")
    assert sorted(table["n"].to_pylist()) == list(range(count))


@needs_mounts
def test_a_worker_gets_no_local_file(tmp_path, disk):
    class Apart(Cluster):
        def worker_command(self, *flags):
            return [*with_another_disk(disk), *super().worker_command(*flags)]

    for n in range(8):
        (disk / f"in{n}.csv").write_text(f"n\n{n}\n")
    with Apart(tmp_path / "data") as cluster:
        cluster.add()
        source = Burst(tmp_path, 2 * RATE, RATE)
        pipeline = cluster.pipeline("--streaming", "--max_bundle_size=20")
        write_in_every_way(pipeline | source.read(), disk)
        rows = pipeline | native.ReadCsv(disk / "in*.csv", "n BIGINT")
        rows | "Copy" >> native.WriteFiles(disk / "copy" / "out", "parquet", shards=4)
        run = cluster.run(pipeline)
        wait_for(lambda: gauge(run, "workers"), "the worker")
        source.begin()
        assert run.result.wait_until_finish() == "DONE"
        assert run.count("worker_steps") > 0
    check(disk, 2 * RATE)
    assert sorted(pyarrow.parquet.read_table(disk / "copy")["n"].to_pylist()) == list(range(8))


@needs_mounts
@pytest.mark.conformance
def test_a_function_gets_no_local_file(tmp_path, disk):
    command = [find_program(), "local-cloud", "--listen=127.0.0.1:0", "--exit-with-stdin"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*with_another_disk(disk), *command], **pipes) as cloud:
        address = cloud.stdout.readline().removeprefix("Listening on ").strip()
        with server("serve", "--slots=1", f"--local-cloud={address}") as endpoint:
            flags = ["--runner=beam_sponge.SpongeRunner", f"--job_endpoint={endpoint}"]
            flags += ["--streaming", "--warm_functions=2", "--max_functions=3"]
            pipeline = beam.Pipeline(options=PipelineOptions(flags))
            source = Burst(tmp_path, 8 * RATE, RATE, cost=0.012)
            write_in_every_way(pipeline | source.read(), disk)
            run = Run(pipeline, endpoint)
            run.wait_until_it_says("warm.")
            source.begin()
            assert run.result.wait_until_finish() == "DONE"
            assert run.count("offloaded_bundles") > 0
    check(disk, 8 * RATE)


def test_explain_names_the_stages_that_stay(sponge, tmp_path):
    pipeline = sponge.pipeline("--streaming")
    numbers = pipeline | endless() | beam.WindowInto(beam.window.FixedWindows(1))
    numbers | "Here" >> beam.io.WriteToText(f"{tmp_path}/out", num_shards=2)
    numbers | "There" >> beam.io.WriteToText("s3://bucket/out", num_shards=2)
    rows = numbers | beam.Map(lambda n: beam.Row(n=int(n)))
    rows | "Native" >> native.WriteFiles(tmp_path / "out", "csv")
    (saved := tmp_path / "pipeline.pb").write_bytes(pipeline.to_runner_api().SerializeToString())
    plan = subprocess.run([find_program(), "explain", saved], capture_output=True, text=True)
    remarks = [line for line in plan.stdout.splitlines() if "stays on the service's" in line]
    steps = {line.split('"')[1] for line in remarks}
    assert {step.split("/")[0] for step in steps} == {"Here", "Native"}, plan.stderr
    assert {"WriteWindowedBundles", "FinalizeWrite", "Publish"} <= {
        step.split("/")[-1] for step in steps
    }
    assert not [step for step in steps if "RoundRobin" in step or "PairInit" in step]
