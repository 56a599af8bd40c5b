"""Parquet data sets, as Spark, Hive and pandas leave them."""

import datetime
import decimal

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from beam_sponge import transforms as native
from kit.rows import expect


def saved(folder, *tables):
    """A file for each dict of columns."""
    folder.mkdir(exist_ok=True)
    for name, columns in zip("abc", tables, strict=False):
        pq.write_table(pa.table(columns), folder / f"{name}.parquet")
    return folder


def test_int96_keeps_far_dates(sponge, tmp_path):
    times = [datetime.datetime(year, 12, 31) for year in (9999, 2024, 1)]
    until = pa.array(times, pa.timestamp("us"))
    table = pa.table({"id": [0, 1, 2], "until": until, "all": [[{"at": it}] for it in times]})
    for has_schema in (False, True):
        path = tmp_path / str(has_schema)
        pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=has_schema)
    select = ["id", "date_part('year', until) AS y", """date_part('year', "all"[1]['at']) AS z"""]
    with sponge.pipeline() as p:
        years = p | native.ReadParquet(tmp_path) | native.Functor(select)
        expect(years, [(0, 9999, 9999), (1, 2024, 2024), (2, 1, 1)] * 2)


def test_a_footer_that_says_no_rows_hides_none(sponge, tmp_path):
    path = saved(tmp_path, {"x": [7, 8, 9]}) / "a.parquet"
    # In Thrift, the file's count of 3, before its list of row groups.
    path.write_bytes(path.read_bytes().replace(b"\x16\x06\x19\x1c", b"\x16\x00\x19\x1c", 1))
    assert (pq.read_metadata(path).num_rows, pq.read_metadata(path).row_group(0).num_rows) == (0, 3)
    with sponge.pipeline() as p:
        expect(p | native.ReadParquet(path), [(7,), (8,), (9,)])


def test_columns_and_fields_go_by_name_and_widen(sponge, tmp_path):
    places = [{"lat": 1.0, "lon": 2.0}, {"lon": 4.0, "lat": 3.0}, {"lon": 6.0, "alt": 9.0}]
    nested = saved(tmp_path / "nested", *({"at": [it], "trail": [[it]]} for it in places))
    cents, mills = decimal.Decimal("100.25"), decimal.Decimal("0.125")
    widened = saved(
        tmp_path / "widened",
        {
            "id": pa.array([1], pa.int32()),
            "x": [1],
            "price": [cents],
            "note": [None],
            "old": [True],
        },
        {"new": ["n"], "note": [5], "price": [mills], "x": [2.5], "id": [2**40]},
    )
    with sponge.pipeline() as p:
        merged = [(1.0, 2.0, None), (3.0, 4.0, None), (None, 6.0, 9.0)]
        expect(p | "Nested" >> native.ReadParquet(nested), [(it, [it]) for it in merged], "Fields")
        expect(
            p | "Widened" >> native.ReadParquet(widened),
            [(1, 1.0, cents, None, True, None), (2**40, 2.5, mills, 5, None, "n")],
        )


@pytest.mark.parametrize(
    ("second", "words"),
    [("text", 'b.parquet: column "x": it is Utf8, and Int64'), (0.5, "a.parquet.*all digits")],
)
def test_columns_that_cannot_agree_are_refused_unless_left_out(sponge, tmp_path, second, words):
    saved(tmp_path, {"id": [1], "x": [2**53 + 1]}, {"id": [2], "x": [second]})
    with pytest.raises(Exception, match=words), sponge.pipeline() as p:
        p | native.ReadParquet(tmp_path)
    with sponge.pipeline() as p:
        expect(p | native.ReadParquet(tmp_path, columns=["id"]), [(1,), (2,)])


def test_folders_give_their_columns(sponge, tmp_path):
    day = datetime.date(2024, 2, 1)
    rows = [(5, "north/east", 2024, "01234", day), (7, None, -1, "56789", day)]
    names = ["units", "shop", "year", "zip", "day"]
    table = pa.Table.from_pylist([dict(zip(names, row, strict=True)) for row in rows])
    pq.write_to_dataset(table, tmp_path / "run=1", names[1:])
    (tmp_path / "run=1" / "_SUCCESS").touch()
    with sponge.pipeline() as p:
        for n, path in enumerate(["run=1", "run=1/*", "run=1/*/*/*/*/*.parquet"]):
            expect(p | f"Read{n}" >> native.ReadParquet(tmp_path / path), rows, f"Check{n}")
        expect(p | native.ReadParquet(tmp_path, columns=["year", "run"]), [(2024, 1), (-1, 1)])


@pytest.mark.parametrize(("log", "kind"), [("_delta_log", "Delta"), (".hoodie", "Hudi")])
def test_a_table_with_a_log_is_refused(sponge, tmp_path, log, kind):
    saved(saved(tmp_path, {"x": [1]}) / log, {"add": ["a.parquet"]})
    for pattern in ("", "*", "*.parquet"):
        with pytest.raises(Exception, match=f"{kind} table"):
            sponge.pipeline() | native.ReadParquet(tmp_path / pattern)


def test_a_quoted_alias_names_its_column(sponge, tmp_path):
    transforms = [
        native.Sql('SELECT sum(x) AS "Total Sales", max(x) + 1 FROM PCOLLECTION'),
        native.Functor(['x AS "Total Sales"', "x + 1"]),
        native.Aggregate(['sum(x) AS "Total Sales"', "max(x) + 1"]),
    ]
    with sponge.pipeline() as p:
        rows = p | native.ReadParquet(saved(tmp_path / "in", {"x": [1]}))
        for n, transform in enumerate(transforms):
            sink = native.WriteFiles(tmp_path / str(n) / "out", "parquet")
            rows | f"Name {n}" >> transform | f"Write {n}" >> sink
    for n in range(len(transforms)):
        assert pq.read_table(tmp_path / str(n)).to_pydict() == {"Total Sales": [1], "expr_1": [2]}


def test_any_name_of_a_column_is_kept_and_python_gets_an_identifier(sponge, tmp_path):
    columns = {
        "Order ID": [1, 2],
        "unit-price": [5, 7],
        "Order_ID": [0, 0],
        "class": ["a", "b"],
        "_2nd": [{"post code": "x"}, {"post code": "y"}],
    }
    with sponge.pipeline() as p:
        rows = p | native.ReadParquet(saved(tmp_path / "in", columns))
        total = rows | native.Sql('SELECT sum("Order ID" * "unit-price") AS s FROM PCOLLECTION')
        expect(total, [(19,)], "Total")
        fields = beam.Map(
            lambda it: (it.Order_ID_, it.unit_price, it.class_, it.column_2nd.post_code)
        )
        expect(rows | fields, [(1, 5, "a", "x"), (2, 7, "b", "y")], "Fields")
        (
            rows
            | beam.Filter(lambda row: row.unit_price > 0)
            | "All" >> native.Sql('SELECT * FROM PCOLLECTION ORDER BY "Order ID"')
            | native.WriteFiles(tmp_path / "out" / "copy", "parquet")
        )
    assert pq.read_table(tmp_path / "out").to_pydict() == columns
