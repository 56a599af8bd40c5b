"""What the end-to-end tests share: services, user scripts, and ways to watch a job's workers."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import textwrap
import time
import uuid
from pathlib import Path

import apache_beam as beam
import grpc
import psutil
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_job_api_pb2 as job_api
from apache_beam.portability.api import beam_job_api_pb2_grpc as job_api_grpc
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.timestamp import Timestamp

from beam_sponge.service import PrivateService

# How long a test waits for something that must happen, so that a stall fails it.
PATIENCE = 60
ENDLESS = 10**12
JobState = job_api.JobState
_TERMINAL = (JobState.DONE, JobState.FAILED, JobState.CANCELLED, JobState.DRAINED)


def wait_for(condition, what):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def executable(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip())
    path.chmod(0o755)
    return path


def metric(result, kind, name):
    """The job's metrics of one kind and name."""
    return result.metrics().query(beam.metrics.MetricsFilter().with_name(name))[kind]


class Service:
    """A running `beam-sponge serve`, and pipelines for it."""

    def __init__(self, slots=2, env=None):
        self._private = PrivateService(slots, env)
        self.endpoint = self._private.endpoint
        self._channel = grpc.insecure_channel(self.endpoint)
        self.jobs = job_api_grpc.JobServiceStub(self._channel)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._channel.close()
        self._private.close()

    def flags(self, processes=False):
        """For SpongeRunner, with workers that are threads of the test unless `processes`."""
        flags = ["--runner=beam_sponge.SpongeRunner", f"--job_endpoint={self.endpoint}"]
        return flags if processes else [*flags, "--environment_type=LOOPBACK"]

    def pipeline(self, *flags, processes=False):
        return beam.Pipeline(options=PipelineOptions([*self.flags(processes), *flags]))

    def stock_options(self, *flags):
        """For Beam's own client."""
        return PipelineOptions(
            [
                "--runner=PortableRunner",
                f"--job_endpoint={self.endpoint}",
                "--experiments=disable_logging_submission_environment",
                *flags,
            ]
        )

    def stock_pipeline(self, *flags):
        return beam.Pipeline(options=self.stock_options(*flags))

    def cancel_all(self):
        for job in self.jobs.GetJobs(job_api.GetJobsRequest()).job_info:
            if job.state not in _TERMINAL:
                self.jobs.Cancel(job_api.CancelJobRequest(job_id=job.job_id))


def process_flags(command):
    return ["--environment_type=PROCESS", f"--environment_options=process_command={command}"]


class Journal:
    """A list in a file, which workers append to and tests read. Tuples come back as lists."""

    def __init__(self, path):
        self._path = Path(path)
        self._path.touch()

    def write(self, entry):
        with self._path.open("ab", buffering=0) as file:
            file.write(json.dumps(entry).encode() + b"\n")

    def read(self):
        return [json.loads(line) for line in self._path.read_text().split("\n")[:-1]]

    def wait_for(self, entry):
        wait_for(lambda: entry in self.read(), f"{entry!r} in the journal")

    def first_time(self, name):
        """True for one caller only, over all threads and processes."""
        try:
            self._path.with_suffix(f".{name}").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True


class Offsets(beam.RestrictionProvider):
    """The offsets from 0 to `stop`, which split only at the fractions that `splits` accepts."""

    def __init__(self, stop, splits=lambda fraction: fraction == 0):
        self._stop = stop
        self._splits = splits

    def initial_restriction(self, element):
        return OffsetRange(0, self._stop)

    def create_tracker(self, restriction):
        return _Tracker(restriction, self._splits)

    def restriction_size(self, element, restriction):
        return restriction.size()


class _Tracker(OffsetRestrictionTracker):
    def __init__(self, restriction, splits):
        super().__init__(restriction)
        self._splits = splits
        self._bounded = restriction.stop < ENDLESS

    def try_split(self, fraction_of_remainder):
        if self._splits(fraction_of_remainder):
            return super().try_split(fraction_of_remainder)
        return None

    def is_bounded(self):
        return self._bounded


class _Count(beam.DoFn):
    @beam.DoFn.unbounded_per_element()
    def process(
        self,
        _,
        tracker=beam.DoFn.RestrictionParam(Offsets(ENDLESS)),
        watermark=beam.DoFn.WatermarkEstimatorParam(ManualWatermarkEstimator.default_provider()),
    ):
        n = tracker.current_restriction().start
        while tracker.try_claim(n):
            yield TimestampedValue(n, n)
            watermark.set_watermark(Timestamp(n))
            time.sleep(0.01)
            n += 1


def endless():
    """0, 1, 2, ..., each at that many seconds, from a source that never checkpoints itself."""
    return "Endless" >> (beam.Impulse() | beam.ParDo(_Count()))


class Script:
    """A user's program in a folder of its own, and whatever it leaves behind."""

    _PRELUDE = """\
        import os, signal, sys, time
        import apache_beam as beam
        from apache_beam.options.pipeline_options import PipelineOptions
        from apache_beam.testing.util import assert_that, equal_to

        signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
        options = PipelineOptions()
    """

    def __init__(self, root):
        self.folder = root / "project"
        self.temp = root / "temp"
        self.folder.mkdir()
        self.temp.mkdir()
        self.python = sys.executable
        self._mark = uuid.uuid4().hex
        self.env = {**os.environ, "TMPDIR": str(self.temp), "SCRIPT_MARK": self._mark}
        self.env.pop("PYTHONUNBUFFERED", None)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def start(self, body, *flags, **popen):
        main = self.folder / "main.py"
        main.write_text(textwrap.dedent(self._PRELUDE) + textwrap.dedent(body))
        return subprocess.Popen(
            [self.python, main, "--runner=beam_sponge.SpongeRunner", *flags],
            env=self.env,
            text=True,
            start_new_session=True,
            **{"cwd": self.folder, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **popen},
        )

    def run(self, body, *flags, status=0, **popen):
        """Returns the program's standard output and standard error."""
        process = self.start(body, *flags, **popen)
        output, errors = process.communicate()
        assert process.returncode == status, errors
        return output, errors

    def processes(self):
        """The live processes that descend from the program."""
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get("SCRIPT_MARK") == self._mark
        ]

    def leftovers(self):
        """Without the folder that Beam makes for staging, which a killed script cannot remove."""
        files = [it for it in self.temp.iterdir() if not it.name.startswith("beam-pipeline-temp")]
        return [*self.processes(), *files]
