"""Native stages in functions, on workers, and through the loss of one."""

import signal

import apache_beam as beam
import pytest

from beam_sponge import transforms as native
from kit.cluster import Cluster
from kit.jobs import checkpoint, gauge
from kit.outputs import Collect, results
from kit.sources import Burst
from kit.stateful import RATE
from kit.waiting import wait_for


def running_sums(pipeline, source):
    """Has both kinds of state: rows that wait for their order, and partial aggregates."""
    (
        pipeline
        | source.read()
        | beam.Map(lambda n: beam.Row(n=int(n)))
        | "Pairs" >> native.Aggregate("sum(n) AS pair", group_by="n % 5 AS k", count=2, every=1)
        | beam.WindowInto(beam.window.FixedWindows(1))
        | "Seconds" >> native.Aggregate("sum(pair) AS total", group_by="k")
        | beam.Map(list)
        | beam.ParDo(Collect())
    )


def expected(count):
    return sorted(
        [k, sum(n + max(n - 5, 0) for n in range(first + k, first + RATE, 5))]
        for first in range(0, count, RATE)
        for k in range(5)
    )


def test_state_on_a_worker_survives_its_loss(tmp_path):
    with Cluster(tmp_path / "data") as cluster:
        source, pipeline = Burst(tmp_path, 1600, RATE, held=True), cluster.pipeline("--streaming")
        running_sums(pipeline, source)
        worker, run = cluster.add(), cluster.run(pipeline)
        wait_for(lambda: gauge(run, "workers"), "the worker")
        source.begin()
        checkpoint(run, "worker_steps", 20)
        checkpoint(run, "result_count", 5)
        cluster.remove(worker, signal.SIGKILL)
        source.release()
        assert results(run) == expected(1600)


@pytest.mark.conformance
def test_a_native_stage_offloads(cloud, tmp_path):
    source, pipeline = Burst(tmp_path, 2000, RATE), cloud.pipeline()
    heavy = "array_length(array_distinct(range(n, n + 40000))) AS work"
    (
        pipeline
        | source.read()
        | beam.Map(lambda n: beam.Row(n=int(n)))
        | native.Functor(["n", heavy])
        | beam.WindowInto(beam.window.FixedWindows(1))
        | native.Aggregate(["min(n) AS first", "sum(work) AS work"])
        | beam.Map(list)
        | beam.ParDo(Collect())
    )
    run = cloud.run(pipeline)
    source.begin()
    assert results(run) == [[first, RATE * 40000] for first in range(0, 2000, RATE)]
    assert run.said("The first offloaded bundle has committed.")
