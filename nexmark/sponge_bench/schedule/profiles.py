"""The first run of a pipeline, and the second, which has the first one's profile."""

import json
import os
from pathlib import Path

import apache_beam as beam

from sponge_bench.common.baseline import SPONGE
from sponge_bench.common.timed import timed
from sponge_bench.nexmark.launch import launch
from sponge_bench.nexmark.queries import Query
from sponge_bench.schedule.work import compute, steps_in

_PAGES, _PAGE_MILLIS = 2000, 8
_ROUNDS, _FAN_OUT_ROUNDS = 3, 5
_LIMIT_SECONDS = 300


def fan_out(pipeline: beam.Pipeline, steps: str, by_hand: str = "") -> None:
    pages = pipeline | beam.Create([_PAGES]) | "Pages" >> beam.FlatMap(lambda n: list(range(n)))
    if by_hand:
        pages |= beam.Reshuffle()
    pages | "Render" >> beam.Map(lambda _: compute(int(steps))) | beam.CombineGlobally(sum)


def compare_fan_out(folder: Path) -> None:
    """A Reshuffle that is put in by hand shows what the machine's cores allow."""
    steps = steps_in(_PAGE_MILLIS)
    for number in range(_FAN_OUT_ROUNDS):
        os.environ["SPONGE_PROFILES"] = str(folder / f"fan-out-{number}")
        first, second, by_hand = (timed(fan_out, steps, it).seconds for it in ("", "", "yes"))
        print(
            f"Fan-out: {first:.1f} s, then {second:.1f} s; {first / second:.2f}x. "
            f"With a Reshuffle: {by_hand:.1f} s",
            flush=True,
        )


def compare_query(folder: Path, query: Query, mode: str, scale: float) -> None:
    """If the profile changes the plan, the two plans take further turns."""
    profiles = folder / f"{query.name}-{mode}"
    flags = query.flags(mode, round(query.millions * 1e6 * scale))

    def rate(where: Path | str) -> float:
        os.environ["SPONGE_PROFILES"] = str(where)
        run = launch(SPONGE, flags, folder / "log", _LIMIT_SECONDS)
        if run.failure:
            raise RuntimeError(f"{query.name} has failed: {run.failure}")
        return run.rate

    pairs = [(rate(profiles), rate(profiles))]
    is_advised = any(json.loads(file.read_text())["was_advised"] for file in profiles.glob("*"))
    if is_advised:
        pairs += [(rate("off"), rate(profiles)) for _ in range(_ROUNDS - 1)]
    ratios = ", ".join(f"{second / first:.2f}x" for first, second in pairs)
    plan = "another plan" if is_advised else "the same plan"
    print(f"{query.name}, {mode}: {plan}; {ratios} the rate", flush=True)
