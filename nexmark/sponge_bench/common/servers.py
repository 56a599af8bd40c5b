"""The service and the local cloud, as processes."""

import contextlib
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Server:
    address: str
    pid: int


def environment() -> dict[str, str]:
    """Under which a server starts the tuned SDK workers of this interpreter."""
    return {
        "SPONGE_PYTHON": sys.executable,
        **os.environ,
        "SPONGE_PYTHON_MAIN": "beam_sponge.worker",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@contextlib.contextmanager
def listening(
    command: list[str], log: Path, variables: Mapping[str, str] | None = None
) -> Iterator[Server]:
    """Runs `beam-sponge serve` or `local-cloud` on a free loopback port."""
    command = [*command, "--listen=127.0.0.1:0", "--exit-with-stdin"]
    env = {**environment(), **(variables or {})}
    with (
        log.open("w") as out,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=out, stderr=out, env=env
        ) as process,
    ):
        assert process.stdin
        try:
            while not (address := re.search(r"^Listening on (\S+)\n", log.read_text(), re.M)):
                if process.poll() is not None:
                    raise RuntimeError(f"A server did not start: {log.read_text()[-1000:]}")
                time.sleep(0.02)
            yield Server(address[1], process.pid)
        finally:
            process.stdin.close()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()
