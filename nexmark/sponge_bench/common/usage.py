"""Runs a command and measures the time, memory and CPU of its whole process tree."""

import contextlib
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

_SAMPLE_SECONDS = 0.1


@dataclass(frozen=True)
class Usage:
    """What a run took. `status` is None if it was stopped at its time limit."""

    status: int | None
    seconds: float
    peak_bytes: int
    cpu_seconds: float
    service_peak_bytes: int
    service_cpu_seconds: float


class _Sampler:
    def __init__(self, root: psutil.Process) -> None:
        self._root = root
        self.siblings: list[psutil.Process] = []
        self.cpu: dict[psutil.Process, float] = {}
        self.services: set[psutil.Process] = set()
        self.peak = 0
        self.service_peak = 0

    def tree(self) -> list[psutil.Process]:
        try:
            return [self._root, *self._root.children(recursive=True)]
        except psutil.NoSuchProcess:
            return []

    def sample(self) -> None:
        resident = 0
        for process in {*self.tree(), *self.siblings}:
            with contextlib.suppress(psutil.NoSuchProcess), process.oneshot():
                times = process.cpu_times()
                self.cpu[process] = times.user + times.system
                rss = process.memory_info().rss
                resident += rss
                if is_service(process):
                    self.services.add(process)
                    self.service_peak = max(self.service_peak, rss, peak_bytes(process))
        self.peak = max(self.peak, resident)


def is_service(process: psutil.Process) -> bool:
    """Whether it is `beam-sponge serve` or Prism."""
    command = process.cmdline()
    return command[1:2] == ["serve"] or (bool(command) and Path(command[0]).name == "prism")


def peak_bytes(process: psutil.Process) -> int:
    """The kernel's record of a process's peak, which sampling could miss; 0 where it has none."""
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    return 0


def measure(
    command: Sequence[str],
    log: Path,
    limit: float,
    siblings: Sequence[int] = (),
    env: Mapping[str, str] | None = None,
) -> Usage:
    """Runs `command` for at most `limit` seconds.

    `siblings` are the ids of processes that serve it. They are counted and ended with it.
    """
    with log.open("wb") as output:
        started = time.monotonic()
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT, env=env)
    sampler = _Sampler(psutil.Process(process.pid))
    sampler.siblings += map(psutil.Process, siblings)
    # Waiting with a time-out would poll, and blur the time.
    waiter = threading.Thread(target=process.wait)
    waiter.start()
    try:
        while waiter.is_alive() and time.monotonic() - started < limit:
            sampler.sample()
            waiter.join(_SAMPLE_SECONDS)
        seconds, status = time.monotonic() - started, process.returncode
    finally:
        for member in {*sampler.tree(), *sampler.cpu}:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        waiter.join()
    return Usage(
        status=status,
        seconds=seconds,
        peak_bytes=sampler.peak,
        cpu_seconds=sum(sampler.cpu.values()),
        service_peak_bytes=sampler.service_peak,
        service_cpu_seconds=sum(sampler.cpu[service] for service in sampler.services),
    )
