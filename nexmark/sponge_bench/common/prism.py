"""Prism, the peer that is a service."""

import contextlib
import socket
import subprocess
import time
from collections.abc import Iterator


@contextlib.contextmanager
def prism_service(program: str) -> Iterator[str]:
    """Runs Prism, and gives its endpoint once it listens."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [program, f"-job_port={port}", "-serve_http=false", "-log_level=error"]
    with subprocess.Popen(command) as process:
        try:
            while not _listens(port):
                if process.poll() is not None:
                    raise RuntimeError(f"Prism exited with status {process.returncode}")
                time.sleep(0.005)
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
