"""Seeded kills and rescales against a Java stream with every kind of state.

`SpongeRunner` submits it and exits. The service and its workers start its SDK processes.
"""

import contextlib
import random
import subprocess
from concurrent.futures import Future
from pathlib import Path

import grpc
import pytest
from apache_beam.portability.api import beam_job_api_pb2 as job_api
from apache_beam.portability.api import beam_job_api_pb2_grpc as job_api_grpc

from beam_sponge.result import SpongeResult
from chaos.faults import Faults
from kit.cluster import Cluster
from kit.jobs import gauge, has_contact
from kit.outputs import results
from kit.stateful import KEYS, RATE, expected_of_every_kind
from kit.waiting import wait_for

pytestmark = [pytest.mark.chaos, pytest.mark.timeout(600)]

# The numbers that the source gets before each fault, and once more at the end.
FAULTS, PORTION = 5, 7 * RATE
COUNT = (FAULTS + 1) * PORTION


class JavaPipeline:
    """The stream in `java/`, whose source reads as far as it is allowed."""

    def __init__(self, endpoint, folder):
        self._endpoint, self._limit = endpoint, folder / "limit"
        self.allow(0)

    def allow(self, count):
        draft = self._limit.with_suffix(".draft")
        draft.write_text(str(count))
        draft.rename(self._limit)

    def run(self):
        flags = [f"--jobEndpoint={self._endpoint}", "--streaming", "--checkpointInterval=0.2"]
        flags += [f"--limitFile={self._limit}", f"--count={COUNT}", f"--rate={RATE}"]
        flags += [f"--keys={KEYS}", "--bundleRetries=100"]
        subprocess.run([Path(__file__).parent / "java/run", "submit", *flags], check=True)
        resources = contextlib.ExitStack()
        channel = resources.enter_context(grpc.insecure_channel(self._endpoint))
        jobs = job_api_grpc.JobServiceStub(channel)
        (job,) = jobs.GetJobs(job_api.GetJobsRequest()).job_info
        return SpongeResult(
            jobs,
            job.job_id,
            resources,
            tethered=False,
            may_restart=True,
            start_failure=Future(),
            progress=None,
        )


def wait_until_at_work(run, count):
    """A JVM takes seconds to start, and a fault that came sooner would find nothing under way."""
    wait_for(lambda: has_contact(run), "the service")
    wait_for(lambda: gauge(run, "workers") == 1, "the worker's SDK")
    wait_for(lambda: run.count("tuned") >= count, f"{count} elements on a tuned state channel")


@pytest.mark.parametrize("seed", range(2))
def test_no_fault_loses_or_doubles_an_element(tmp_path, monkeypatch, seed):
    # No JVM lives until the optimising compiler pays off.
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")
    rng = random.Random(seed)
    with Cluster(tmp_path / "data") as cluster:
        cluster.add()
        pipeline = JavaPipeline(cluster.endpoint, tmp_path)
        run = cluster.run(pipeline)
        for number, fault in enumerate(rng.sample(Faults(rng, cluster).menu(), FAULTS)):
            wait_until_at_work(run, 0)
            pipeline.allow((number + 1) * PORTION)
            wait_until_at_work(run, number * PORTION + rng.randrange(RATE, PORTION - RATE))
            print(fault.__name__, "after", run.count("tuned"), "elements")
            fault()
        pipeline.allow(COUNT)
        wait_for(lambda: has_contact(run), "the service")
        assert results(run) == expected_of_every_kind(COUNT)
        assert run.count("tuned") == COUNT
        assert all(run.count(name) for name in ("rollbacks", "lanes_moved", "worker_steps"))
