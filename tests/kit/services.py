"""Services to submit to: a plain one, and one that can be killed and started again."""

import os
import signal
import subprocess
import uuid

import apache_beam as beam
import grpc
import psutil
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_job_api_pb2 as job_api
from apache_beam.portability.api import beam_job_api_pb2_grpc as job_api_grpc

from beam_sponge.program import find_program
from beam_sponge.service import PrivateService
from kit.jobs import JobState, Run
from kit.programs import free_port
from kit.waiting import wait_for

_TERMINAL = (JobState.DONE, JobState.FAILED, JobState.CANCELLED, JobState.DRAINED)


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


class DurableService:
    """`beam-sponge serve` on a port that it keeps over restarts. Its data `folder` may be None."""

    def __init__(self, folder, *flags, env=None, cwd=None):
        self.folder, self.store, self._cwd = folder, folder and folder / "store", cwd
        self.endpoint = f"127.0.0.1:{free_port()}"
        self._flags, self._mark = flags, uuid.uuid4().hex
        ours = {"SPONGE_PYTHON_MAIN": "beam_sponge.worker", "SERVICE_MARK": self._mark}
        self._env = {**os.environ, **ours, **(env or {})}
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)

    def start(self, slots=1):
        flags = [f"--listen={self.endpoint}", f"--slots={slots}"]
        flags += [f"--data-dir={self.folder}"] if self.folder else []
        command = [find_program(), "serve", *flags, *self._flags]
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, env=self._env, cwd=self._cwd
        )
        assert self.process.stdout.readline().startswith("Listening on")

    def stop(self, how):
        """Also checks that its workers go with it."""
        self.process.send_signal(how)
        self.process.wait()
        self.process.stdout.close()
        wait_for(lambda: not self.processes(), "the service's workers to end")

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def restart(self, how=signal.SIGKILL, slots=1):
        self.stop(how)
        self.start(slots)

    def processes(self):
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get("SERVICE_MARK") == self._mark
        ]

    def pipeline(self, *flags):
        """With workers that the service starts, so that another service can start them again."""
        ours = [
            "--runner=beam_sponge.SpongeRunner",
            f"--job_endpoint={self.endpoint}",
            "--environment_type=PROCESS",
            f"--environment_options=process_command={find_program()}",
            "--checkpoint_interval=0.2",
        ]
        return beam.Pipeline(options=PipelineOptions([*ours, *flags]))

    def run(self, pipeline):
        return Run(pipeline, self.endpoint)

    def logs(self, job_id):
        command = [find_program(), "jobs", "logs", job_id, f"--endpoint={self.endpoint}"]
        return subprocess.run(command, capture_output=True, text=True).stdout

    def savepoint(self, job_id):
        command = [find_program(), "jobs", "savepoint", job_id, f"--endpoint={self.endpoint}"]
        return subprocess.run(command, capture_output=True, text=True)
