"""What a release has stored opens whole. `tests/fixtures/record.py` has made the fixtures."""

import contextlib
import json
from pathlib import Path

import apache_beam as beam
import grpc
import pytest
from apache_beam.portability.api import beam_job_api_pb2 as job_api
from apache_beam.portability.api import beam_job_api_pb2_grpc as job_api_grpc
from apache_beam.runners.portability.portable_runner import PortableMetrics

import released_support as fixture
from kit import released
from kit.jobs import JobState
from kit.kafka import Broker
from kit.waiting import wait_for

pytestmark = pytest.mark.timeout(240)

RELEASE = Path(__file__).parents[1] / "fixtures" / "62383ef"
RECORDED_WITH_BEAM = "2.77.0"


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kafka")
    with contextlib.closing(Broker(folder, fixture.KAFKA_PORT)) as broker:
        yield broker


class OnlyJob:
    """The one job that a service has."""

    def __init__(self, service):
        self._jobs = job_api_grpc.JobServiceStub(grpc.insecure_channel(service.endpoint))
        (self.info,) = self._jobs.GetJobs(job_api.GetJobsRequest()).job_info
        self._service = service

    def wait_for(self, condition, what):
        def holds():
            assert self.state() != JobState.FAILED, self._service.logs(self.info.job_id)
            return condition()

        wait_for(holds, what)

    def state(self):
        return self._jobs.GetState(job_api.GetJobStateRequest(job_id=self.info.job_id)).state

    def drain(self):
        self._jobs.Drain(job_api.DrainJobRequest(job_id=self.info.job_id))
        self.wait_for(lambda: self.state() == JobState.DRAINED, "the drain")

    def counters(self):
        answer = self._jobs.GetJobMetrics(job_api.GetJobMetricsRequest(job_id=self.info.job_id))
        counters = PortableMetrics(answer).query()["counters"]
        return {each.key.metric.name: each.committed for each in counters}


def rows_in(folder, pattern):
    return [json.loads(line) for file in folder.glob(pattern) for line in file.open()]


@pytest.mark.parametrize("name", ["savepoint", "crash", "deterministic"])
def test_a_stream_goes_on_to_the_results_of_one_that_never_stopped(broker, tmp_path, name):
    if name != "savepoint" and beam.__version__ != RECORDED_WITH_BEAM:
        pytest.skip("Beam's harness refuses a stored pipeline that another version has made")
    released.unpack(RELEASE / f"{name}.tar.xz", tmp_path)
    kafka = json.loads((tmp_path / "kafka.json").read_text())
    released.make_topics(broker, name)
    source, so_far = f"{name}-in", broker.follow(f"{name}-out")
    released.restore_offsets(name, kafka["offsets"])
    # A job that reads one of these again fails, so the results show that its state has opened.
    broker.send(source, ["read before"] * kafka["sent"], partition=0, timestamp=1)
    released.send(broker, source, range(kafka["sent"], released.RECORDS))

    with released.ServiceIn(tmp_path) as service:
        if name == "savepoint":
            (saved,) = (service.store / "savepoints").iterdir()
            (tmp_path / fixture.STAGED).write_text("staged")
            pipeline = service.pipeline(
                "--streaming",
                f"--savepoint_path=savepoints/{saved.name}",
                f"--files_to_stage={tmp_path / fixture.STAGED}",
            )
            fixture.stream(pipeline, name)
            pipeline.run()
        job = OnlyJob(service)
        job.wait_for(lambda: broker.committed(name, source) == released.RECORDS, "the last offset")
        job.drain()

    expected = (RELEASE / "results.jsonl").read_text().splitlines()
    if name == "deterministic":
        expected = [line for line in expected if not line.startswith(('["Panes"', '["Alarm"'))]
    assert (tmp_path / "results").read_text().splitlines() == expected
    everything = list(range(released.RECORDS))
    assert sorted(row["n"] for row in rows_in(tmp_path, "out/part*")) == everything
    wait_for(lambda: len(kafka["written"]) + len(so_far()) >= released.RECORDS, "the sink")
    assert sorted(kafka["written"] + [int(value) for _, value in so_far()]) == everything


def test_a_batch_reads_the_rest_of_its_files(tmp_path):
    released.unpack(RELEASE / "batch.tar.xz", tmp_path)
    released.write_inputs(tmp_path)
    with released.ServiceIn(tmp_path) as service:
        job = OnlyJob(service)
        job.wait_for(lambda: job.state() == JobState.DONE, "the end")
    count = 3 * released.FILE_ROWS
    assert rows_in(tmp_path, "out/total*") == [{"c": count, "s": sum(range(count))}] * 3


def test_a_finished_job_is_remembered_and_its_profile_is_followed(tmp_path):
    released.unpack(RELEASE / "finished.tar.xz", tmp_path)
    (profile,) = (tmp_path / "profiles").iterdir()
    profile.touch()  # An old one is stale.
    with released.ServiceIn(tmp_path) as service:
        service.restart(slots=2)
        job = OnlyJob(service)
        assert (job.info.job_name, job.info.state) == ("fixture", JobState.DONE)
        assert job.counters()["pages"] == 200
        pipeline = service.pipeline()
        fixture.fan_out(pipeline)
        service.run(pipeline).wait_until_it_says("The profile spreads")
