"""Cleans up after a launching process that was killed.

Run as ``python reaper.py FOLDER``, it reads ``+ID`` and ``-ID`` lines that name the process
groups to watch. When its input ends, it kills those groups and removes the folder.
It uses the standard library alone, to start at once and stay small.
"""

import contextlib
import os
import shutil
import signal
import sys


def kill_group(group: int) -> None:
    """Kills whatever is left of a process group."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


def main(folder: str) -> None:
    groups: set[int] = set()
    for line in sys.stdin:
        if line.startswith("+"):
            groups.add(int(line[1:]))
        else:
            groups.discard(int(line[1:]))
    for group in groups:
        kill_group(group)
    # A process that is being killed can still finish creating a file, so go over it twice.
    for _ in range(2):
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
