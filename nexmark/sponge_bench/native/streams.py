"""NEXMark's stateful queries as native streams with checkpoints, checked against DuckDB."""

import os
import shutil
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import apache_beam as beam
import duckdb
import pyarrow as pa
from apache_beam.transforms.window import FixedWindows, Sessions, SlidingWindows

from beam_sponge.transforms import Aggregate, Functor, Join, Sql
from sponge_bench.native import events
from sponge_bench.native.replay import Recording, new_stream, play

_EVENTS = 20_000_000
_BATCH_ROWS = 50_000

Rows: TypeAlias = beam.PCollection


def _of_kind(rows: Rows, kind: int, columns: list[str], condition: str = "true") -> Rows:
    return rows | f"Kind {kind}" >> Functor(columns, filter=f"kind = {kind} AND {condition}")


def _q3(rows: Rows) -> Rows:
    """Who sells in category 10 from three states. Either side waits ten minutes for the other."""
    people = _of_kind(rows, events.PERSON, ["id", "name"], "state IN ('OR', 'ID', 'CA')")
    auctions = _of_kind(rows, events.AUCTION, ["id AS auction", "person"], "category = 10")
    return (people, auctions) | Join("id", right_keys="person", left_seconds=600, right_seconds=600)


def _q4(rows: Rows) -> Rows:
    """The average winning bid of each category. A bid meets its auction if that is open."""
    auctions = _of_kind(rows, events.AUCTION, ["id", "category", "expires"])
    bids = _of_kind(rows, events.BID, ["id", "price", "time"])
    valid = (auctions, bids) | Join(
        "id", left_seconds=1, filter="time < expires", select=["left.id", "category", "price"]
    )
    best = "SELECT category, max(price) AS price FROM PCOLLECTION GROUP BY id, category"
    average = f"SELECT category, sum(price) / count(*) AS price FROM ({best}) GROUP BY category"
    return valid | beam.WindowInto(SlidingWindows(10, 5)) | Sql(average)


def _q5(rows: Rows) -> Rows:
    counts = "SELECT id, count(*) AS n FROM PCOLLECTION GROUP BY id"
    ranked = f"SELECT id, n, max(n) OVER () AS most FROM ({counts})"
    windowed = _of_kind(rows, events.BID, ["id"]) | beam.WindowInto(SlidingWindows(10, 5))
    return windowed | Sql(f"SELECT id, n FROM ({ranked}) WHERE n = most")


def _q7(rows: Rows) -> Rows:
    bids = _of_kind(rows, events.BID, ["id", "person", "price", "extra"])
    query = "SELECT * FROM PCOLLECTION WHERE price = (SELECT max(price) FROM PCOLLECTION)"
    return bids | beam.WindowInto(FixedWindows(10)) | Sql(query)


def _q8(rows: Rows) -> Rows:
    people = _of_kind(rows, events.PERSON, ["id", "name"])
    auctions = _of_kind(rows, events.AUCTION, ["person", "price"])
    sides = {"People": people, "Auctions": auctions}
    windowed = [side | name >> beam.WindowInto(FixedWindows(10)) for name, side in sides.items()]
    return tuple(windowed) | Join("id", right_keys="person")


def _q11(rows: Rows) -> Rows:
    sessions = _of_kind(rows, events.BID, ["person"]) | beam.WindowInto(Sessions(10))
    return sessions | Aggregate("count(*) AS n", group_by="person")


@dataclass(frozen=True)
class _Query:
    """The stream has only the `columns`. The `oracle` gives the same results in DuckDB."""

    build: Callable[[Rows], Rows]
    columns: str
    digest: str
    oracle: str


_KINDS = ", ".join(
    f"{name} AS (FROM events WHERE kind = {kind})"
    for name, kind in [("p", events.PERSON), ("a", events.AUCTION), ("b", events.BID)]
)
_SLIDES = "(VALUES (0), (1)) slides(back)"
_QUERIES = {
    "3": _Query(
        _q3,
        "kind,time,id,person,category,state,name",
        "id + 3 * auction + length(name)",
        """SELECT p.id, p.name, a.id AS auction FROM p JOIN a ON p.id = a.person
           WHERE p.state IN ('OR', 'ID', 'CA') AND a.category = 10
           AND abs(p.time - a.time) <= 600000""",
    ),
    "4": _Query(
        _q4,
        "kind,time,id,price,category,expires",
        "category + 3 * price",
        f"""SELECT category, sum(price) // count(*) AS price FROM (
              SELECT b.time // 5000 - back AS w, a.category, max(b.price) AS price
              FROM a JOIN b ON a.id = b.id, {_SLIDES}
              WHERE b.time >= a.time AND b.time < a.expires GROUP BY w, a.id, a.category
            ) GROUP BY w, category""",
    ),
    "5": _Query(
        _q5,
        "kind,time,id",
        "id + 5 * n",
        f"""FROM (SELECT time // 5000 - back AS w, id, count(*) AS n FROM b, {_SLIDES} GROUP BY ALL)
            QUALIFY n = max(n) OVER (PARTITION BY w)""",
    ),
    "7": _Query(
        _q7,
        "kind,time,id,person,price,extra",
        "id + 3 * person + 5 * price + length(extra)",
        """FROM b JOIN (SELECT time // 10000 AS w, max(price) AS most FROM b GROUP BY w)
           ON w = time // 10000 AND price = most""",
    ),
    "8": _Query(
        _q8,
        "kind,time,id,person,price,name",
        "id + 3 * length(name) + 5 * price",
        """SELECT p.id, p.name, a.price FROM p JOIN a
           ON p.id = a.person AND p.time // 10000 = a.time // 10000""",
    ),
    "11": _Query(
        _q11,
        "kind,time,person",
        "person + n * n",
        """SELECT person, count(*) AS n FROM (
             SELECT person, sum(begins) OVER (PARTITION BY person ORDER BY time) AS visit FROM (
               SELECT person, time, coalesce(
                 time - lag(time) OVER (PARTITION BY person ORDER BY time) >= 10000, true
               )::INT AS begins FROM b
             )
           ) GROUP BY person, visit""",
    ),
}


def _expected(query: _Query, table: pa.Table) -> tuple[int, int]:
    with duckdb.connect() as database:
        database.register("events", table)
        text = f"WITH {_KINDS} SELECT count(*), sum({query.digest}) FROM ({query.oracle})"
        ((count, total),) = database.sql(text).fetchall()
    return count, total


def measure(folder: Path, scale: float) -> bool:
    firsts = range(0, max(_BATCH_ROWS, round(_EVENTS * scale)), _BATCH_ROWS)
    cores, rates, agree = len(os.sched_getaffinity(0)), [], True
    for name, query in _QUERIES.items():
        columns = query.columns.split(",")
        batches = [events.generate(first, _BATCH_ROWS).select(columns) for first in firsts]
        recording = Recording(folder / "events", batches)
        expected = _expected(query, pa.Table.from_batches(batches))
        del batches

        played = play(query.build(recording.read(new_stream())), query.digest, folder / "totals")
        count, seconds = len(firsts) * _BATCH_ROWS, played.ended_at - recording.played_at(0)
        shutil.rmtree(folder / "events")
        rates.append(count / seconds / cores)
        is_equal = (played.count, played.total) == expected
        agree &= is_equal
        print(
            f"Q{name} as a stream, {count:,} events: {seconds:.2f} s; {rates[-1]:,.0f} a second "
            f"on each core; {played.checkpoints} checkpoints; "
            f"{'equal results' if is_equal else 'DIFFERENT RESULTS'}",
            flush=True,
        )
    print(f"Geometric mean: {statistics.geometric_mean(rates):,.0f} events a second on each core")
    return agree
