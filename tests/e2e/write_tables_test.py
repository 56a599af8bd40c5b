"""WriteFiles with partitions, compression and a target size."""

import datetime
import decimal
import gzip
import random

import apache_beam as beam
import duckdb
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pytest
from apache_beam.testing import test_stream
from apache_beam.transforms import window

from beam_sponge import transforms as native
from kit.file_sinks import SHOPS, as_rows, shops
from kit.rows import expect

READERS = {
    "csv": lambda path: native.ReadCsv(path, "n BIGINT, shop VARCHAR"),
    "json": lambda path: native.ReadJson(path, "n BIGINT, shop VARCHAR"),
    "parquet": native.ReadParquet,
}


def tree(root):
    """All files, and the folders that are empty."""
    leaves = (path for path in root.rglob("*") if path.is_file() or not any(path.iterdir()))
    return sorted(str(path.relative_to(root)) for path in leaves)


def test_any_text_is_read_back_from_its_folder(sponge, tmp_path):
    with sponge.pipeline() as p:
        rows = shops(p)
        for form in READERS:
            rows | form >> native.WriteFiles(tmp_path / form, form, partition_by="shop")
    with sponge.pipeline() as p:
        for form, read in READERS.items():
            expect(p | form >> read(tmp_path / form), SHOPS, f"Check {form}")
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(READERS)
    folders = {path.name for path in (tmp_path / "csv").iterdir()}
    assert {"shop=", "shop=__HIVE_DEFAULT_PARTITION__", "shop=Zoë & co"} <= folders
    assert (tmp_path / "csv/shop=north/part-00000-of-00001.csv").read_text() == "n\n0\n"
    query = f"SELECT n, shop FROM '{tmp_path}/parquet/*/*.parquet' ORDER BY n"
    assert duckdb.sql(query).fetchall() == SHOPS


def test_folders_spell_each_type_as_other_engines_do(sponge, tmp_path):
    columns = {
        "year": "-2024",
        "day": "DATE '2024-02-01'",
        "at": "TIMESTAMP '2024-02-01 12:30:00'",
        "a/b": "true",
        "price": "1.5::DECIMAL(4, 2)",
    }
    with sponge.pipeline() as p:
        select = ["n", *(f'{value} AS "{name}"' for name, value in columns.items())]
        rows = as_rows(p | beam.Create([7])) | native.Functor(select)
        written = rows | native.WriteFiles(tmp_path, "parquet", partition_by=list(columns))
        folders = "year=-2024/day=2024-02-01/at=2024-02-01 12%3A30%3A00/a%2Fb=true/price=1.50"
        expect(written, [(f"{tmp_path}/{folders}/part-00000-of-00001.parquet", 1)])
    query = (
        f"""SELECT n, year, day, "at"::TIMESTAMP, price::DECIMAL FROM '{tmp_path}/**/*.parquet'"""
    )
    at = datetime.datetime(2024, 2, 1, 12, 30)
    assert duckdb.sql(query).fetchall() == [(7, -2024, at.date(), at, decimal.Decimal("1.5"))]


def test_a_rerun_replaces_all_partitions_and_nothing_else(sponge, tmp_path):
    def write(count, **settings):
        with sponge.pipeline() as p:
            rows = as_rows(p | beam.Create(range(4)))
            rows |= native.Functor(["n", "n % 2 AS a", "n / 2 AS b"], filter=f"n < {count}")
            rows | native.WriteFiles(f"{tmp_path}/", "json", **settings)
        return sorted(set(tree(tmp_path)) - set(strangers))

    name = "part-00000-of-00001"
    strangers = ["a=1/notes.jsonl", f"a=0/{name}.csv", f"old/{name}.jsonl", f"old/a=0/{name}.jsonl"]
    for stranger in strangers:
        (tmp_path / stranger).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / stranger).touch()
    assert write(4) == ["-00000-of-00001.jsonl"]
    assert write(3, partition_by=["a", "b"]) == [
        f"{folders}/{name}.jsonl" for folders in ("a=0/b=0", "a=0/b=1", "a=1/b=0")
    ]
    assert write(2, partition_by="b", compression="gzip", target_file_bytes=1 << 20) == [
        f"b=0/{name}-file00001.jsonl.gz"
    ]
    assert write(0, partition_by="b") == []
    assert tree(tmp_path) == sorted(strangers)


def test_a_value_that_names_no_folder_leaves_the_earlier_answer(sponge, tmp_path):
    with sponge.pipeline() as p:
        shops(p, SHOPS[:1]) | native.WriteFiles(tmp_path, "csv", partition_by="shop")
    with pytest.raises(Exception, match=r"shop=x+… is too long"), sponge.pipeline() as p:
        shops(p, [*SHOPS, (0, "x" * 251)]) | native.WriteFiles(tmp_path, "csv", partition_by="shop")
    assert tree(tmp_path) == ["shop=north/part-00000-of-00001.csv"]


def test_bad_settings_are_refused(sponge, tmp_path):
    rows = shops(sponge.pipeline()) | native.Functor(["n", "shop", "[n] AS list"])
    for words, settings in {
        'names "Shop", and the columns are': {"partition_by": "Shop"},
        'names "n" twice': {"partition_by": ["n", "n"]},
        "names no folder": {"partition_by": "list"},
        "has these: none, gzip, zstd": {"compression": "snappy"},
        "target_file_bytes cannot be 0": {"target_file_bytes": 0},
    }.items():
        with pytest.raises(Exception, match=words):
            rows | words >> native.WriteFiles(tmp_path, "json", **settings)
    with pytest.raises(Exception, match="leaves no column"):
        shops(sponge.pipeline()) | native.WriteFiles(tmp_path, "csv", partition_by=["n", "shop"])


def test_a_sink_within_the_table_of_another_is_refused(sponge, tmp_path):
    for inner in [
        native.WriteFiles(f"{tmp_path}/", "csv", partition_by="n"),
        native.WriteFiles(tmp_path / "n=1", "csv", partition_by="shop"),
        native.WriteFiles(tmp_path / "n=1" / "part", "csv"),
    ]:
        with pytest.raises(Exception, match="both write to"), sponge.pipeline() as p:
            rows = shops(p)
            rows | "Outer" >> native.WriteFiles(tmp_path, "csv", partition_by="shop")
            rows | "Inner" >> inner


def test_each_compression_is_read_by_others(sponge, tmp_path):
    codecs = {"none": "UNCOMPRESSED", "gzip": "GZIP", "lz4": "LZ4", "zstd": "ZSTD", None: "SNAPPY"}
    cases = [("csv", "gzip"), ("json", "zstd"), *(("parquet", it) for it in codecs)]
    with sponge.pipeline() as p:
        rows = shops(p, SHOPS[:1])
        for form, how in cases:
            sink = native.WriteFiles(tmp_path / f"{form}-{how}", form, compression=how)
            rows | f"{form} {how}" >> sink
    text = gzip.decompress((tmp_path / "csv-gzip-00000-of-00001.csv.gz").read_bytes())
    assert text == b"n,shop\n0,north\n"
    text = pa.input_stream(tmp_path / "json-zstd-00000-of-00001.jsonl.zst").read()
    assert text == b'{"n":0,"shop":"north"}\n'
    for how, codec in codecs.items():
        file = pa.parquet.ParquetFile(tmp_path / f"parquet-{how}-00000-of-00001.parquet")
        assert file.metadata.row_group(0).column(0).compression.startswith(codec)
        assert file.read().to_pylist() == [{"n": 0, "shop": "north"}]


@pytest.mark.conformance
def test_files_have_about_their_target_size(sponge, tmp_path):
    target, count, noise = 150_000, 1000, random.Random(0)
    texts = [noise.randbytes(500).hex() for _ in range(count)]
    pa.parquet.write_table(pa.table({"n": range(count), "shop": texts}), tmp_path / "input")
    cases = {"csv": None, "json": "gzip", "parquet": "none"}
    with sponge.pipeline() as p:
        rows = p | native.ReadParquet(tmp_path / "input")
        for form, how in cases.items():
            path = tmp_path / form / "out"
            rows | form >> native.WriteFiles(path, form, compression=how, target_file_bytes=target)
    with sponge.pipeline() as p:
        for form in cases:
            *full, last = [file.stat().st_size for file in sorted((tmp_path / form).iterdir())]
            assert len(full) > 1 and last < 1.5 * target, form
            assert all(0.9 * target < size < 1.5 * target for size in full), form
            expect(p | form >> READERS[form](tmp_path / form), [*enumerate(texts)], f"Check {form}")


def test_streams_add_to_the_partitions_of_a_table(sponge, tmp_path):
    events = [window.TimestampedValue(n, n) for n in range(6)]
    for _ in range(2):
        with sponge.pipeline("--streaming") as p:
            rows = as_rows(p | test_stream.TestStream().add_elements(events))
            rows |= beam.WindowInto(window.FixedWindows(4))
            rows |= native.Functor(["n", "n % 2 AS odd"])
            rows | native.WriteFiles(tmp_path, "parquet", partition_by="odd", target_file_bytes=1)
    table = pa.dataset.dataset(tmp_path, partitioning="hive").to_table().sort_by("n")
    assert table.to_pylist() == [{"n": n, "odd": n % 2} for n in range(6) for _ in range(2)]
    name = "odd=1/part-19700101T000000.000-19700101T000004.000-00000-of-00001-file00002-run2"
    assert len(tree(tmp_path)) == 12 and f"{name}.parquet" in tree(tmp_path)
