"""Sums results up, so that two runs can be compared."""

import json
from pathlib import Path
from typing import Any

import apache_beam as beam

from beam_sponge.transforms import Aggregate, WriteFiles


def summarise(rows: beam.PCollection, expression: str, prefix: str) -> None:
    """Writes the number of `rows`, and the sum of `expression` over them."""
    whole = rows | "Whole" >> beam.WindowInto(beam.window.GlobalWindows())
    totals = whole | "Totals" >> Aggregate(["count(*) AS n", f"sum({expression}) AS total"])
    totals | WriteFiles(prefix, "json")


def summary(prefix: Path) -> tuple[int, Any]:
    (file,) = prefix.parent.glob(f"{prefix.name}-0*")
    totals = json.loads(file.read_text())
    return totals["n"], totals["total"]


def report(what: str, ours: float, peer: str, theirs: float, agree: bool) -> bool:
    verdict = "equal results" if agree else "DIFFERENT RESULTS"
    print(
        f"{what}: {ours:.2f} s; {peer} {theirs:.1f} s; {theirs / ours:.1f}x; {verdict}", flush=True
    )
    return agree
