"""A job's temporary folder and processes, which go away however the launching process ends."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Protocol

from beam_sponge import reaper


class Process(Protocol):
    """The part of `subprocess.Popen` that is needed here."""

    pid: int

    def wait(self) -> int: ...

    def kill(self) -> None: ...


class Workspace:
    """A folder at `path`, and a reaper process that cleans up if we cannot."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="beam-sponge-client-"))
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", reaper.__file__, self.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        assert self._reaper.stdin is not None
        self._orders = self._reaper.stdin

    def watch(self, process: Process) -> None:
        """Takes charge of a process that leads a group of its own."""
        self._orders.write(b"+%d\n" % process.pid)

    def wait(self, process: Process) -> int:
        """Waits for a watched process to exit, and kills the children that it left."""
        status = process.wait()
        reaper.kill_group(process.pid)
        self._orders.write(b"-%d\n" % process.pid)
        return status

    def close(self) -> None:
        """Removes the folder. Every watched process must have been waited for."""
        shutil.rmtree(self.path, ignore_errors=True)
        self._reaper.kill()
        self._reaper.wait()
        self._orders.close()
