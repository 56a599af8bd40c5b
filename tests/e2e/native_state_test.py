"""The state of native operators, through restarts on other partitions and in little memory."""

import collections
import itertools

import apache_beam as beam
import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.transforms import window

from beam_sponge import transforms as native
from kit.jobs import checkpoint
from kit.outputs import Collect, results
from kit.services import DurableService
from kit.sources import Burst

COUNT, RATE, KEYS = 1200, 200, 37
NUMBERS = range(COUNT)


def operators(pipeline, rows):
    """Each with the sum of its column `n`, over all its results. Row n is 5 ms after the last."""
    sides = rows | native.Split({"left": "n % 2 = 0"}, otherwise="right")
    both, total = (sides["left"], sides["right"]), {"select": "sum(n) AS n", "group_by": "k"}
    product = "left.n * right.n AS n"
    seconds = rows | "Seconds" >> beam.WindowInto(window.FixedWindows(2))
    table = pipeline | "Table" >> beam.Create([beam.Row(k=k, n=k + 1) for k in range(KEYS)])
    of_key = [NUMBERS[k::KEYS] for k in range(KEYS)]
    evens, odds = ([[n for n in ns if n % 2 == side] for ns in of_key] for side in (0, 1))
    near = [(a, b) for pair in zip(evens, odds, strict=True) for a, b in itertools.product(*pair)]
    return {
        "tumbling": (
            rows | "Tumbling" >> native.Aggregate("max(n) AS n", group_by="k", count=7),
            sum(max(ns[at : at + 7]) for ns in of_key for at in range(0, len(ns), 7)),
        ),
        "recent": (
            rows | "Recent" >> native.Aggregate(**total, seconds=1),
            sum(m for ns in of_key for n in ns for m in ns if n - RATE < m <= n),
        ),
        "delay": (rows | native.Delay(3, group_by="k"), sum(NUMBERS)),
        "barrier": (
            sides | native.Barrier(product, group_by="k"),
            sum(
                a * b for pair in zip(evens, odds, strict=True) for a, b in zip(*pair, strict=False)
            ),
        ),
        "join": (
            both | "Join" >> native.Join("k", left_seconds=2, right_seconds=1, select=product),
            sum(a * b for a, b in near if -RATE <= b - a <= 2 * RATE),
        ),
        "table": (
            (rows, table) | "Lookup" >> native.Join("k", select=product),
            sum(n * (n % KEYS + 1) for n in NUMBERS),
        ),
        "sessions": (
            rows
            | "Sessions" >> beam.WindowInto(window.Sessions(1))
            | "Visits" >> native.Aggregate("count(*) * max(n) AS n", group_by="k"),
            sum(len(ns) * max(ns) for ns in of_key),
        ),
        "windows": (seconds | "Sums" >> native.Aggregate(**total), sum(NUMBERS)),
        "query": (
            seconds | native.Sql("SELECT a.n FROM PCOLLECTION a JOIN PCOLLECTION b USING (n)"),
            sum(NUMBERS),
        ),
    }


@pytest.mark.conformance
def test_every_operator_goes_on_with_more_partitions_and_then_fewer(tmp_path):
    with DurableService(tmp_path / "data") as service:
        source, pipeline = Burst(tmp_path, COUNT, RATE, held=True), service.pipeline("--streaming")
        rows = pipeline | source.read() | beam.Map(lambda n: beam.Row(n=int(n), k=int(n % KEYS)))
        cases, century = operators(pipeline, rows), window.FixedWindows(100 * 365 * 86400)
        for name, (found, _) in cases.items():
            whole = found | f"Whole {name}" >> beam.WindowInto(century)
            total = whole | f"Total {name}" >> native.Aggregate("sum(n) AS n")
            named = total | f"Name {name}" >> beam.Map(lambda row, name=name: [name, row.n])
            named | f"Collect {name}" >> beam.ParDo(Collect())
        run = service.run(pipeline)
        checkpoint(run)
        source.begin()
        for slots in (3, 2):
            for _ in range(4):
                checkpoint(run)
            service.restart(slots=slots)
        checkpoint(run)
        source.release()
        # What the end of the stream flushes is in a window of its own.
        totals = collections.Counter()
        for name, total in results(run):
            totals[name] += total
    assert totals == {name: total for name, (_, total) in cases.items()}


@pytest.mark.conformance
def test_an_update_keeps_rows_unless_their_columns_change(tmp_path):
    def sums(service, source, column, *flags):
        pipeline = service.pipeline("--streaming", "--job_name=sums", *flags)
        rows = pipeline | source.read() | beam.Map(lambda n: beam.Row(n=int(n)))
        whole = rows | native.Functor(column) | native.Aggregate("sum(n) AS n", count=1000)
        whole | beam.Map(list) | beam.ParDo(Collect())
        return pipeline

    with DurableService(tmp_path / "data") as service:
        source = Burst(tmp_path, 200, RATE, held=True)
        old = service.run(sums(service, source, "n"))
        source.begin()
        for _ in range(4):
            checkpoint(old)
        with pytest.raises(RuntimeError, match="its list of stored columns was"):
            sums(service, source, "CAST(n AS DOUBLE) AS n", "--update").run()
        new = service.run(sums(service, source, "n + 0 AS n", "--update"))
        assert old.result.wait_until_finish() == "UPDATED"
        source.release()
        assert results(new) == [[sum(range(200))]]


@pytest.mark.conformance
def test_rows_that_do_not_fit_the_memory_give_the_same_results(tmp_path):
    random, count = np.random.default_rng(0), 400_000
    columns = {"t": random.permutation(count), "k": random.integers(count // 20, size=count)}
    pq.write_table(pa.table(columns), tmp_path / "rows", row_group_size=10_000)
    rows_in = f"'{tmp_path / 'rows'}'"
    cases = {
        "kept": (
            native.Aggregate("min(t) AS n", group_by="k", count=3, every=1),
            "SELECT min(t) OVER (PARTITION BY k ORDER BY t ROWS 2 PRECEDING) AS n FROM rows",
        ),
        "windows": (
            beam.WindowInto(window.FixedWindows(61))
            | native.Sql("SELECT b.t AS n FROM PCOLLECTION a JOIN PCOLLECTION b USING (k)"),
            "SELECT b.t AS n FROM rows a JOIN rows b USING (k) WHERE a.t // 61000 = b.t // 61000",
        ),
        "sessions": (
            beam.WindowInto(window.Sessions(1000)) | native.Aggregate("max(t) AS n", group_by="k"),
            "SELECT max(t) AS n FROM rows GROUP BY k",
        ),
    }
    with DurableService(None, "--memory=16M") as service:
        pipeline = service.pipeline()
        rows = pipeline | native.ReadParquet(tmp_path / "rows", columns=["t", "k"], timestamp="t")
        for name, (transform, _) in cases.items():
            whole = (
                rows | name >> transform | f"All {name}" >> beam.WindowInto(window.GlobalWindows())
            )
            total = whole | f"Total {name}" >> native.Aggregate(["count(*) AS c", "sum(n) AS n"])
            named = total | f"Name {name}" >> beam.Map(lambda row, name=name: [name, *row])
            named | f"Collect {name}" >> beam.ParDo(Collect())
        run = service.run(pipeline)
        found = results(run)
        assert run.count("spilled_bytes") > 0
    table = f"WITH rows AS (FROM read_parquet({rows_in}))"
    assert found == sorted(
        [name, *duckdb.sql(f"{table} SELECT count(*), sum(n) FROM ({query})").fetchall()[0]]
        for name, (_, query) in cases.items()
    )
