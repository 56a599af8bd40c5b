"""The tables of a comparison, in Markdown."""

import statistics
from collections.abc import Iterable, Iterator

from sponge_bench.common import baseline, tables
from sponge_bench.common.baseline import BASELINE, SPONGE
from sponge_bench.nexmark.launch import CEILING, Run
from sponge_bench.nexmark.queries import BATCH, MODES, QUERIES, STREAMING
from sponge_bench.nexmark.results import TENFOLD, Results
from sponge_bench.nexmark.runners import DIRECT, FLINK, PEERS, PRISM

NAMES = {SPONGE: "Sponge", CEILING: "ceiling", FLINK: "Flink", PRISM: "Prism", DIRECT: "direct"}
_TIMES_FLINK = {STREAMING: 3, BATCH: 2}
_SHARE_OF_CEILING = 0.85
_SHARE_OF_BEST_PEER = 0.95


def report(results: Results) -> str:
    parts = [*(_throughput(results, mode) for mode in MODES), _resources(results)]
    parts += [_latency(results), _failures(results)]
    return "\n".join(line for part in parts for line in [*part, ""])


def against_baseline(results: Results) -> str:
    """The suite's seconds, from the first event to the last result, for the most events."""
    cases = {}
    for query, mode in dict.fromkeys((query, mode) for query, mode, _ in results.runs):
        both = [results.runs.get((query, mode, runner), []) for runner in (SPONGE, BASELINE)]
        if mode in MODES:
            events = max((run.events for runs in both for run in runs), default=0)
            ours, theirs = (
                [run.seconds for run in runs if not run.failure and run.events == events]
                for runs in both
            )
            cases[f"{query}, {mode}, {events:,} events"] = baseline.Times(ours, theirs)
    return baseline.comparison(cases)


def _table(title: str, head: list[str], rows: Iterable[list[str]]) -> Iterator[str]:
    yield from (f"## {title}", "", tables.head(*head))
    yield from map(tables.row, rows)


def _throughput(results: Results, mode: str) -> Iterator[str]:
    rows, ratios = [], {runner: list[float]() for runner in (CEILING, *PEERS)}
    for query in QUERIES:
        ours = results.median(query, mode, SPONGE)
        if not ours or ours.failure:
            continue
        rates = {runner: rate for runner in ratios if (rate := results.rate(query, mode, runner))}
        for runner, rate in rates.items():
            ratios[runner].append(ours.rate / rate)
        cells = (_rate(results.median(query, mode, runner), ours.events) for runner in NAMES)
        rows.append([query, f"{ours.events / 1e6:g} M", *cells, _verdict(ours.rate, rates, mode)])
    head = ["query", "events", *NAMES.values(), "target"]
    yield from _table(f"Thousands of events a second, {mode}", head, rows)
    yield ""
    for runner, each in ratios.items():
        if each:
            mean = statistics.geometric_mean(each)
            yield f"- Against {NAMES[runner]}: {mean:.2f} times, over {len(each)} queries."


def _rate(run: Run | None, events: int) -> str:
    if not run or run.failure:
        return "none" if run else ""
    return f"{run.rate / 1000:,.{int(run.rate < 10_000)}f}" + ("*" if run.events < events else "")


def _verdict(ours: float, rates: dict[str, float], mode: str) -> str:
    factors = {FLINK: _TIMES_FLINK[mode], CEILING: _SHARE_OF_CEILING}
    aims = [rates[runner] * factor for runner, factor in factors.items() if runner in rates]
    floors = [rates[peer] * _SHARE_OF_BEST_PEER for peer in PEERS if peer in rates]
    if not aims:
        return ""
    needed = max([min(aims), *floors])
    return "met" if ours >= needed else f"{ours / needed:.0%} of it"


def _resources(results: Results) -> Iterator[str]:
    def cell(run: Run | None) -> str:
        if not run or run.failure:
            return ""
        cpu = run.cpu_seconds / run.events * 1e6
        return f"{cpu:.1f}, {run.peak_bytes >> 20:,}, {run.start_up_seconds:.1f}"

    names = [SPONGE, *PEERS]
    rows = (
        [query, mode, *(cell(results.median(query, mode, runner)) for runner in names)]
        for mode in (*MODES, TENFOLD)
        for query in QUERIES
        if (query, mode, SPONGE) in results.runs
    )
    title = "CPU seconds for a million events, peak MB, and seconds to the first event"
    return _table(title, ["query", "mode", *(NAMES[runner] for runner in names)], rows)


def _latency(results: Results) -> Iterator[str]:
    names, rows = [SPONGE, FLINK, PRISM], []
    for query in QUERIES:
        found = [results.latencies.get((query, runner)) for runner in names]
        cells = [
            ("none" if it.failure else f"{it.p50:,}, {it.p99:,}") if it else "" for it in found
        ]
        rows += [[query, f"{found[0].rate:,}", *cells]] if found[0] else []
    head = ["query", "events/s", *(NAMES[runner] for runner in names)]
    return _table("Latency in milliseconds, p50 and p99", head, rows)


def _failures(results: Results) -> Iterator[str]:
    yield from ("## What did not finish", "", "A rate with a * is from fewer events.", "")
    for key, runs in results.runs.items():
        for failure in dict.fromkeys(run.failure for run in runs if run.failure):
            yield f"- {', '.join(key)}: {failure}"
    for (query, runner), latency in results.latencies.items():
        if latency.failure:
            yield f"- {query}, latency, {runner}: {latency.failure}"
