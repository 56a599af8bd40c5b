"""Runs a workload on each runner, in a fresh process, and checks what it wrote."""

import random
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from sponge_bench.batch.runners import PEERS, Runners
from sponge_bench.batch.workloads import WORKLOADS
from sponge_bench.common import baseline
from sponge_bench.common.baseline import BASELINE
from sponge_bench.common.usage import Usage, measure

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

    def seconds(self, runner: str) -> list[float]:
        """The times of a runner's correct runs."""
        correct = (run for run in self.runs if run.verdict is Verdict.CORRECT)
        return [run.usage.seconds for run in correct if run.runner == runner]


def best_peer_seconds(runs: Sequence[Run]) -> float | None:
    """The least time in which a peer gave the correct output."""
    peers = (run for run in runs if run.runner in PEERS and run.verdict is Verdict.CORRECT)
    return min((run.usage.seconds for run in peers), default=None)


def compare(workload: str, runners: Runners, scale: float, rounds: int) -> Comparison:
    lines = max(1, round(WORKLOADS[workload].lines * scale))
    with tempfile.TemporaryDirectory(prefix="sponge-bench-") as folder:
        source = Path(folder, "input.txt")
        with source.open("w") as file:
            expected = sorted(WORKLOADS[workload].generate(file, lines, random.Random(0)))
        runs: list[Run] = []
        for repeat in range(rounds):
            for runner in baseline.in_turn(runners.names, repeat):
                if runner in PEERS and repeat:
                    continue
                best = best_peer_seconds(runs)
                limit = _PATIENCE * best if best and runner in PEERS else _LIMIT_SECONDS
                runs.append(_run(workload, runner, runners, source, expected, limit))
        return Comparison(workload, lines, source.stat().st_size, runs)


def _run(
    workload: str, runner: str, runners: Runners, source: Path, expected: list[str], limit: float
) -> Run:
    home = Path(tempfile.mkdtemp(dir=source.parent))
    job = [sys.executable, "-m", "sponge_bench.batch.job", workload, runner, runners.prism]
    env = runners.baseline.environment() if runners.baseline and runner == BASELINE else None
    usage = measure([*job, str(source), str(home / "out")], home / "log", limit, env=env)
    if usage.status is None:
        return Run(runner, Verdict.STOPPED, usage)
    if usage.status != 0:
        log = (home / "log").read_text(errors="replace")
        print(f"{workload} failed on {runner}:\n{log[-3000:]}", file=sys.stderr)
        return Run(runner, Verdict.FAILED, usage)
    actual = sorted(line for part in home.glob("out-*") for line in part.read_text().splitlines())
    return Run(runner, Verdict.CORRECT if actual == expected else Verdict.WRONG, usage)
