"""Random queries in a batch, against DuckDB. SQL_SEEDS=100:200 runs those seeds instead."""

import functools
import os
import random

import numpy as np
import pyarrow as pa
import pytest

from kit.cluster import Cluster
from kit.jobs import count
from kit.services import DurableService
from sql import batch, oracle
from sql.queries import random_queries
from sql.results import assert_same
from sql.tables import random_table, random_tables

SEEDS = range(*map(int, os.environ.get("SQL_SEEDS", "1:5").split(":")))
QUERIES = 33
SOURCES = {
    "parquet": batch.Parquet,
    "shared-parquet": functools.partial(batch.Parquet, shared=True),
    "python": batch.PythonRows,
}


def check(service, source, seed, folder, size=QUERIES):
    tables, queries = random_tables(seed), random_queries(seed, size)
    found = batch.run(
        lambda: service.pipeline("--bundle_retries=0"), source(folder, tables), queries
    )
    assert_same(queries, found, oracle.answers(tables, queries))


def test_one_query_of_each_kind(sponge, tmp_path):
    check(sponge, batch.Parquet, 0, tmp_path, size=11)


@pytest.mark.conformance
@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("source", SOURCES)
def test_many_queries(sponge, source, seed, tmp_path):
    check(sponge, SOURCES[source], f"{source} {seed}", tmp_path)


# Each has an operator that holds more than the least memory that a service can have.
_DIGEST = "SELECT count(*), count(x), min(x), max(x), sum(n % 1000) FROM ({}) AS q"
LARGE_QUERIES = [
    _DIGEST.format(query)
    for query in [
        "SELECT a.pad AS x, a.id + b.id AS n FROM a JOIN b ON a.k = b.id AND a.pad <> b.pad",
        "SELECT b.pad AS x, coalesce(a.id, b.id) AS n"
        " FROM a FULL JOIN b ON a.k = b.id AND a.f = b.f",
        "SELECT b.pad AS x, a.id AS n FROM a LEFT JOIN b ON a.pad = b.pad AND a.i < b.i",
        "SELECT pad AS x, id AS n FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE b.pad = a.pad)",
        "SELECT pad AS x, id AS n FROM a WHERE pad NOT IN (SELECT pad FROM b WHERE pad > '')",
        "SELECT pad AS x, count(*) + count(DISTINCT s) AS n FROM a GROUP BY pad, f",
        "SELECT pad AS x, count(*) AS n FROM a GROUP BY ROLLUP (pad, ok)",
        "SELECT pad AS x, j AS n FROM a UNION SELECT pad, j FROM b",
        "SELECT pad AS x, id * CAST(rank() OVER (PARTITION BY f ORDER BY pad NULLS LAST) AS BIGINT)"
        " AS n FROM a",
        "SELECT pad AS x, id AS n FROM a ORDER BY pad DESC NULLS LAST, id LIMIT 150000",
    ]
]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Two tables of about 40 MB with a skewed key `k`, and the answers to `LARGE_QUERIES`."""
    rows, rng, tables = 200_000, np.random.default_rng(0), {}
    for name in "ab":
        table = random_table(random.Random(name), 1000).take(rng.integers(1000, size=rows))
        keys = np.where(rng.random(rows) < 0.1, 7, rng.integers(2 * rows, size=rows))
        pads = [f"{n:0100}" if n % 50 else None for n in rng.integers(2 * rows, size=rows)]
        table = table.set_column(0, "id", pa.array(range(rows)))
        tables[name] = table.append_column("k", pa.array(keys)).append_column("pad", pa.array(pads))
    data = batch.Parquet(tmp_path_factory.mktemp("large"), tables, group_rows=20_000)
    return data, oracle.answers(tables, LARGE_QUERIES)


@pytest.mark.conformance
@pytest.mark.timeout(900)
def test_in_the_least_memory(large, tmp_path):
    data, expected = large
    with DurableService(tmp_path / "data", "--memory=16M") as service:
        service.restart(slots=2)
        found = [batch.run(service.pipeline, data, [query])[0] for query in LARGE_QUERIES]
        assert_same(LARGE_QUERIES, found, expected)
        check(service, batch.Parquet, "memory", tmp_path)


@pytest.mark.conformance
@pytest.mark.timeout(900)
def test_on_several_workers(large, tmp_path):
    data, expected = large
    with Cluster(tmp_path / "data") as cluster:
        for _ in range(2):
            cluster.add()
        result, found = batch.run_together(cluster.pipeline(), data, LARGE_QUERIES)
        assert_same(LARGE_QUERIES, found, expected)
        assert count(result, "worker_steps") > 0
        check(cluster, batch.Parquet, "workers", tmp_path)
        check(cluster, batch.PythonRows, "rows on workers", tmp_path)
