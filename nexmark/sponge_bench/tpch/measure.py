"""Times a query on an engine, and compares results."""

import dataclasses
import json
import math
import statistics
import sys
import tempfile
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from sponge_bench.common import usage
from sponge_bench.tpch import engines, queries

_LIMIT_SECONDS = 900

Row = tuple[Any, ...]


@dataclass(frozen=True)
class Run:
    engine: str
    seconds: float
    # Of Sponge's service, or of the process that a peer runs in.
    peak_bytes: int
    rows: list[Row]


class QueryError(Exception):
    """An engine has failed, or has run out of time."""


def measure(engine: str, query: str, data: Path, memory_bytes: int | None, repeats: int) -> Run:
    """The median time and the highest peak. DataFusion may fall back on its sort-merge joins."""
    try:
        runs = [_once(engine, query, data, memory_bytes) for _ in range(repeats)]
    except QueryError:
        if engine != engines.DATAFUSION or not memory_bytes:
            raise
        return measure(engines.DATAFUSION_SORTING, query, data, memory_bytes, repeats)
    if not all(are_equal(run.rows, runs[0].rows) for run in runs):
        raise QueryError("its runs give different rows")
    seconds = statistics.median(run.seconds for run in runs)
    return Run(engine, seconds, max(run.peak_bytes for run in runs), runs[0].rows)


def _once(engine: str, query: str, data: Path, memory_bytes: int | None) -> Run:
    tables = {name: str(data / f"{name}.parquet") for name in queries.tables_of(query)}
    with tempfile.TemporaryDirectory(prefix="sponge-tpch-") as name:
        folder, task = Path(name), engines.Task(query, tables, memory_bytes, name)
        command = [sys.executable, "-m", engines.__name__, engine]
        log = folder / "log"
        used = usage.measure([*command, json.dumps(dataclasses.asdict(task))], log, _LIMIT_SECONDS)
        if used.status is None:
            raise QueryError(f"not done after {_LIMIT_SECONDS} s")
        if used.status:
            raise QueryError(f"exit status {used.status}: {log.read_text()[-1000:].strip()}")
        rows: list[Row] = []
        for file in folder.glob(f"{engines.RESULT_PREFIX}*"):
            rows += zip(*(it.to_pylist() for it in pq.read_table(file).columns), strict=True)
        seconds = float((folder / engines.SECONDS_FILE).read_text())
    peak_bytes = used.service_peak_bytes if engine == engines.SPONGE else used.peak_bytes
    return Run(engine, seconds, peak_bytes, sorted(rows))


def are_equal(ours: list[Row], theirs: list[Row]) -> bool:
    return len(ours) == len(theirs) and all(
        len(left) == len(right) and all(map(_are_close, left, right))
        for left, right in zip(ours, theirs, strict=True)
    )


def _are_close(left: Any, right: Any) -> bool:
    """A quotient is a float in DuckDB, and in DataFusion a decimal with few digits."""
    if left is None or right is None or float not in (type(left), type(right)):
        return bool(left == right)
    last_digits = [
        10.0 ** int(it.as_tuple().exponent) for it in (left, right) if type(it) is Decimal
    ]
    return math.isclose(left, right, rel_tol=1e-9, abs_tol=max(last_digits, default=0))
