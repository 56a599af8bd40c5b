"""What the offload tests share: a service with a stand-in for Lambda, and a source that bursts."""

import contextlib
import json
import os
import subprocess
import threading
import time
import urllib.request
from pathlib import Path

import apache_beam as beam
import grpc
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_job_api_pb2 as job_api
from apache_beam.portability.api import beam_job_api_pb2_grpc as job_api_grpc
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.timestamp import Duration, Timestamp

from beam_sponge.program import find_program
from support import metric, wait_for


@contextlib.contextmanager
def server(*arguments, env=None):
    command = [find_program(), *arguments, "--listen=127.0.0.1:0", "--exit-with-stdin"]
    env = {**os.environ, "SPONGE_PYTHON_MAIN": "beam_sponge.worker", **(env or {})}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env
    ) as process:
        yield process.stdout.readline().removeprefix("Listening on ").strip()
        process.stdin.close()
        process.wait()


def call(address, method, route, body=None):
    """One of the stand-in's own routes."""
    request = urllib.request.Request(
        f"http://{address}/sponge/{route}",
        data=None if body is None else json.dumps(body).encode(),
        headers={"Content-Type": "application/json"},
        method=method,
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return json.loads(reply.read() or "null")


class Cloud(contextlib.ExitStack):
    """`local-cloud`, and a service of one slot that offloads to it."""

    def __init__(self, *flags, function_env=None):
        super().__init__()
        self.address = self.enter_context(server("local-cloud", *flags, env=function_env))
        serve = server("serve", "--slots=1", f"--local-cloud={self.address}")
        self.endpoint = self.enter_context(serve)

    def call(self, method, route, body=None):
        return call(self.address, method, route, body)

    def open_invocations(self):
        return sum(each["end"] is None for each in self.call("GET", "invocations"))

    def pipeline(self, *flags):
        ours = ["--runner=beam_sponge.SpongeRunner", f"--job_endpoint={self.endpoint}"]
        limits = ["--streaming", "--warm_functions=2", "--max_functions=3"]
        return beam.Pipeline(options=PipelineOptions([*ours, *limits, *flags]))

    def run(self, pipeline):
        return Run(pipeline, self.endpoint)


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


def in_function():
    return "AWS_LAMBDA_FUNCTION_NAME" in os.environ


def toil(name, seconds):
    """Is busy without using the CPU, and counts where."""
    time.sleep(seconds)
    beam.metrics.Metrics.counter("test", f"{name}_{'away' if in_function() else 'home'}").inc()


class Burst(beam.DoFn, beam.RestrictionProvider):
    """The numbers below `count`, due at `rate` a second from when `begin` is called.

    Number n is in partition n % `partitions`. Reading it takes `cost` seconds. A source that is
    `held` keeps its last number until `release` is called.
    """

    def __init__(self, folder, count, rate, partitions=4, cost=0.0, held=False):
        self._origin_file = Path(folder).absolute() / "origin"
        self._count, self._rate, self._partitions, self._cost = count, rate, partitions, cost
        self._hold = self._origin_file.with_name("hold")
        if held:
            self._hold.touch()

    def release(self):
        self._hold.unlink()

    def read(self):
        return beam.Create(range(self._partitions), reshuffle=False) | beam.ParDo(self)

    def begin(self):
        """Returns the whole second at which number 0 is due."""
        origin = int(time.time()) + 1
        draft = self._origin_file.with_suffix(".draft")
        draft.write_text(str(origin))
        draft.rename(self._origin_file)
        return origin

    def initial_restriction(self, partition):
        return OffsetRange(0, len(range(partition, self._count, self._partitions)))

    def create_tracker(self, restriction):
        return OffsetRestrictionTracker(restriction)

    def restriction_size(self, partition, restriction):
        return restriction.size()

    @beam.DoFn.unbounded_per_element()
    def process(
        self,
        partition,
        tracker=beam.DoFn.RestrictionParam(),
        watermark=beam.DoFn.WatermarkEstimatorParam(ManualWatermarkEstimator.default_provider()),
    ):
        if not self._origin_file.exists():
            tracker.defer_remainder(Duration(0.05))
            return
        origin = Timestamp(int(self._origin_file.read_text()))
        offset = tracker.current_restriction().start
        while True:
            n = offset * self._partitions + partition
            due = origin + Duration(micros=n * 1000 // self._rate * 1000)
            watermark.set_watermark(due)
            if n < self._count and (early := float(due) - time.time()) > 0:
                tracker.defer_remainder(Duration(early))
                return
            if n == self._count - 1 and self._hold.exists():
                tracker.defer_remainder(Duration(0.05))
                return
            if not tracker.try_claim(offset):
                return
            toil("read", self._cost)
            yield TimestampedValue(n, due)
            offset += 1


class Collect(beam.DoFn):
    """Keeps its input in metrics, which count only where their bundle commits."""

    def process(self, element):
        beam.metrics.Metrics.string_set("test", "results").add(json.dumps(element))
        beam.metrics.Metrics.counter("test", "result_count").inc()


def results(run):
    """What `Collect` was given, sorted, once the job has ended. Checks that none came twice."""
    assert run.result.wait_until_finish() == "DONE"
    sets = metric(run.result, "string_sets", "results")
    found = sorted(json.loads(text) for each in sets for text in each.committed)
    assert run.count("result_count") == len(found)
    return found
