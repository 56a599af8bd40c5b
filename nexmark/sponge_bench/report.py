"""Prints the benchmarks' results."""

import statistics
from collections.abc import Mapping, Sequence

from sponge_bench.latency import Timing
from sponge_bench.runners import SPONGE
from sponge_bench.throughput import Comparison, Run, Verdict, best_peer_seconds

_ROW = "  {:<16}{:>9}{:>14}{:>9}{:>10}{:>12}{:>13}  {}"


def print_comparison(comparison: Comparison) -> None:
    megabytes = _megabytes(comparison.input_bytes)
    print(f"\n{comparison.workload}: {comparison.lines:,} lines, {megabytes} MB")
    headings = "wall s", "vs best peer", "CPU s", "peak MB", "service MB", "service CPU", "output"
    print(_ROW.format("runner", *headings))
    for run in comparison.runs:
        usage, speed = run.usage, _speed(run, comparison)
        service = usage.service_peak_bytes > 0 and usage.cpu_seconds > 0
        print(
            _ROW.format(
                run.runner,
                f"{'>' if run.verdict is Verdict.STOPPED else ''}{usage.seconds:.1f}",
                f"{speed:.2f}x" if speed else "-",
                f"{usage.cpu_seconds:.1f}",
                _megabytes(usage.peak_bytes),
                _megabytes(usage.service_peak_bytes) if service else "-",
                f"{usage.service_cpu_seconds / usage.cpu_seconds:.0%}" if service else "-",
                run.verdict.value,
            ),
            flush=True,
        )


def print_summary(comparisons: Sequence[Comparison]) -> None:
    ours = [_speed(run, each) for each in comparisons for run in each.runs if run.runner == SPONGE]
    speeds = [speed for speed in ours if speed]
    if speeds:
        print(
            f"\nSponge's speed against the best peer, on {len(speeds)} of {len(ours)} workloads: "
            f"geometric mean {statistics.geometric_mean(speeds):.2f}x, least {min(speeds):.2f}x"
        )


def print_latency(medians: Mapping[str, Timing], repeats: int) -> None:
    if medians:
        print(f"\nA three-element job on a running service, median of {repeats}:")
    for runner, (seconds, cpu) in medians.items():
        print(f"  {runner:<16}{seconds * 1000:>6.0f} ms; client CPU {cpu * 1000:.0f} ms")
    if SPONGE in medians and "prism" in medians:
        share = medians[SPONGE].seconds / medians["prism"].seconds
        print(f"  Sponge takes {share:.2f} of Prism's time")


def _speed(run: Run, comparison: Comparison) -> float | None:
    """How many times as fast as the best peer a correct run was."""
    best = best_peer_seconds(comparison.runs)
    return best / run.usage.seconds if best and run.verdict is Verdict.CORRECT else None


def _megabytes(size: int) -> str:
    return f"{size / 1e6:.0f}"
