"""Watches a running job: its state, messages, metrics and checkpoints."""

import contextlib
import threading

import apache_beam as beam
import grpc
from apache_beam.portability.api import beam_job_api_pb2 as job_api
from apache_beam.portability.api import beam_job_api_pb2_grpc as job_api_grpc

from kit.programs import program
from kit.waiting import wait_for

JobState = job_api.JobState


def metric(result, kind, name):
    """The job's metrics of one kind and name."""
    return result.metrics().query(beam.metrics.MetricsFilter().with_name(name))[kind]


def count(result, name):
    """The total of a job's counters with that name."""
    return sum(each.committed or 0 for each in metric(result, "counters", name))


def job_log(service, result):
    return program("jobs", "logs", result.job_id, f"--endpoint={service.endpoint}").stdout


def gauge(run, name):
    return next((each.committed.value for each in metric(run.result, "gauges", name)), None)


class Run:
    """A running job, and its messages so far."""

    def __init__(self, pipeline, endpoint):
        self.result = pipeline.run()
        self.messages = []
        jobs = job_api_grpc.JobServiceStub(grpc.insecure_channel(endpoint))
        newest = jobs.GetJobs(job_api.GetJobsRequest()).job_info[-1]
        stream = jobs.GetMessageStream(job_api.JobMessagesRequest(job_id=newest.job_id))
        threading.Thread(target=self._follow, args=(stream,), daemon=True).start()

    def _follow(self, stream):
        with contextlib.suppress(grpc.RpcError):
            for entry in stream:
                self.messages.append(entry.message_response.message_text)

    def said(self, words):
        return [message for message in list(self.messages) if words in message]

    def wait_until_it_says(self, words):
        return wait_for(lambda: self.said(words), f"a message with {words!r}")[0]

    def count(self, name):
        """The committed total of a counter."""
        return sum(each.committed or 0 for each in metric(self.result, "counters", name))


def has_contact(run):
    """False while the client has not found a restarted service."""
    try:
        return run.result.state
    except RuntimeError:
        return False


def checkpoint(run, counter="checkpoints", least=0):
    """Waits until a counter has reached `least`, and then for a checkpoint that covers that."""
    wait_for(lambda: has_contact(run), "the service")
    wait_for(lambda: run.count(counter) >= least, f"{counter} to reach {least}")
    before = run.count("checkpoints")
    wait_for(lambda: run.count("checkpoints") >= before + 2, "two more checkpoints")
