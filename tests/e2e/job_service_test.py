"""The job service's calls, and the life of `beam-sponge serve`."""

import os
import signal
import subprocess
import sys

import apache_beam as beam
import grpc
import psutil
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_job_api_pb2 as job_api
from apache_beam.testing.util import assert_that, equal_to

from beam_sponge.program import find_program
from kit.jobs import JobState
from kit.programs import process_flags
from kit.sources import endless
from kit.waiting import PATIENCE, wait_for


def test_many_jobs_run_at_once(sponge, journal):
    # More jobs than slots, none of which ends by itself.
    results = []
    for name in range(6):
        pipeline = sponge.pipeline("--streaming")
        pipeline | endless() | beam.Map(lambda n, name=name: journal.write([name, n]))
        results.append(pipeline.run())
    for name in range(6):
        journal.wait_for([name, 0])

    with sponge.pipeline() as p:
        assert_that(p | beam.Create(range(100)) | beam.CombineGlobally(sum), equal_to([4950]))

    assert results[0].cancel() == "CANCELLED"
    assert [result.state for result in results[1:]] == ["RUNNING"] * 5
    assert [result.cancel() for result in results[1:]] == ["CANCELLED"] * 5


def test_cancel_stops_a_busy_sdk_process(sponge, journal):
    def hang(_):
        journal.write(os.getpid())
        signal.pause()

    pipeline = sponge.stock_pipeline(*process_flags(find_program()))
    pipeline | beam.Create([0]) | beam.Map(hang)
    result = pipeline.run()
    (pid,) = wait_for(journal.read, "the job to start")
    result.cancel()
    wait_for(lambda: result.state == "CANCELLED", "the job to be cancelled")
    wait_for(lambda: not psutil.pid_exists(pid), "the SDK process to end")


def test_a_running_job_s_states_are_streamed(sponge, journal):
    pipeline = sponge.pipeline("--job_name=watched")
    pipeline | beam.Create(["go"]) | beam.Map(journal.wait_for)
    result = pipeline.run()
    assert result.wait_until_finish(duration=10) in ("STARTING", "RUNNING")

    request = job_api.GetJobStateRequest(job_id=result.job_id)
    states = (event.state for event in sponge.jobs.GetStateStream(request, timeout=PATIENCE))
    assert JobState.RUNNING in states
    listed = {job.job_id: job for job in sponge.jobs.GetJobs(job_api.GetJobsRequest()).job_info}
    assert listed[result.job_id].job_name == "watched"
    assert listed[result.job_id].state == JobState.RUNNING

    journal.write("go")
    assert list(states) == [JobState.DONE]
    assert result.wait_until_finish() == "DONE"


def test_an_ended_job_keeps_its_messages_pipeline_and_state(sponge):
    pipeline = sponge.pipeline()
    pipeline | beam.Create([0]) | "Divide" >> beam.Map(lambda n: 1 / n)
    result = pipeline.run()
    with pytest.raises(RuntimeError):
        result.wait_until_finish()

    job = {"job_id": result.job_id}
    events = list(sponge.jobs.GetMessageStream(job_api.JobMessagesRequest(**job), timeout=PATIENCE))
    (error,) = (
        event.message_response.message_text
        for event in events
        if event.message_response.importance == job_api.JobMessage.JOB_MESSAGE_ERROR
    )
    assert "ZeroDivisionError" in error
    assert events[-1].state_response.state == JobState.FAILED

    kept = sponge.jobs.GetPipeline(job_api.GetJobPipelineRequest(**job)).pipeline
    assert "Divide" in {each.unique_name for each in kept.components.transforms.values()}
    assert sponge.jobs.Cancel(job_api.CancelJobRequest(**job)).state == JobState.FAILED


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("GetState", job_api.GetJobStateRequest(job_id="unknown")),
        ("GetJobMetrics", job_api.GetJobMetricsRequest(job_id="unknown")),
        ("Cancel", job_api.CancelJobRequest(job_id="unknown")),
        ("Drain", job_api.DrainJobRequest(job_id="unknown")),
        ("Run", job_api.RunJobRequest(preparation_id="unknown")),
    ],
)
def test_an_unknown_id_is_not_found(sponge, method, message):
    with pytest.raises(grpc.RpcError) as raised:
        getattr(sponge.jobs, method)(message)
    assert raised.value.code() == grpc.StatusCode.NOT_FOUND


def test_options_are_described(sponge):
    response = sponge.jobs.DescribePipelineOptions(job_api.DescribePipelineOptionsRequest())
    options = {option.name: option for option in response.options}
    assert options.keys() >= {
        "latency_target",
        "max_bundle_size",
        "bundle_retries",
        "sdk_start_timeout",
    }
    assert all(option.description for option in options.values())
    assert options["bundle_retries"].type == job_api.PipelineOptionType.INTEGER
    assert options["bundle_retries"].default_value == "3"


def test_max_bundle_size_is_kept(sponge):
    class BundleSizes(beam.DoFn):
        def start_bundle(self):
            self.size = 0

        def process(self, _):
            self.size += 1
            yield self.size

    with sponge.pipeline("--max_bundle_size=7") as p:
        sizes = p | beam.Create(range(2000)) | beam.ParDo(BundleSizes())
        assert_that(
            sizes | beam.CombineGlobally(max) | beam.Map(lambda n: n <= 7), equal_to([True])
        )


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, None], ids=["INT", "TERM", "EOF"])
def test_a_stopped_service_leaves_nothing(script, journal, stop):
    with subprocess.Popen(
        [find_program(), "serve", "--listen", "127.0.0.1:0", "--slots", "1", "--exit-with-stdin"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**script.env, "SPONGE_PYTHON": sys.executable},
        text=True,
    ) as service:
        endpoint = service.stdout.readline().removeprefix("Listening on ").strip()
        flags = ["--runner=beam_sponge.SpongeRunner", f"--job_endpoint={endpoint}"]
        pipeline = beam.Pipeline(options=PipelineOptions(flags + process_flags(find_program())))
        pipeline | beam.Create([0]) | beam.Map(lambda n: journal.write(n) or signal.pause())
        pipeline.run()
        journal.wait_for(0)
        if stop:
            service.send_signal(stop)
        else:
            service.stdin.close()
        service.wait(PATIENCE)
    wait_for(lambda: not script.processes(), "the SDK process to end")
    assert script.leftovers() == []


def test_a_port_in_use_is_named(sponge):
    command = [find_program(), "serve", "--listen", sponge.endpoint]
    second = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert second.returncode != 0
    assert sponge.endpoint in second.stderr
