"""Runs a pipeline as a user does, from a script in a process of its own."""

import contextlib
import os
import subprocess
import sys
import textwrap
import uuid

import psutil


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
        self.kill_all()

    def kill_all(self):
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
