"""Queries over many windows, against SQLite on each window alone."""

import random
import sqlite3
from contextlib import closing

import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to

from beam_sponge.transforms import Functor, Sql
from kit.rows import Sale, sales

# Each has an operator that keeps something while it runs.
QUERIES = [
    "SELECT at FROM PCOLLECTION WHERE units = (SELECT max(units) FROM PCOLLECTION)",
    "SELECT at FROM PCOLLECTION ORDER BY units DESC, at LIMIT 2",
    "SELECT at, rank() OVER (PARTITION BY item ORDER BY units) AS r FROM PCOLLECTION",
    "SELECT a.at, b.at AS other FROM PCOLLECTION a JOIN PCOLLECTION b ON a.units = b.units",
    "SELECT a.at, b.at AS other FROM PCOLLECTION a LEFT JOIN PCOLLECTION b ON a.units < b.units",
    "SELECT count(*) AS n FROM PCOLLECTION a, PCOLLECTION b",
    "SELECT min(n) AS least FROM (SELECT item, count(*) AS n FROM PCOLLECTION GROUP BY item)",
    "SELECT at FROM PCOLLECTION WHERE units NOT IN (SELECT units + 1 FROM PCOLLECTION)",
    "SELECT units FROM PCOLLECTION UNION SELECT at FROM PCOLLECTION",
    "WITH t AS (SELECT max(units) AS m FROM PCOLLECTION) SELECT a.m + b.m AS s FROM t a, t b",
    "WITH RECURSIVE t AS (SELECT max(units) AS n FROM PCOLLECTION"
    " UNION ALL SELECT n - 1 FROM t WHERE n > 0) SELECT n FROM t",
]


def oracle(query, rows):
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE PCOLLECTION (at, item, units)")
        database.executemany("INSERT INTO PCOLLECTION VALUES (?, ?, ?)", rows)
        return database.execute(query).fetchall()


@pytest.mark.parametrize("flags", [[], ["--deterministic"]])
def test_a_window_knows_nothing_of_the_one_before(sponge, flags):
    rng = random.Random(0)
    windows = {
        start: [
            Sale(start + at, rng.choice("abc"), rng.randrange(top))
            for at in rng.sample(range(10), rng.randint(1, 8))
        ]
        for start, top in zip(range(0, 300, 10), rng.choices(range(1, 12), k=30), strict=True)
    }
    with sponge.pipeline(*flags) as p:
        rows = sales(p, [row for rows in windows.values() for row in rows]) | Functor()
        rows |= beam.WindowInto(beam.window.FixedWindows(10))
        for n, query in enumerate(QUERIES):
            placed = beam.Map(lambda row, w=beam.DoFn.WindowParam: (int(w.start), tuple(row)))
            expected = [(at, row) for at, its in windows.items() for row in oracle(query, its)]
            found = rows | f"Q{n}" >> Sql(query) | f"Placed{n}" >> placed
            assert_that(found, equal_to(expected), label=f"Check{n}")
