"""Runs the same queries on each runner in turn. What is in the results already is not run again."""

from dataclasses import dataclass
from pathlib import Path

from sponge_bench.common.baseline import BASELINE, SPONGE, Baseline, in_turn
from sponge_bench.nexmark import runners
from sponge_bench.nexmark.latency import latency
from sponge_bench.nexmark.launch import launch
from sponge_bench.nexmark.queries import STREAMING, Query
from sponge_bench.nexmark.results import TENFOLD, Results

# A runner that is not done by then gets another try with a tenth of the events.
_LIMIT_SECONDS = 100
# The direct runner would need minutes for more.
_DIRECT_SHARE = 1 / 100


@dataclass(frozen=True)
class Comparison:
    results: Results
    logs: Path
    runners: list[str]
    scale: float
    baseline: Baseline | None

    def throughput(self, query: Query, mode: str, repeat: int) -> None:
        for runner in in_turn(self.runners, repeat):
            runs = self.results.runs.get((query.name, mode, runner), [])
            finished = [run for run in runs if not run.failure]
            if len(finished) > repeat or (runs and not finished):
                continue
            share = _DIRECT_SHARE if runner == runners.DIRECT else 1
            events = finished[0].events if finished else round(self._events(query) * share)
            log = self.logs / f"{query.name}-{mode}-{runner}.log"
            program = self._program_flags(runner)
            run = launch(runner, [*query.flags(mode, events), *program], log, _LIMIT_SECONDS)
            self.results.add_run(query.name, mode, runner, run)
            if run.timed_out and not finished:
                run = launch(
                    runner, [*query.flags(mode, events // 10), *program], log, _LIMIT_SECONDS
                )
                self.results.add_run(query.name, mode, runner, run)

    def latency(self, query: Query) -> None:
        """At half of Flink's top rate."""
        top = self.results.rate(query.name, STREAMING, runners.FLINK)
        for runner in (SPONGE, runners.FLINK, runners.PRISM):
            is_wanted = runner in self.runners and self.results.rate(query.name, STREAMING, runner)
            is_new = (query.name, runner) not in self.results.latencies
            if top and query.has_latency and is_wanted and is_new:
                log = self.logs / f"{query.name}-latency-{runner}.log"
                self.results.add_latency(query.name, runner, latency(runner, query, top / 2, log))

    def tenfold(self, query: Query) -> None:
        if query.is_windowed and (query.name, TENFOLD, SPONGE) not in self.results.runs:
            options = query.flags(STREAMING, 10 * self._events(query))
            log = self.logs / f"{query.name}-{TENFOLD}.log"
            run = launch(SPONGE, options, log, 10 * _LIMIT_SECONDS)
            self.results.add_run(query.name, TENFOLD, SPONGE, run)

    def _program_flags(self, runner: str) -> list[str]:
        if self.baseline and runner == BASELINE:
            return [f"--spongeProgram={self.baseline.program}"]
        return []

    def _events(self, query: Query) -> int:
        return round(query.millions * 1e6 * self.scale)
