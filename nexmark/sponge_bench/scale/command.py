"""Measures Sponge with more data than memory, with much state, over time and with many jobs."""

import argparse
import logging

from sponge_bench.common import arguments
from sponge_bench.scale import checkpoints, churn, memory, pauses, soak, throughput

_PARTS = {
    **{name: case.measure for name, case in memory.CASES.items()},
    "checkpoints": checkpoints.measure,
    "throughput": throughput.measure,
    "pauses": pauses.measure,
    "soak": soak.measure,
    "churn": churn.measure,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_selection(parser, "--parts", _PARTS)
    arguments.add_scale(parser, "sizes and the soak")


def run(args: argparse.Namespace) -> int:
    logging.getLogger().setLevel(logging.ERROR)
    for part in args.parts:
        print(f"\n## {part}\n", flush=True)
        for line in _PARTS[part](args.scale):
            print(line, flush=True)
    return 0
