"""The runners under comparison, and the options that each one gets."""

import contextlib
import os
import socket
import subprocess
import time
from collections.abc import Iterator

SPONGE = "sponge"
# The peer that is usually fastest comes first, since it sets the others' time limit.
PEERS = ("fnapi-processes", "fnapi", "prism")


@contextlib.contextmanager
def flags(runner: str, prism: str) -> Iterator[list[str]]:
    """The pipeline options for a runner, with any service that they name running."""
    if runner == SPONGE:
        yield ["--runner=beam_sponge.SpongeRunner"]
    elif runner == "fnapi":
        yield ["--runner=FnApiRunner"]
    elif runner == "fnapi-processes":
        yield [
            "--runner=FnApiRunner",
            "--direct_running_mode=multi_processing",
            f"--direct_num_workers={cores()}",
        ]
    else:
        # Prism drives one SDK worker per environment, so a separate process would add a second
        # start-up and no core. It gives no cache tokens, so the SDK's state cache only slows it.
        with prism_service(prism) as endpoint:
            yield stock_client_flags(endpoint)


def stock_client_flags(endpoint: str) -> list[str]:
    """Beam's own portable client, with its worker in the launching process."""
    return [
        "--runner=PortableRunner",
        f"--job_endpoint={endpoint}",
        "--environment_type=LOOPBACK",
        "--experiments=disable_logging_submission_environment",
    ]


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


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
