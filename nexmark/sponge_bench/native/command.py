"""Runs the native transforms beside what they replace, and checks that the results are equal."""

import argparse
import tempfile
from pathlib import Path

from sponge_bench.common import arguments
from sponge_bench.native import join_latency, queries, scale_join, sliding_join, streams, ticks

_PARTS = {
    "bargains": ticks.compare_bargains,
    "batches": ticks.compare_batches,
    "queries": queries.compare,
    "streams": streams.measure,
    "sliding-join": sliding_join.measure,
    "scale-join": scale_join.compare,
    "join-latency": join_latency.measure,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_selection(parser, "--parts", _PARTS)
    arguments.add_scale(parser, "each input's size")


def run(args: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory(prefix="sponge-native-") as folder:
        agree = [_PARTS[part](Path(folder), args.scale) for part in args.parts]
    return int(not all(agree))
