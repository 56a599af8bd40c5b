"""Runs a stream beside a batch job under each scheduler, and jobs with and without a profile."""

import argparse
import tempfile
from pathlib import Path

from sponge_bench.common import arguments
from sponge_bench.nexmark.queries import MODES, QUERIES
from sponge_bench.schedule import neighbours, profiles

_PARTS = ["neighbours", "fan-out", "nexmark"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_selection(parser, "--parts", _PARTS)
    arguments.add_selection(parser, "--queries", QUERIES)
    arguments.add_selection(parser, "--modes", MODES)
    arguments.add_scale(parser, "NEXMark's events")


def run(args: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory(prefix="sponge-schedule-") as name:
        folder = Path(name)
        for policy in ("utility", "round-robin") if "neighbours" in args.parts else ():
            neighbours.measure(folder, policy)
        if "fan-out" in args.parts:
            profiles.compare_fan_out(folder)
        for mode in args.modes if "nexmark" in args.parts else ():
            for query in args.queries:
                profiles.compare_query(folder, QUERIES[query], mode, args.scale)
    return 0
