"""The queries of a batch as one plan: what it reads, how it joins, and what it survives."""

import datetime
import math
import signal
import subprocess

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from beam_sponge.program import find_program
from beam_sponge.transforms import Aggregate, Functor, Join, ReadParquet, Sql, WriteFiles
from kit.cluster import Cluster
from kit.jobs import checkpoint, count, gauge
from kit.services import DurableService
from kit.waiting import wait_for


def table(pipeline, folder, name, row_group_size=None, /, **columns):
    pq.write_table(pa.table(columns), folder / f"{name}.parquet", row_group_size)
    return pipeline | name >> ReadParquet(folder / f"{name}.parquet")


def write(rows, folder, name="out"):
    rows | name >> WriteFiles(folder / name, "parquet", shards=1)


def written(folder, name="out"):
    rows = [row for file in folder.glob(f"{name}-*") for row in pq.read_table(file).to_pylist()]
    return sorted((tuple(row.values()) for row in rows), key=repr)


def finished(pipeline):
    result = pipeline.run()
    assert result.wait_until_finish() == "DONE"
    return result


def test_explain_shows_one_plan_across_transforms(sponge, tmp_path):
    pipeline = sponge.pipeline(f"--save_pipeline={tmp_path / 'saved'}")
    sales = table(pipeline, tmp_path, "sales", item=[1, 1, 2], units=[5, 7, 9], note=list("abc"))
    items = table(pipeline, tmp_path, "items", item=[1, 2], name=["tea", "jam"])
    large = sales | Functor(filter="units > 5")
    joined = (large, items) | Join(keys="item", select=["name", "units"])
    write(joined | "Totals" >> Aggregate("sum(units) AS sold", group_by="name"), tmp_path)
    finished(pipeline)
    assert written(tmp_path) == [("jam", 9), ("tea", 7)]

    command = [find_program(), "explain", tmp_path / "saved"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert text.count("runs as one plan") == 1 and '"Totals' in text
    assert "for [item, units], pruned by [units@1 > 5]" in text
    assert "broadcast a small build side" in text and "shuffle by [name@0]" in text


DAYS = [datetime.date(2024, 1, day) for day in range(1, 7)]
PRUNED = [
    ("n >= 5", [5, 6], 2),
    ("n = 3 OR n = 100", [3], 2),
    ("word < 'c'", [1, 2], 2),
    ("word LIKE 'é%'", [6], 2),
    ("day > DATE '2024-01-02'", [3, 4, 5, 6], 1),
    ("rare IS NULL", [1, 2, 4], 1),
    ("rare <> 7", [5], 2),
    # The bounds of floats leave out NaN, which is the greatest.
    ("x > 100", [2], 0),
]


@pytest.mark.parametrize(("condition", "expected", "pruned"), PRUNED, ids=[it[0] for it in PRUNED])
def test_row_groups_are_skipped_by_their_bounds(sponge, tmp_path, condition, expected, pruned):
    pipeline = sponge.pipeline()
    columns = {
        "n": [1, 2, 3, 4, 5, 6],
        "word": list("abcdeé"),
        "day": DAYS,
        "rare": [None, None, 7, None, 8, 7],
        "x": [1.0, math.nan, 2.0, 3.0, 4.0, 5.0],
    }
    write(table(pipeline, tmp_path, "t", 2, **columns) | Functor("n", filter=condition), tmp_path)
    result = finished(pipeline)
    assert written(tmp_path) == [(n,) for n in expected]
    assert count(result, "row_groups_pruned") == pruned


def test_folders_are_skipped_by_their_names(sponge, tmp_path):
    sales = pa.table({"units": [5, 7, 9], "shop": ["north", "south", None]})
    pq.write_to_dataset(sales, tmp_path / "sales", ["shop"])
    pipeline = sponge.pipeline()
    query = Sql("SELECT sum(units) AS sold FROM PCOLLECTION WHERE shop = 'south'")
    write(pipeline | ReadParquet(tmp_path / "sales") | query, tmp_path)
    assert count(finished(pipeline), "row_groups_pruned") == 2
    assert written(tmp_path) == [(7,)]


def test_a_later_condition_sees_only_the_rows_that_an_earlier_one_kept(sponge, tmp_path):
    pipeline = sponge.pipeline()
    rows = table(pipeline, tmp_path, "t", kind=["number"] * 9 + ["word"], text=[*"123456789", "x"])
    numbers = rows | Functor(filter="kind = 'number'")
    write(numbers | Sql("SELECT text FROM PCOLLECTION WHERE CAST(text AS INT) > 8"), tmp_path)
    finished(pipeline)
    assert written(tmp_path) == [("9",)]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT id FROM PCOLLECTION WHERE 10 / d > 1",
        "SELECT id, 10 / d AS q FROM PCOLLECTION",
        "SELECT id, sum(10 / d) AS q FROM PCOLLECTION GROUP BY id",
    ],
)
def test_an_error_names_its_row(sponge, tmp_path, query):
    pipeline = sponge.pipeline()
    write(table(pipeline, tmp_path, "t", id=[1, 2, 3], d=[5, 0, 2]) | Sql(query), tmp_path)
    with pytest.raises(Exception, match=r"the row \(id=2, d=0\): .*Divide by zero"):
        finished(pipeline)


def test_the_left_of_an_and_guards_its_right(sponge, tmp_path):
    pipeline = sponge.pipeline()
    rows = table(pipeline, tmp_path, "t", d=[*range(1, 20), 0])
    write(rows | Sql("SELECT d FROM PCOLLECTION WHERE d <> 0 AND 10 / d > 5"), tmp_path)
    finished(pipeline)
    assert written(tmp_path) == [(1,)]


def test_a_query_that_is_read_twice_is_computed_once(sponge, tmp_path):
    pipeline = sponge.pipeline()
    rows = table(pipeline, tmp_path, "t", n=range(50))
    drawn = rows | Functor(["n", "random() AS r"])
    query = "SELECT count(*) AS same FROM PCOLLECTION a JOIN PCOLLECTION b ON a.r = b.r"
    write(drawn | Sql(query), tmp_path)
    write(rows | "Three" >> Functor("n", filter="n = 3"), tmp_path, "three")
    rows | beam.Map(lambda _: beam.metrics.Metrics.counter("test", "seen").inc())
    assert count(finished(pipeline), "seen") == 50
    assert (written(tmp_path), written(tmp_path, "three")) == ([(50,)], [(3,)])


def test_a_subquery_with_two_rows_is_an_error(sponge, tmp_path):
    pipeline = sponge.pipeline()
    query = "SELECT n FROM PCOLLECTION WHERE n = (SELECT n FROM PCOLLECTION)"
    write(table(pipeline, tmp_path, "t", 1, n=[1, 2]) | Sql(query), tmp_path)
    with pytest.raises(Exception, match="more than one row"):
        finished(pipeline)


ROWS = 150_000
LARGE = {
    "SELECT count(*) AS n, sum(b.id) AS total FROM a JOIN b ON a.text = b.text": (
        ROWS // 2,
        sum(range(0, ROWS, 2)),
    ),
    "SELECT count(*) AS n, count(b.text) AS met FROM a FULL JOIN b ON a.id = b.id": (
        ROWS * 3 // 2,
        ROWS,
    ),
    "SELECT count(*) AS n FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE a.text = b.text)": (
        ROWS // 2,
    ),
    "SELECT count(DISTINCT text) AS n FROM a": (ROWS,),
    "SELECT max(r - id) AS n FROM (SELECT id, rank() OVER (ORDER BY text) AS r FROM a)": (1,),
}


def padded(ids):
    return [f"{n:0200}" for n in ids]


@pytest.mark.conformance
def test_what_exceeds_the_memory_is_shuffled_and_spilled(tmp_path):
    with DurableService(None, "--memory=16M") as service:
        pipeline, even = service.pipeline(), range(0, 2 * ROWS, 2)
        tables = {
            "a": table(pipeline, tmp_path, "a", 10_000, id=range(ROWS), text=padded(range(ROWS))),
            "b": table(pipeline, tmp_path, "b", 10_000, id=even, text=padded(even)),
        }
        for number, query in enumerate(LARGE):
            write(tables | f"Query{number}" >> Sql(query), tmp_path, f"out{number}")
        assert count(finished(pipeline), "spilled_bytes") > 0
    assert [written(tmp_path, f"out{n}") for n in range(len(LARGE))] == [
        [it] for it in LARGE.values()
    ]


def held_join(pipeline, folder, journal):
    """Its build side and its subquery are done, while the rows to probe them wait for the test."""

    def numbers(_):
        journal.wait_for("go on")
        return [beam.Row(n=n) for n in range(3000)]

    row = beam.typehints.row_type.RowTypeConstraint.from_fields([("n", int)])
    tables = {
        "held": pipeline | beam.Impulse() | beam.FlatMap(numbers).with_output_types(row),
        "names": table(pipeline, folder, "names", 2, k=range(10), name=list("abcdefghij")),
    }
    query = """
        SELECT name, count(*) AS n FROM held JOIN names ON n % 20 = k
        WHERE n >= (SELECT sum(k) FROM names) - 25 GROUP BY name"""
    write(tables | Sql(query), folder)
    return [(name, 149) for name in "abcdefghij"]


@pytest.mark.conformance
@pytest.mark.parametrize("event", ["service is killed", "worker is lost", "savepoint"])
def test_a_join_goes_on_from_its_checkpoint(tmp_path, journal, event):
    with Cluster(tmp_path / "data") as cluster:
        pipeline = cluster.pipeline()
        expected = held_join(pipeline, tmp_path, journal)
        worker, run = cluster.add(), cluster.run(pipeline)
        wait_for(lambda: gauge(run, "workers"), "the worker")
        checkpoint(run, "row_groups_read", 10)
        if event == "service is killed":
            cluster.stop(signal.SIGKILL)
            cluster.start()
        elif event == "worker is lost":
            cluster.remove(worker, signal.SIGKILL)
        else:
            path = cluster.savepoint(run.result.job_id).stdout.strip()
            run.result.cancel()
            pipeline = cluster.pipeline(f"--savepoint_path={path}")
            held_join(pipeline, tmp_path, journal)
            run = cluster.run(pipeline)
        journal.write("go on")
        assert run.result.wait_until_finish() == "DONE"
    assert written(tmp_path) == expected
