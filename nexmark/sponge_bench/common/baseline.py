"""Another build of Sponge, which takes turns with ours in one run of a benchmark."""

import argparse
import os
import shutil
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sponge_bench.common import checkout, tables
from sponge_bench.common.arguments import misuse

# The names of the two builds among a benchmark's runners.
SPONGE, BASELINE = "sponge", "baseline"


@dataclass(frozen=True)
class Baseline:
    program: str
    sdks: Path

    def __str__(self) -> str:
        return f"{self.program}, with the SDKs in {self.sdks}"

    def environment(self) -> dict[str, str]:
        """Under which a job finds this program and its Python SDK."""
        ours = {"SPONGE_BIN": self.program, "PYTHONPATH": checkout.python_path(self.sdks)}
        return {**os.environ, **ours}


@dataclass(frozen=True)
class Times:
    """The seconds that each run of one case took."""

    ours: Sequence[float]
    baseline: Sequence[float]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--baseline",
        metavar="PROGRAM",
        help="another beam-sponge to take turns with; peers then run only if --runners names them",
    )
    parser.add_argument(
        "--baseline-sdks",
        type=Path,
        default=checkout.SDKS,
        metavar="FOLDER",
        help="the `sdks` folder of the baseline's checkout; default: that of this one",
    )


def from_arguments(args: argparse.Namespace) -> Baseline | None:
    if args.baseline is None:
        return None
    program = shutil.which(args.baseline)
    if not program:
        raise misuse(f"--baseline is {args.baseline!r}, which is not an executable file")
    if not (args.baseline_sdks / "python" / "beam_sponge").is_dir():
        raise misuse(f"--baseline-sdks is {args.baseline_sdks}, which has no python/beam_sponge")
    return Baseline(os.path.abspath(program), args.baseline_sdks.resolve())


def runners(named: list[str] | None, usual: Sequence[str], baseline: Baseline | None) -> list[str]:
    """Those that --runners has named, or else the `usual` ones, and any baseline beside Sponge."""
    if not baseline:
        return named or list(usual)
    return [SPONGE, BASELINE, *(name for name in named or () if name != SPONGE)]


def in_turn(names: Sequence[str], repeat: int) -> list[str]:
    """In every other round the baseline goes first, so that a drift in speed favours neither."""
    if BASELINE in names and repeat % 2:
        return [BASELINE, *(name for name in names if name != BASELINE)]
    return list(names)


def comparison(cases: Mapping[str, Times]) -> str:
    """A table of the medians, and their ratio. It is above 1 where Sponge is the faster."""

    def cell(seconds: Sequence[float]) -> str:
        if not seconds:
            return "none"
        return f"{statistics.median(seconds):.2f} ({min(seconds):.2f} to {max(seconds):.2f})"

    def speed(times: Times) -> str:
        if not times.ours or not times.baseline:
            return "-"
        return f"{statistics.median(times.baseline) / statistics.median(times.ours):.2f}x"

    rows = ((name, cell(it.ours), cell(it.baseline), speed(it)) for name, it in cases.items())
    return tables.table(("case", "Sponge (s)", "baseline (s)", "Sponge's speed"), rows)
