"""Avro files, against fastavro."""

import datetime
import decimal
import io
import uuid

import fastavro
import pytest

from beam_sponge import transforms as native
from kit.file_sinks import SHOPS, shops
from kit.rows import expect

AT = datetime.datetime(2024, 2, 1, 12, 30, 0, 123000, datetime.timezone.utc)
PRICE = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}


def record(name="Sale", /, **fields):
    members = [{"name": it, "type": kind} for it, kind in fields.items()]
    return {"type": "record", "name": name, "fields": members}


def logical(plain, name):
    return {"type": plain, "logicalType": name}


def encoded(schema, records, **settings):
    file = io.BytesIO()
    fastavro.writer(file, schema, records, **settings)
    return file.getvalue()


def saved(path, schema, records, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encoded(schema, records, **settings))
    return path


def records_in(folder):
    files = sorted(folder.iterdir())
    return [it for file in files for it in fastavro.reader(io.BytesIO(file.read_bytes()))]


def test_each_type_and_codec_comes_through(sponge, tmp_path):
    schema = record(
        n="int",
        note=["string", "null"],
        nothing="null",
        flag="boolean",
        ratio="float",
        raw={"type": "fixed", "name": "Two", "size": 2},
        kind={"type": "enum", "name": "Kind", "symbols": ["TEA", "JAM"]},
        id=logical("string", "uuid"),
        day=logical("int", "date"),
        at=logical("long", "timestamp-millis"),
        exact=logical("long", "timestamp-micros"),
        opens=logical("int", "time-millis"),
        price=PRICE,
        tags={"type": "map", "values": ["null", "long"]},
        places={"type": "array", "items": ["null", record("Place", x="double", string="Kind")]},
    )
    same = {"nothing": None, "flag": True, "ratio": 0.5, "raw": b"\0\xff", "kind": "JAM"}
    same |= {"id": str(uuid.UUID(int=7)), "day": AT.date(), "at": AT, "exact": AT, "opens": 1000}
    same |= {"price": decimal.Decimal("-1.50")}
    records = [
        {
            **same,
            "n": n,
            "note": "Zoë" if n % 2 else None,
            "tags": {"a": n, "b": None},
            "places": [None, {"x": n / 2, "string": "TEA"}][: n % 3],
        }
        for n in range(8)
    ]
    codecs = {"none": "null", None: "deflate", "snappy": "snappy", "zstd": "zstandard"}
    for n, codec in enumerate(codecs.values()):
        saved(tmp_path / "in" / codec, schema, records[2 * n : 2 * n + 2], codec=codec)
    with sponge.pipeline() as p:
        rows = p | native.ReadAvro(tmp_path / "in")
        for how, codec in codecs.items():
            path = tmp_path / codec / "out"
            rows | codec >> native.WriteFiles(path, "avro", compression=how, target_file_bytes=4000)
    for codec in codecs.values():
        assert sorted(records_in(tmp_path / codec), key=lambda it: it["n"]) == records
        with (tmp_path / codec / "out-00000-of-00001-file00001.avro").open("rb") as file:
            assert fastavro.reader(file).codec == codec


def test_files_of_several_versions_are_one_table(sponge, tmp_path):
    saved(
        tmp_path / "old/year=2023/a", record(n="int", any=["int", "string"]), [{"n": 1, "any": 1}]
    )
    saved(tmp_path / "old/year=2024/a", record(new="string", n="long"), [{"n": 2**40, "new": "x"}])
    saved(tmp_path / "old/year=2024/b", record(n="long"), [])
    with pytest.raises(Exception, match='`columns` must leave out: column "any"'):
        sponge.pipeline() | native.ReadAvro(tmp_path / "old")
    with sponge.pipeline() as p:
        rows = p | native.ReadAvro(tmp_path / "old", columns=["year", "n", "new"])
        expect(rows, [(2023, 1, None), (2024, 2**40, "x")])
        shops(p) | native.WriteFiles(tmp_path / "shops", "avro", partition_by="shop")
    with sponge.pipeline() as p:
        expect(p | native.ReadAvro(tmp_path / "shops"), SHOPS)


def test_a_large_file_is_read_in_ranges(sponge, tmp_path):
    count = 2000
    records = ({"n": n, "padding": bytes(10_000)} for n in range(count))
    path = saved(tmp_path / "large", record(n="long", padding="bytes"), records)
    with sponge.pipeline() as p:
        rows = p | native.ReadAvro(path, columns="n")
        expect(
            rows | native.Aggregate(["count(*) AS c", "sum(n) AS s"]), [(count, sum(range(count)))]
        )


GOOD = encoded(record(n="long"), [{"n": n} for n in range(100)])
BAD = {
    "is no Avro file": b'{"n": 1}',
    "cut short: its header has no end": GOOD[:40],
    "cut short: the block at byte": GOOD[:-20],
    "compressed with Bzip2": encoded(record(n="long"), [{"n": 1}], codec="bzip2"),
    "is no record": encoded("long", [1]),
    "schema cannot be read": encoded(record(next=["null", "Sale"]), [{"next": None}]),
    "does not fit its Avro schema": GOOD.replace(b'"long"}]}', b'"bytes"}]}').replace(b" ", b"", 1),
}


@pytest.mark.parametrize("words", BAD)
def test_a_bad_file_is_refused_by_name(sponge, tmp_path, words):
    (tmp_path / "input").write_bytes(BAD[words])
    with pytest.raises(Exception, match=f"input.*{words}"), sponge.pipeline() as p:
        p | native.ReadAvro(tmp_path / "input")


def test_columns_that_avro_cannot_hold_are_refused(sponge, tmp_path):
    for column, words in [('n AS "Order ID"', "no name in Avro"), ("map([n], [n]) AS m", "keys")]:
        rows = shops(sponge.pipeline()) | native.Functor(column)
        with pytest.raises(Exception, match=words):
            rows | native.WriteFiles(tmp_path / "out", "avro")
