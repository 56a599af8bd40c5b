"""A service and its workers, as processes on this machine."""

import contextlib
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import apache_beam as beam
import psutil
from apache_beam.options.pipeline_options import PipelineOptions

from beam_sponge.program import find_program
from sponge_bench.common import servers


class Cluster(contextlib.ExitStack):
    """With `takes_workers`, each of its machines has one slot."""

    def __init__(self, *flags: str, takes_workers: bool = False, log: Path | None = None) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="sponge-bench-")))
        self._key, self._log = f"--cluster-key={self.folder / 'key'}", log or self.folder / "log"
        command = [find_program(), "serve", f"--data-dir={self.folder}", *flags]
        if takes_workers:
            command += ["--slots=1", "--worker-listen=127.0.0.1:0", self._key]
        server = self.enter_context(servers.listening(command, self._log))
        self.endpoint, self.service = server.address, psutil.Process(server.pid)

    def add_worker(
        self, variables: Mapping[str, str] | None = None, flags: Sequence[str] = ()
    ) -> psutil.Process:
        """Returns once it has joined. Its SDKs inherit the environment `variables`."""
        taking = re.findall(r"Taking workers on (\S+)", self._log.read_text())[0]
        command = [find_program(), "worker", f"--coordinator={taking}", self._key, "--slots=1"]
        command += [f"--data-dir={self.folder / 'workers'}", *flags]
        env = {**servers.environment(), **(variables or {})}
        worker = self.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, env=env))
        self.callback(worker.kill)
        assert worker.stdout
        worker.stdout.readline()
        return psutil.Process(worker.pid)

    def pipeline(self, *flags: str) -> beam.Pipeline:
        ours = [
            "--runner=beam_sponge.SpongeRunner",
            f"--job_endpoint={self.endpoint}",
            "--environment_type=PROCESS",
            f"--environment_options=process_command={find_program()}",
            "--default_sdk_harness_log_level=WARNING",
        ]
        return beam.Pipeline(options=PipelineOptions([*ours, *flags]))
