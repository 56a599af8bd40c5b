"""Runs one slow stream, and measures it once it has settled."""

import contextlib
import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from sponge_bench.common import percentiles, usage
from sponge_bench.common.notes import Notes
from sponge_bench.trickle import sources
from sponge_bench.trickle.cases import WAKING_SECONDS, Case

_START_SECONDS = 120
# After the first result. By then an idle stream has had its last event.
_SETTLING_SECONDS = WAKING_SECONDS + 1


@dataclass(frozen=True)
class Measured:
    # Shares of one core. Python's is that of the SDK workers and of the waiting client.
    service_share: float
    python_share: float
    # The events in the results of each second, which shows whether the job has kept up.
    rate: float
    latency: percentiles.Percentiles | None

    @property
    def core_share(self) -> float:
        return self.service_share + self.python_share


def measure(case: Case, broker: Any) -> Measured:
    with contextlib.ExitStack() as resources:
        folder = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="sponge-bench-")))
        notes = Notes(folder / "notes")
        if case.source == sources.SDF:
            feed = resources.enter_context(sources.sdf_feed(folder))
        elif case.source == sources.SOCKET:
            feed = resources.enter_context(sources.socket_feed(case.schedule()))
        else:
            feed = resources.enter_context(sources.kafka_feed(case.schedule(), broker, notes))
        job = resources.enter_context(_running(case, feed.address, folder))
        feed.begin()
        deadline = time.monotonic() + _START_SECONDS
        while notes.is_empty():
            if job.status() == psutil.STATUS_ZOMBIE:
                raise RuntimeError("The job has ended without a result.")
            if time.monotonic() > deadline:
                raise RuntimeError(f"The job has had no result in {_START_SECONDS} s.")
            time.sleep(0.1)
        time.sleep(_SETTLING_SECONDS)

        start, before = time.time(), _cpu_seconds(job)
        time.sleep(case.seconds)
        seconds, after = time.time() - start, _cpu_seconds(job)
        shares = {it: (spent - before.get(it, 0)) / seconds for it, spent in after.items()}
        service = sum(share for it, share in shares.items() if usage.is_service(it))
        noted = [note for note in notes.read() if 0 <= note.at - start < seconds]
    return Measured(
        service_share=service,
        python_share=sum(shares.values()) - service,
        rate=sum(note.count for note in noted) / seconds,
        latency=percentiles.of_seconds(it.latency for it in noted) if len(noted) > 1 else None,
    )


@contextlib.contextmanager
def _running(case: Case, address: str, folder: Path) -> Iterator[psutil.Process]:
    arguments = [json.dumps(dataclasses.asdict(case)), address, str(folder / "notes")]
    command = [sys.executable, "-m", "sponge_bench.trickle.job", *arguments]
    # The stream's checkpoints stay out of its user's store.
    env, log = {**os.environ, "XDG_STATE_HOME": str(folder)}, folder / "log"
    pipe = subprocess.PIPE
    with (
        log.open("w") as errors,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, env=env) as job,
    ):
        assert job.stdout
        try:
            if any(line.startswith(b"Submitted") for line in job.stdout):
                yield psutil.Process(job.pid)
        finally:
            job.communicate()
            if job.returncode:
                raise RuntimeError(f"The job has failed:\n{log.read_text()[-3000:]}")


def _cpu_seconds(job: psutil.Process) -> dict[psutil.Process, float]:
    times = {process: process.cpu_times() for process in [job, *job.children(recursive=True)]}
    return {process: spent.user + spent.system for process, spent in times.items()}
