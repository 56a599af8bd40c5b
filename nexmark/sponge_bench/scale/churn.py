"""Many small jobs on one service, in a row and at once: what it keeps of them."""

import functools
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import apache_beam as beam
import grpc
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_job_api_pb2 as job_api
from apache_beam.portability.api import beam_job_api_pb2_grpc as job_api_grpc
from apache_beam.transforms import environments

from beam_sponge import pool
from beam_sponge.program import find_program
from sponge_bench.common import tables
from sponge_bench.common.cluster import Cluster

_JOBS = 1000
_AT_ONCE = 20
_READINGS = 5
# The other jobs use threads of this process, which start in a hundredth of the time.
_PROCESS_EVERY = 50


def _request(environment: environments.Environment) -> job_api.PrepareJobRequest:
    pipeline = beam.Pipeline(runner="beam_sponge.SpongeRunner")
    pipeline | beam.Impulse() | beam.WithKeys(len) | beam.GroupByKey() | beam.Map(repr)
    proto = pipeline.to_runner_api(default_environment=environment)
    return job_api.PrepareJobRequest(job_name="churn", pipeline=proto)


def _run(jobs: job_api_grpc.JobServiceStub, request: job_api.PrepareJobRequest) -> None:
    prepared = jobs.Prepare(request)
    job = jobs.Run(job_api.RunJobRequest(preparation_id=prepared.preparation_id))
    *_, last = jobs.GetStateStream(job_api.GetJobStateRequest(job_id=job.job_id))
    if last.state != job_api.JobState.DONE:
        raise RuntimeError(f"{job.job_id} ended as {job_api.JobState.Enum.Name(last.state)}.")


def _reading(cluster: Cluster, after: str) -> str:
    time.sleep(1)  # Connections close after their job has ended.
    service = cluster.service
    megabytes, children = service.memory_info().rss >> 20, len(service.children(recursive=True))
    return tables.row([after, megabytes, service.num_fds(), children])


def measure(scale: float) -> Iterator[str]:
    with (
        Cluster("--slots=1") as cluster,
        grpc.insecure_channel(cluster.endpoint) as channel,
        pool.serve(pool.thread_pool(PipelineOptions([]))) as threads,
    ):
        run = functools.partial(_run, job_api_grpc.JobServiceStub(channel))
        able = environments.python_sdk_capabilities()
        url, params = threads.endpoint.url, dict(threads.params)
        in_threads = _request(environments.ExternalEnvironment(url, params, capabilities=able))
        in_a_process = _request(environments.ProcessEnvironment(find_program(), capabilities=able))

        yield tables.head("after", "MB", "descriptors", "child processes")
        stretch = max(1, round(_JOBS * scale / _READINGS))
        for number in range(1, stretch * _READINGS + 1):
            run(in_threads if number % _PROCESS_EVERY else in_a_process)
            if number % stretch == 0:
                yield _reading(cluster, f"{number} jobs in a row")
        for round_ in ("", " again"):
            with ThreadPoolExecutor(_AT_ONCE) as clients:
                list(clients.map(run, [in_a_process] * _AT_ONCE))
            yield _reading(cluster, f"{_AT_ONCE} at once{round_}")
