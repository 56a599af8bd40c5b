"""Runs Beam Python workloads on Sponge and on its peers, checks the results and compares them."""

import argparse
import sys

from sponge_bench import latency, report, runners, throughput
from sponge_bench.workloads import WORKLOADS

_LATENCY = "three-elements"


def main() -> int:
    workloads, names = [*WORKLOADS, _LATENCY], [runners.SPONGE, *runners.PEERS]
    parser = argparse.ArgumentParser(prog="sponge_bench", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=workloads, default=workloads)
    parser.add_argument("--runners", nargs="+", choices=names, default=names)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies each input's size")
    parser.add_argument("--repeats", type=int, default=25, help=f"runs of {_LATENCY}")
    parser.add_argument("--prism", default="prism", help="the path of Prism's program")
    args = parser.parse_args()

    print(f"{runners.cores()} cores. Times include each runner's start-up and shut-down.")
    comparisons = []
    for workload in args.workloads:
        if workload != _LATENCY:
            comparisons.append(throughput.compare(workload, args.runners, args.scale, args.prism))
            report.print_comparison(comparisons[-1])
    report.print_summary(comparisons)
    if _LATENCY in args.workloads:
        medians = latency.medians(args.runners, args.prism, args.repeats)
        report.print_latency(medians, args.repeats)

    ours = (run for each in comparisons for run in each.runs if run.runner == runners.SPONGE)
    return int(any(run.verdict is not throughput.Verdict.CORRECT for run in ours))


if __name__ == "__main__":
    sys.exit(main())
