"""ScaleJoin's benchmark, beside a nested loop in Java that is also its oracle."""

import subprocess
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from beam_sponge.transforms import ReadParquet, ScaleJoin
from sponge_bench.common.baseline import SPONGE
from sponge_bench.common.timed import timed
from sponge_bench.native.results import summarise, summary
from sponge_bench.nexmark import runners

# Each side has a row in every millisecond.
_ROWS = 600_000
_ORACLE_ROWS = 50_000
WINDOW_SECONDS = 300
BAND = "abs(x - a) <= 10 AND abs(y - b) <= 10"
_CONDITIONS = {"band": BAND, "circle": "(x - a) * (x - a) + (y - b) * (y - b) <= 100"}


def _generate(folder: Path, rows: int, is_skewed: bool) -> None:
    """With skew, nine in ten rows of the left side have one x."""
    random = np.random.default_rng(0)
    x, a = random.integers(10_000, size=(2, rows), dtype=np.int32)
    y, b = random.integers(10_000, size=(2, rows)).astype(np.float32)
    if is_skewed:
        x[random.random(rows) < 0.9] = 5000
    times, unread = np.arange(rows), random.random(rows)
    pq.write_table(pa.table({"t": times, "x": x, "y": y, "z": ["z" * 20] * rows}), folder / "left")
    right = {"u": times, "a": a, "b": b, "c": unread, "d": unread < 0.5}
    pq.write_table(pa.table(right), folder / "right")
    np.array([x, y, a, b], dtype=">f4").tofile(folder / "numbers")


def join(pipeline: beam.Pipeline, folder: str, condition: str, threads: str) -> None:
    sides = [("left", "t"), ("right", "u")]
    inputs = [pipeline | it >> ReadParquet(f"{folder}/{it}", timestamp=time) for it, time in sides]
    operator = ScaleJoin(_CONDITIONS[condition], seconds=WINDOW_SECONDS, threads=int(threads))
    summarise(tuple(inputs) | operator, "t + 3 * u", f"{folder}/pairs")


def _rate(folder: Path, what: str, condition: str, threads: int) -> float:
    run = timed(join, folder, condition, threads)
    rate = run.counters["comparisons"] / run.seconds
    print(
        f"ScaleJoin, {what}, {threads} threads: {rate / 1e9:.2f} G/s in {run.seconds:.1f} s",
        flush=True,
    )
    return rate


def compare(folder: Path, scale: float) -> bool:
    agree = True
    _generate(folder, round(_ORACLE_ROWS * scale), is_skewed=False)
    for condition in _CONDITIONS:
        command = [*runners.java(SPONGE, "sponge.nexmark.NestedLoop"), f"{folder}/numbers"]
        output = subprocess.check_output([*command, condition, str(1000 * WINDOW_SECONDS)])
        count, total, comparisons, nanos = map(int, output.split())
        _rate(folder, f"{condition}, on the rows of the loop", condition, 2)
        is_equal = summary(folder / "pairs") == (count, total)
        verdict = "equal results" if is_equal else "DIFFERENT RESULTS"
        print(f"A scalar loop, {condition}: {comparisons / nanos:.2f} G/s; {verdict}", flush=True)
        agree &= is_equal

    _generate(folder, round(_ROWS * scale), is_skewed=False)
    one, expected = _rate(folder, "band", "band", 1), summary(folder / "pairs")
    two = _rate(folder, "band", "band", 2)
    agree &= summary(folder / "pairs") == expected
    _rate(folder, "circle", "circle", 2)
    _generate(folder, round(_ROWS * scale), is_skewed=True)
    skewed = _rate(folder, "band, skewed", "band", 2)
    print(f"Two threads against one: {two / one:.2f}x. Skewed against uniform: {skewed / two:.2f}x")
    return agree
