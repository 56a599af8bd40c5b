"""Runs a workload on each runner, in a fresh process, and checks what it wrote."""

import os
import random
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from sponge_bench.measure import Usage, measure
from sponge_bench.runners import SPONGE
from sponge_bench.workloads import WORKLOADS

# A peer is stopped once it has taken this many times as long as the best peer so far.
_PATIENCE = 3
_LIMIT_SECONDS = 900.0


class Verdict(Enum):
    CORRECT = "correct"
    WRONG = "WRONG OUTPUT"
    FAILED = "FAILED"
    STOPPED = "stopped"


@dataclass(frozen=True)
class Run:
    runner: str
    verdict: Verdict
    usage: Usage


@dataclass(frozen=True)
class Comparison:
    workload: str
    lines: int
    input_bytes: int
    runs: list[Run]


def best_peer_seconds(runs: Sequence[Run]) -> float | None:
    """The least time in which a peer gave the correct output."""
    peers = (run for run in runs if run.runner != SPONGE and run.verdict is Verdict.CORRECT)
    return min((run.usage.seconds for run in peers), default=None)


def compare(workload: str, runners: Sequence[str], scale: float, prism: str) -> Comparison:
    lines = max(1, round(WORKLOADS[workload].lines * scale))
    with tempfile.TemporaryDirectory(prefix="sponge-bench-") as folder:
        source = Path(folder, "input.txt")
        with source.open("w") as file:
            expected = sorted(WORKLOADS[workload].generate(file, lines, random.Random(0)))
        runs: list[Run] = []
        for runner in runners:
            best = best_peer_seconds(runs)
            limit = _PATIENCE * best if best and runner != SPONGE else _LIMIT_SECONDS
            runs.append(_run(workload, runner, prism, source, expected, limit))
        return Comparison(workload, lines, source.stat().st_size, runs)


def _run(
    workload: str, runner: str, prism: str, source: Path, expected: list[str], limit: float
) -> Run:
    home = source.parent / runner
    home.mkdir()
    job = [sys.executable, "-m", "sponge_bench.job", workload, runner, prism]
    usage = measure([*job, str(source), str(home / "out")], home / "log", limit, _is_service)
    if usage.status is None:
        return Run(runner, Verdict.STOPPED, usage)
    if usage.status != 0:
        log = (home / "log").read_text(errors="replace")
        print(f"{workload} failed on {runner}:\n{log[-3000:]}", file=sys.stderr)
        return Run(runner, Verdict.FAILED, usage)
    actual = sorted(line for part in home.glob("out-*") for line in part.read_text().splitlines())
    return Run(runner, Verdict.CORRECT if actual == expected else Verdict.WRONG, usage)


def _is_service(command: list[str]) -> bool:
    """Whether a command line is that of `beam-sponge serve` or of Prism."""
    return command[1:2] == ["serve"] or (bool(command) and os.path.basename(command[0]) == "prism")
