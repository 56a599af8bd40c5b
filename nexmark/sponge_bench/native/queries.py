"""NEXMark queries as native transforms, and Beam's own on Flink, from one Parquet file."""

import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import apache_beam as beam
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from apache_beam.transforms.window import FixedWindows, SlidingWindows

from beam_sponge.transforms import Functor, Join, ReadParquet, Split, Sql
from sponge_bench.common.timed import timed
from sponge_bench.native.results import report, summarise, summary
from sponge_bench.nexmark import launch, runners

_EVENTS = 10_000_000
_LIMIT_SECONDS = 900
_MAIN = "sponge.nexmark.FromFile"
# As that writes them. `id` is of a person or an auction, and for a bid that of its auction.
_SCHEMA = pa.schema(
    [("kind", pa.string())]
    + [(name, pa.int64()) for name in ("time", "id", "person", "price")]
    + [(name, pa.string()) for name in ("name", "extra")]
)

Rows: TypeAlias = beam.PCollection


def _bids(events: Rows) -> Rows:
    return events | "Bids" >> Functor(filter="kind = 'bid'")


def _q1(events: Rows) -> Rows:
    return _bids(events) | Functor(["id", "person", "price * 89 / 100 AS price", "time", "extra"])


def _q2(events: Rows) -> Rows:
    return _bids(events) | Functor(["id", "price"], filter="id % 123 = 0")


def _q5(events: Rows) -> Rows:
    counts = "SELECT id, count(*) AS n FROM PCOLLECTION GROUP BY id"
    ranked = f"SELECT id, n, max(n) OVER () AS most FROM ({counts})"
    windowed = _bids(events) | beam.WindowInto(SlidingWindows(10, 5))
    return windowed | Sql(f"SELECT id, n FROM ({ranked}) WHERE n = most")


def _q7(events: Rows) -> Rows:
    query = "SELECT * FROM PCOLLECTION WHERE price = (SELECT max(price) FROM PCOLLECTION)"
    return _bids(events) | beam.WindowInto(FixedWindows(10)) | Sql(query)


def _q8(events: Rows) -> Rows:
    windowed = events | Functor(filter="kind <> 'bid'") | beam.WindowInto(FixedWindows(10))
    kinds = windowed | Split({"people": "kind = 'person'"}, otherwise="auctions")
    return (kinds["people"], kinds["auctions"]) | Join(
        "id", right_keys="person", select=["left.id", "left.name", "right.price"]
    )


@dataclass(frozen=True)
class _Query:
    """Both sides read only the `columns`, and sum the same `digest` of each result."""

    build: Callable[[Rows], Rows]
    columns: str
    digest: str


_BID = "id + 3 * person + 5 * price + time % 1000 + octet_length(extra)"
_QUERIES = {
    "1": _Query(_q1, "kind,time,id,person,price,extra", _BID),
    "2": _Query(_q2, "kind,time,id,price", "id + 5 * price"),
    "5": _Query(_q5, "kind,time,id", "id + 5 * n"),
    "7": _Query(_q7, "kind,time,id,person,price,extra", _BID),
    "8": _Query(_q8, "kind,time,id,person,price,name", "id + 3 * octet_length(name) + 5 * price"),
}


def native(pipeline: beam.Pipeline, name: str, path: str, out: str) -> None:
    query = _QUERIES[name]
    events = pipeline | ReadParquet(path, columns=query.columns.split(","), timestamp="time")
    summarise(query.build(events), query.digest, out)


def _generate(path: Path, events: int) -> None:
    command = [*runners.java(runners.FLINK, _MAIN), "generate", str(events)]
    reading = pyarrow.csv.ReadOptions(column_names=_SCHEMA.names, block_size=32 << 20)
    typed = pyarrow.csv.ConvertOptions(column_types=_SCHEMA)
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE) as java,
        pq.ParquetWriter(path, _SCHEMA) as writer,
    ):
        for batch in pyarrow.csv.open_csv(java.stdout, reading, convert_options=typed):
            writer.write_batch(batch)
    if java.returncode:
        raise RuntimeError("Beam's generator has failed.")


def compare(folder: Path, scale: float) -> bool:
    path, log, events = folder / "events.parquet", folder / "flink.log", round(_EVENTS * scale)
    _generate(path, events)
    agree = []
    for name, query in _QUERIES.items():
        ours = timed(native, name, path, folder / f"q{name}").seconds
        command = [*runners.java(runners.FLINK, _MAIN), name, str(path), query.columns]
        usage = launch.run_on(runners.FLINK, command, log, _LIMIT_SECONDS)
        if failure := launch.failure_of(usage, log):
            raise RuntimeError(f"Q{name} has failed on Flink: {failure}")
        count, total, millis = map(
            int, re.findall(r"Summary (\d+) (\d+) (\d+)", log.read_text())[0]
        )
        is_equal = summary(folder / f"q{name}") == (count, total)
        agree.append(report(f"Q{name}, {events:,} events", ours, "Flink", millis / 1e3, is_equal))
    return all(agree)
