"""Where DataFusion alone would differ from SQL: overflow, no rows, equal floats and the clock."""

import decimal
import math
import struct
import time
import typing

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.testing.util import assert_that, equal_to

from beam_sponge import transforms as native
from kit.rows import Sale, expect, sales
from kit.sources import endless
from kit.waiting import wait_for

MAX = 2**63 - 1
LARGE = decimal.Decimal(6 * 10**27)


def sql(query):
    return native.Sql(query.replace("FROM t", "FROM PCOLLECTION"))


def check_all(rows, cases):
    """Each case is a transform or a query on `t`, and the rows that it gives."""
    for n, (transform, expected) in enumerate(cases):
        transform = sql(transform) if isinstance(transform, str) else transform
        expect(rows | f"T{n}" >> transform, expected, f"Check{n}")


@beam.ptransform_fn
def with_itself(rows, join):
    return (rows, rows | "Copy" >> native.Functor()) | join


# Overflow


@pytest.fixture(scope="module")
def extremes(tmp_path_factory):
    path = tmp_path_factory.mktemp("extremes") / "t.parquet"
    columns = {
        "k": [1, 2],
        "x": [MAX, MAX - 1],
        "least": [-MAX - 1, 0],
        "small": pa.array([2**31 - 1, 1], "int32"),
        "money": pa.array([LARGE, LARGE + 1], pa.decimal128(38, 10)),
    }
    pq.write_table(pa.table(columns), path)
    return path


def slow(transform):
    return pytest.param(transform, marks=pytest.mark.conformance)


SPAN = "arrow_cast(x, 'Duration(ns)')"


@pytest.mark.parametrize(
    "transform",
    [
        sql("SELECT x + 1 AS y FROM t"),
        sql("SELECT sum(x) AS s FROM t"),
        sql("SELECT sum(money) AS s FROM t"),
        sql("SELECT sum(x) OVER (ORDER BY k ROWS 1 PRECEDING) AS s FROM t"),
        native.Functor("-least AS y"),
        native.Aggregate("sum(x) AS s", count=2),
        *map(
            slow,
            [
                sql("SELECT small * small AS y FROM t"),
                sql("SELECT k FROM t WHERE least - 1 > 0"),
                sql("SELECT abs(least) AS y FROM t"),
                sql("SELECT least / -1 AS y FROM t"),
                sql("SELECT money + money AS y FROM t"),
                sql("SELECT sum(DISTINCT x) AS s FROM t"),
                sql("SELECT sum(DISTINCT x) AS s, avg(k) AS a FROM t"),
                sql("SELECT sum(x) AS s FROM t GROUP BY ROLLUP (k)"),
                sql("SELECT sum(k + 4611686018427387904), sum(k + 1) FROM t"),
                sql("SELECT sum(x) OVER () AS s FROM t"),
                sql("SELECT sum(DISTINCT x) OVER (ORDER BY k ROWS 1 PRECEDING) AS s FROM t"),
                sql("SELECT sum(a.money) AS s FROM t a JOIN PCOLLECTION b USING (k)"),
                sql("SELECT k FROM t WHERE k > (SELECT max(x) + 1 FROM t)"),
                sql("SELECT k FROM t ORDER BY x * 2 LIMIT 1"),
                sql(f"SELECT CAST(sum({SPAN}) AS BIGINT) AS s FROM t"),
                sql(f"SELECT CAST(avg({SPAN}) AS BIGINT) AS s FROM t"),
                native.Functor("9223372036854775807 + 1 AS y"),
                native.Split({"negative": "x + k < 0"}),
                native.Aggregate("max(x * 2) AS m"),
                native.Aggregate("max(x) + 1 AS m"),
                native.Sort("x + 1"),
                with_itself(native.Join("k", filter="left.x + right.x < 0")),
                with_itself(native.Join("k", filter="left.x + right.x < 0", left_count=1)),
                with_itself(native.ScaleJoin("left.x * right.x < 9", seconds=1)),
            ],
        ),
    ],
)
def test_overflow_fails_the_job(sponge, extremes, transform):
    p = sponge.pipeline()
    p | native.ReadParquet(extremes) | transform
    with pytest.raises(Exception, match=r"(?i)overflow"):
        p.run().wait_until_finish()


@pytest.mark.parametrize("value", ["CAST(x AS INT)", "to_timestamp(k * 1.7e12)"])
def test_a_value_out_of_range_fails_the_job(sponge, extremes, value):
    p = sponge.pipeline()
    p | native.ReadParquet(extremes) | sql(f"SELECT {value} AS y FROM t ORDER BY k")
    with pytest.raises(Exception, match="Can't cast value"):
        p.run().wait_until_finish()


def test_partial_sums_do_not_wrap_as_they_merge(sponge):
    p = sponge.pipeline("--max_bundle_size=1")
    sides = [sales(p, [Sale(1, "tea", 2**62)], name) for name in "ab"]
    sides | beam.Flatten() | native.Aggregate("sum(units) AS total", group_by="item")
    with pytest.raises(Exception, match="overflow"):
        p.run().wait_until_finish()


@pytest.mark.parametrize(
    "constant",
    [
        "9223372036854775807 + 1",
        "coalesce(9223372036854775807, units) * 2",
        "(SELECT most + 1 FROM (SELECT 9223372036854775807 AS most))",
    ],
)
def test_a_constant_that_overflows_is_refused(sponge, constant):
    with pytest.raises(RuntimeError, match="overflow"):
        sales(sponge.pipeline()) | sql(f"SELECT {constant} AS y FROM t")


def test_results_up_to_the_limit_are_exact(sponge, extremes):
    cases = [
        ("SELECT x - 1 + k AS y, -x AS z FROM t", [(MAX, -MAX), (MAX, 1 - MAX)]),
        ("SELECT to_unixtime(to_timestamp(k * 1.5e9)) FROM t", [(15 * 10**8,), (3 * 10**9,)]),
        ("SELECT CASE WHEN k = 2 THEN x + 1 END AS y FROM t", [(None,), (MAX,)]),
        (
            "SELECT sum(small), sum(x) FILTER (WHERE k = 1), sum(least) FROM t",
            [(2**31, MAX, -MAX - 1)],
        ),
        ("SELECT sum(DISTINCT k / k), max(money) - min(money) FROM t", [(1, 1)]),
        (
            "SELECT sum(k) OVER (ORDER BY k ROWS BETWEEN 1 PRECEDING AND 1 PRECEDING) FROM t",
            [(None,), (1,)],
        ),
        ("SELECT CAST(avg(arrow_cast(k * 4, 'Duration(ns)')) AS BIGINT) FROM t", [(6,)]),
        (
            "SELECT k + 1 AS j, sum(k * 2) FROM t GROUP BY ROLLUP (k + 1)",
            [(2, 2), (3, 4), (None, 6)],
        ),
    ]
    with sponge.pipeline() as p:
        check_all(p | native.ReadParquet(extremes), cases)


# No rows


@pytest.mark.parametrize("flags", [[], ["--deterministic"]])
def test_an_aggregate_of_no_rows_has_one(sponge, flags):
    cases = [
        ("SELECT count(*), sum(units), avg(units), min(item) FROM t", [(0, None, None, None)]),
        ("SELECT count(DISTINCT item) FROM t", [(0,)]),
        ("SELECT (SELECT count(*) FROM t) + 1", [(1,)]),
        ("SELECT units FROM t UNION ALL SELECT 7", [(7,)]),
        ("SELECT count(*) FROM t HAVING count(*) > 0", []),
        ("SELECT count(*) FROM t GROUP BY item", []),
        (native.Aggregate("count(*) AS n"), [(0,)]),
        (native.Aggregate("array_agg(units) AS n", order_by="at"), [(None,)]),
    ]
    with sponge.pipeline(*flags) as p:
        check_all(sales(p, []), cases)
        rows = sales(p, label="Some")
        expect(rows | "None" >> sql("SELECT count(*) FROM t WHERE units > 100"), [(0,)], "Zero")
        expect(rows | "All" >> native.Aggregate("count(*) AS n", order_by="at"), [(7,)], "Seven")


# Floats


class Reading(typing.NamedTuple):
    n: int
    x: float


(NEGATIVE_NAN,) = struct.unpack(">d", bytes.fromhex("fff8000000000000"))
READINGS = [Reading(*row) for row in enumerate([0.0, -0.0, math.nan, NEGATIVE_NAN, 1.0])]


def test_zeros_are_equal_and_so_are_nans(sponge):
    sizes, pairs = [(1,), (2,), (2,)], [(0, 1), (2, 3)]
    join = {"filter": "left.n < right.n", "select": ["left.n AS a", "right.n AS b"]}
    cases = [
        ("SELECT count(*) FROM t GROUP BY x", sizes),
        ("SELECT count(*) FROM t GROUP BY [x], x > 5", sizes),
        ("SELECT count(*) FROM (SELECT x FROM t UNION SELECT x FROM t) WHERE x <> 1", [(2,)]),
        ("SELECT count(DISTINCT x), min(x), isnan(max(x)), avg(n) FROM t", [(3, 0.0, True, 2.0)]),
        ("SELECT a.n, b.n AS m FROM t a JOIN PCOLLECTION b ON a.x = b.x AND a.n < b.n", pairs),
        (
            "SELECT n FROM t WHERE x IN (SELECT x FROM t WHERE n IN (1, 2))",
            [(0,), (1,), (2,), (3,)],
        ),
        ("SELECT n FROM t WHERE x IN (0, 5, 6, 7, 'NaN'::DOUBLE)", [(0,), (1,), (2,), (3,)]),
        ("SELECT n FROM t WHERE x > 1 OR nullif(x, 0) IS NULL", [(0,), (1,), (2,), (3,)]),
        ("SELECT n FROM t ORDER BY x, n LIMIT 1", [(0,)]),
        (
            "SELECT rank() OVER (ORDER BY x) AS r, count(*) OVER (PARTITION BY x) AS c FROM t",
            [(1, 2), (1, 2), (3, 1), (4, 2), (4, 2)],
        ),
        (native.Aggregate("count(*) AS c", group_by="x", count=9) | native.Functor("c"), sizes),
        (with_itself(native.Join("x", left_count=9, right_count=9, **join)), pairs),
        (
            with_itself(
                native.ScaleJoin(
                    "left.x = right.x AND left.n < right.n", seconds=1, select=join["select"]
                )
            ),
            pairs,
        ),
    ]
    with sponge.pipeline() as p:
        check_all(p | beam.Create(READINGS).with_output_types(Reading), cases)


# Functions that DataFusion only rewrites

REWRITTEN = {
    "nvl2(nullif(units, 5), 'some', 'none')": "none",
    "nvl(nullif(units, 5), at)": 1,
    "coalesce(units, units * 9223372036854775807)": 5,
    "arrow_cast(units, 'Utf8')": "5",
    "arrow_try_cast(item, 'Int64')": None,
    "cast_to_type(units, item)": "5",
    "try_cast_to_type(item, units)": None,
    "now() > event_time AND current_timestamp = now()": True,
    "now() < arrow_cast('9999-12-31', 'Timestamp(Microsecond, None)')": True,
    "current_date() = CAST(now() AS DATE) AND today() = current_date": True,
    "current_time() = CAST(now() AS TIME)": True,
}


def test_functions_that_are_only_rewrites_work_everywhere(sponge):
    columns = [f"{call} AS c{n}" for n, call in enumerate(REWRITTEN)]
    aggregates = [f"first_value({call}) AS c{n}" for n, call in enumerate(REWRITTEN)]
    expected = [tuple(REWRITTEN.values())]
    cases = [
        (native.Functor(columns), expected),
        (native.Aggregate(aggregates), expected),
        (native.Aggregate(aggregates, count=1), expected),
        (
            native.Functor(["*", "event_time"])
            | sql(f"SELECT {', '.join(columns)} FROM (SELECT * FROM t LIMIT 1)"),
            expected,
        ),
    ]
    with sponge.pipeline() as p:
        check_all(sales(p, [Sale(1, "tea", 5)]), cases)


def test_a_batch_has_one_now(sponge):
    began = time.time()
    with sponge.pipeline("--max_bundle_size=1") as p:
        rows = sales(p) | beam.Reshuffle() | native.Functor("now() AS at")
        instants = rows | beam.Map(lambda row: row.at.micros) | beam.Distinct()
        is_recent = instants | beam.Map(lambda micros: began <= micros / 1e6 <= time.time())
        assert_that(is_recent, equal_to([True]))


def test_now_moves_on_in_a_stream(sponge, journal):
    p = sponge.pipeline("--streaming")
    rows = p | endless() | beam.Map(lambda n: beam.Row(n=int(n))) | sql("SELECT now() AS at FROM t")
    rows | beam.Map(lambda row: journal.write(float(row.at)))
    p.run()
    wait_for(journal.read, "a row")
    running = time.time()
    wait_for(lambda: max(journal.read()) > running, "a later time")


@pytest.mark.parametrize(
    ("transform", "function"),
    [
        (sql("SELECT at FROM t WHERE at < (SELECT max(at * random()) FROM t)"), "random"),
        (native.Functor(timestamp="current_timestamp"), "now"),
        (native.Aggregate("max(current_date)", count=2), "current_date"),
        (native.WriteKafka("localhost:1", "topic", key="uuid()"), "uuid"),
    ],
)
def test_deterministic_mode_refuses_what_cannot_repeat(sponge, transform, function):
    with pytest.raises(RuntimeError, match=rf"{function}\(\) would give another value"):
        sales(sponge.pipeline("--deterministic")) | transform


@pytest.mark.parametrize("function", ["input_file_name", "file_row_index"])
def test_functions_of_datafusions_scans_are_refused(sponge, function):
    with pytest.raises(RuntimeError, match=f"Invalid function '{function}'"):
        sales(sponge.pipeline()) | native.Functor(f"{function}()")
