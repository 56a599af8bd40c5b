"""A stream that has acknowledged input goes on from its checkpoint when it is run again."""

import os
import signal
import subprocess
import time

import apache_beam as beam
import pytest
from apache_beam.portability.api import beam_job_api_pb2 as job_api

from beam_sponge.program import find_program
from kit.jobs import JobState
from kit.message_queue import Queue
from kit.services import DurableService, Service
from kit.sources import Burst
from kit.stateful import RATE
from kit.waiting import wait_for

# It counts messages in a window that only a drain closes, which the file `drain` asks for.
COUNTER = """
    import argparse
    from kit.message_queue import Queue

    parser = argparse.ArgumentParser()
    parser.add_argument("--queue", default="queue")
    own, rest = parser.parse_known_args()
    p = beam.Pipeline(options=PipelineOptions([*rest, "--streaming", "--sponge_slots=1"]))
    Queue(own.queue).count(p, os.environ.get("COUNT_AS", "Count"))
    result = p.run()
    while not os.path.exists("drain") and result.wait_until_finish(50) in ("STARTING", "RUNNING"):
        pass
    result.drain()
    result.wait_until_finish()
"""


@pytest.fixture
def store(script, tmp_path):
    script.env["XDG_STATE_HOME"] = str(tmp_path / "state")
    return tmp_path / "state" / "beam-sponge" / "store"


def stored_jobs(store):
    return [*store.glob("jobs/*"), *store.glob("streams/*")]


def start(script, queue, count, *flags):
    queue.send(count)
    process = script.start(COUNTER, *flags)
    queue.wait_until_empty()
    return process


def drain(script, queue, process):
    """Returns the count of the job, and what its program has said."""
    (script.folder / "drain").touch()
    _, errors = process.communicate()
    assert process.returncode == 0, errors
    (script.folder / "drain").unlink()
    return queue.take_result(), errors


def kill(process):
    process.kill()
    process.communicate()


def service_of(script):
    return next(it for it in script.processes() if "serve" in it.cmdline())


def test_every_way_of_stopping_loses_nothing_and_a_drain_ends_it(script, store):
    queue = Queue(script.folder / "queue")
    stops = [
        lambda process: process.kill(),
        lambda process: process.terminate(),
        lambda process: os.killpg(process.pid, signal.SIGINT),
        lambda _: service_of(script).kill(),
    ]
    for stop in stops:
        process = start(script, queue, 10)
        stop(process)
        process.wait()

    process = start(script, queue, 10, "--bundle_retries=0")
    queue.poison()
    assert "poison" in process.communicate()[1]
    queue.cure()

    count, said = drain(script, queue, start(script, queue, 10, "--latency_target", "2"))
    assert count == 60
    assert "Resuming from the checkpoint" in said
    assert stored_jobs(store) == []
    assert script.leftovers() == []

    count, said = drain(script, queue, start(script, queue, 3))
    assert count == 3
    assert "Resuming" not in said


def test_a_changed_pipeline_is_refused_and_other_streams_share_nothing(script, store):
    queue, other = Queue(script.folder / "queue"), Queue(script.folder / "other")
    kill(start(script, queue, 10))
    assert drain(script, other, start(script, other, 3, "--queue=other"))[0] == 3

    script.env["COUNT_AS"] = "Tally"
    _, errors = script.run(COUNTER, status=1)
    for words in ("drain it", "transform_name_mapping", "start_afresh", '"Count'):
        assert words in errors
    renames = '--transform_name_mapping={"Count": "Tally"}'
    kill(start(script, queue, 5, renames))
    assert drain(script, queue, start(script, queue, 1, renames))[0] == 16

    kill(start(script, queue, 10))
    assert drain(script, queue, start(script, queue, 2, "--start_afresh"))[0] == 2
    assert stored_jobs(store) == []


def run_until_read(sponge, queue, count):
    queue.send(count)
    pipeline = sponge.pipeline("--streaming", "--bundle_retries=0")
    queue.count(pipeline)
    result = pipeline.run()
    queue.wait_until_empty()
    return result


def test_the_cases_of_a_test_share_nothing(sponge, tmp_path):
    queue = Queue(tmp_path / "queue")

    def case_that_fails():
        result = run_until_read(sponge, queue, 10)
        queue.poison()
        with pytest.raises(RuntimeError, match="poison"):
            result.wait_until_finish()
        queue.cure()

    case_that_fails()
    run_until_read(sponge, queue, 5).cancel()
    result = run_until_read(sponge, queue, 2)
    result.drain()
    result.wait_until_finish()
    assert queue.take_result() == 2


@pytest.mark.parametrize("count", [3, 4])
def test_the_cases_of_a_parametrized_test_share_nothing(sponge, tmp_path, count):
    queue = Queue(tmp_path)

    first = run_until_read(sponge, queue, count)
    first.drain()
    first.wait_until_finish()
    assert queue.take_result() == count
    second = run_until_read(sponge, queue, count)
    queue.poison()  # This leaves a checkpoint, which the next case must not find.
    with pytest.raises(RuntimeError, match="poison"):
        second.wait_until_finish()


def test_a_plain_service_resumes_its_stream_and_a_rerun_takes_that_over(script, store, tmp_path):
    queue = Queue(script.folder / "queue")
    env = {"XDG_STATE_HOME": script.env["XDG_STATE_HOME"]}
    with DurableService(None, env=env) as service:
        flags = [
            f"--job_endpoint={service.endpoint}",
            "--environment_type=PROCESS",
            f"--environment_options=process_command={find_program()}",
        ]
        kill(start(script, queue, 10, *flags))
        service.restart(signal.SIGTERM)
        queue.send(5)
        queue.wait_until_empty()
        process = script.start(COUNTER, *flags)
        assert "Resuming" in next(line for line in process.stderr if "checkpoint" in line)
        queue.send(1)
        queue.wait_until_empty()
        assert drain(script, queue, process)[0] == 16
    assert stored_jobs(store) == []


def test_a_hangup_repeats_no_side_effect(tmp_path, journal):
    source = Burst(tmp_path, 3 * RATE, RATE, held=True)
    with DurableService(None, env={"XDG_STATE_HOME": str(tmp_path)}) as service:
        pipeline = service.pipeline("--streaming", "--checkpoint_interval=1000")
        pipeline | source.read() | beam.Map(journal.write)
        result = pipeline.run()
        source.begin()
        wait_for(lambda: len(journal.read()) > RATE // 2, "some elements")
        service.stop(signal.SIGHUP)
        assert service.process.returncode == 0
        service.start()
        source.release()
        assert result.wait_until_finish() == "DONE"
    assert sorted(journal.read()) == list(range(3 * RATE))


def test_a_service_under_nohup_stays():
    command = ["nohup", find_program(), "serve", "--listen=127.0.0.1:0", "--ui=off"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes) as service:
        endpoint = service.stdout.readline().split()[-1].decode()
        service.send_signal(signal.SIGHUP)
        listing = [find_program(), "jobs", "list", f"--endpoint={endpoint}"]
        subprocess.run(listing, check=True, capture_output=True)
        service.kill()
        assert b"service stops" not in service.stderr.read()


STARTING = """
    from apache_beam.transforms.periodicsequence import PeriodicImpulse

    p = beam.Pipeline(options=PipelineOptions(streaming=True))
    p | PeriodicImpulse(time.time(), fire_interval=3600) | beam.Map(str)
    print("built", flush=True)
    p.run().wait_until_finish()
"""


def test_a_launcher_that_is_killed_as_its_workers_start_leaves_no_job(script):
    with Service() as service:
        process = script.start(STARTING, f"--job_endpoint={service.endpoint}", "--fresh_workers")

        def states():
            return [job.state for job in service.jobs.GetJobs(job_api.GetJobsRequest()).job_info]

        wait_for(lambda: any("beam_sponge.worker" in it.cmdline() for it in script.processes()), "")
        kill(process)
        wait_for(lambda: states() == [JobState.FAILED], "the job to end")
    wait_for(lambda: not script.leftovers(), "the script's processes and files to go")


@pytest.mark.conformance
@pytest.mark.parametrize("delay", [0.0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.8, 1.2])
def test_a_launcher_that_is_killed_at_any_moment_leaves_nothing(script, store, delay):
    process = script.start(STARTING)
    process.stdout.readline()
    time.sleep(delay)
    kill(process)
    wait_for(lambda: not script.leftovers(), "the script's processes and files to go")
    assert stored_jobs(store) == []


def test_without_a_store_only_a_stream_that_acknowledges_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with Service(env={"XDG_STATE_HOME": str(tmp_path / "file")}) as service:
        pipeline = service.pipeline("--streaming")
        Queue(tmp_path / "queue").count(pipeline)
        with pytest.raises(RuntimeError, match="XDG_STATE_HOME"):
            pipeline.run()
        source = Burst(tmp_path, 4, RATE)
        source.begin()
        with service.pipeline("--streaming") as pipeline:
            pipeline | source.read()
