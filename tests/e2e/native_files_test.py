"""Files and sockets, as people really write them."""
# ruff: noqa: UP045  (Beam takes `X | None` for Any.)

import bz2
import datetime
import decimal
import gzip
import json
import socket
import threading
from typing import NamedTuple, Optional

import apache_beam as beam
import pyarrow as pa
import pytest

from beam_sponge import transforms as native
from kit.rows import SALES, expect, sales

SCHEMA = "id INT NOT NULL, name VARCHAR, price DOUBLE, day DATE"
DAY = datetime.date(2024, 2, 1)
ROWS = [(1, 'Zoë, "Z"', 1.5, DAY), (2, None, None, None)]
CSV = 'id,name,price,day\n1,"Zoë, ""Z""",1.5,2024-02-01\n2,,,\n'
JSON = '{"id": 1, "name": "Zoë, \\"Z\\"", "price": 1.5, "day": "2024-02-01"}\n{"id": 2}\n'


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


def in_two(compress):
    """As a compressed file that was appended to."""
    return lambda text: compress(text.encode()[:30]) + compress(text.encode()[30:])


def saved(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def test_each_way_of_saving_reads_the_same(sponge, tmp_path):
    german = 'Day;ID;extra;Name;Price\n01.02.2024; 1,0 ;x;"Zoë, ""Z""";1,5\n;;;;\n;2;;;'
    forms = {
        "marked": lambda text: "\ufeff" + text,
        "windows": lambda text: text.replace("\n", "\r\n"),
        "mac": lambda text: text.replace("\n", "\r"),
        "airy": lambda text: "\n" + text.replace("\n", "\n \n\n"),
        "unended": str.rstrip,
        "gzip": in_two(gzip.compress),
        "zstd": lambda text: in_two(zstd)("\ufeff" + text),
    }
    objects = [json.loads(line) for line in JSON.splitlines()]
    csvs = [
        "Sales for March,,,\n\n" + CSV,
        'A title, with a 5" nail\n"and an open quote\n' + CSV,
        'sep=:\r\nid:name:price:day\r\n1:"Zoë, ""Z""":1.5:2024-02-01\r\n2:::\r\n',
        'id, "name", price, day\n1, "Zoë, ""Z""" , 1.5, 2024-02-01\n2, , , \n',
        CSV.replace("\n1,", "\n1.0,").replace("\n2,", "\n2e+00,"),
    ]
    jsons = [
        json.dumps(objects),
        json.dumps(objects, indent=2),
        "\n".join(json.dumps(it, indent=2) for it in objects),
        gzip.compress(json.dumps(objects).encode()),
        JSON.replace('"id": 1', '"id": 1.0'),
    ]
    for kind, plain, texts in (("csv", CSV, csvs), ("json", JSON, jsons)):
        texts += [change(plain) for change in forms.values()]
        for number, text in enumerate([*texts, "", gzip.compress(b"")]):
            saved(tmp_path / f"{number}.{kind}", text)
    saved(tmp_path / "none.json", "[]")
    with sponge.pipeline() as p:
        expect(p | native.ReadCsv(tmp_path / "*.csv", SCHEMA), ROWS * len(csvs), "Csv")
        expect(p | native.ReadJson(tmp_path / "*.json", SCHEMA), ROWS * len(jsons), "Json")
        options = {"date_format": "%d.%m.%Y", "decimal_comma": True}
        expect(p | "De" >> native.ReadCsv(saved(tmp_path / "de", german), SCHEMA, **options), ROWS)


def test_values_keep_their_meaning(sponge, tmp_path):
    spaces = saved(tmp_path / "spaces", "id,name\n1, ash \n")
    nested = saved(
        tmp_path / "nested", '{"ids": [1.0, 2], "at": {"day": "01/02/2024"}, "d": 15e-1}'
    )
    schema = "ids INT[], at STRUCT<day DATE>, d DECIMAL(3, 1)"
    with sponge.pipeline() as p:
        expect(p | native.ReadCsv(spaces, "id INT, name VARCHAR"), [(1, " ash ")], "Spaces")
        rows = p | native.ReadJson(nested, schema, date_format="%d/%m/%Y")
        expect(rows, [([1, 2], (DAY,), decimal.Decimal("1.5"))], "Nested")


def test_a_title_may_be_the_name_of_the_only_column(sponge, tmp_path):
    saved(tmp_path / "a.csv", "Sales\nid,sales\n1,5\n")
    saved(tmp_path / "b.csv", "Sales,,\nId,Sales,City\n1,6,Oslo\n")
    saved(tmp_path / "c.csv", "sales\n7\n")
    saved(tmp_path / "beam-temp-d.csv", "sales\n8\n")
    with sponge.pipeline() as p:
        expect(p | native.ReadCsv(tmp_path, "sales INT"), [(5,), (6,), (7,)])


def test_a_time_that_json_cannot_hold_fails_the_job(sponge, tmp_path):
    with pytest.raises(Exception, match="no form in JSON"), sponge.pipeline() as p:
        rows = p | beam.Create([beam.Row(nanos=1_700_000_000_123_456_789)])
        times = rows | native.Functor("[to_timestamp_micros(nanos * 5)] AS t")
        times | native.WriteFiles(tmp_path / "out", "json")


BAD_CSV = {
    'no column "id". The row most like a header is ."key"': "Report\n" + CSV.replace("id", "key"),
    "is UTF-16": CSV.encode("utf-16"),
    'line 2: column "name" is not UTF-8': CSV.encode("latin-1"),
    "line 4: a quote is never closed": CSV + '3,a,1,"2024-02-01\n4,b,1,\n',
    "line 5: a quote is never closed": CSV + '\n3,"ash,,\n4,"elm",,\n',
    'line 7: column "day": "01/02.*date_format': "Title\r\n\r\n" + CSV + "\n3,a,1,01/02/2024",
    "line 1: it may be a title or a record": "3,a,1,2024-02-01\n" + CSV,
    'line 4: column "id": "1.000" may be 1 or 1000': CSV + "1.000,,,\n",
    '"1e999" is too large': CSV + "3,,1e999,\n",
    "Numbers cannot group their digits": CSV + '3,,"1,234.5",\n',
    "is damaged or cut short": gzip.compress(CSV.encode())[:-4],
    "is compressed with bzip2": bz2.compress(CSV.encode()),
}
BAD_JSON = {
    "line 1: it is no JSON object": "[1, 2]",
    "line 2: an object is never closed": "[" + JSON[:-2],
    "line 2: .*unexpected 'N'": '{"id": 1, "name": "a", "day": null}\n{"id": 2, "price": NaN}',
    "the array is never closed": "[" + JSON,
    'no record has the column "name". The members there are .*"Name"': JSON.replace("name", "Name"),
    "is damaged or cut short": zstd(JSON.encode())[:-4],
}


@pytest.mark.parametrize(
    ("read", "words"),
    [(native.ReadCsv, it) for it in BAD_CSV] + [(native.ReadJson, it) for it in BAD_JSON],
)
def test_a_bad_file_is_refused_with_its_place(sponge, tmp_path, read, words):
    text = (BAD_CSV if read is native.ReadCsv else BAD_JSON)[words]
    with pytest.raises(Exception, match=f"input.*{words}"), sponge.pipeline() as p:
        p | read(saved(tmp_path / "input", text), SCHEMA)


def test_a_misspelt_field_of_a_struct_is_refused(sponge, tmp_path):
    path = saved(tmp_path / "input", '{"at": null}\n{"at": [{"lat": 1, "lon": 2}]}')
    with pytest.raises(Exception, match=r'has the column "at\.lng"'), sponge.pipeline() as p:
        p | native.ReadJson(path, "at STRUCT<lat INT, lng INT>[]")


def test_a_folder_is_read_with_the_columns_in_its_names(sponge, tmp_path):
    root = tmp_path / "sales [old]"
    for kind, text in (("csv", "id\n1\n"), ("json", '{"id": 1}')):
        for name in ("shop=a%2Fb/part-0", "shop=__HIVE_DEFAULT_PARTITION__/deep/part-0"):
            saved(root / kind / name, text)
        for name in ("_SUCCESS", "_notes", ".hidden", "shop=c/part-0.crc", "_temporary/0/part-0"):
            saved(root / kind / name, "no data")
    schema, expected = "id INT, shop VARCHAR", [(1, "a/b"), (1, None)]
    with sponge.pipeline() as p:
        expect(p | native.ReadCsv(root / "csv", schema), expected, "Csv")
        expect(p | native.ReadJson(root / "json/shop=*", schema), expected, "Json")


def test_bad_records_go_aside(sponge, tmp_path):
    bad_csv = ['1.5,"two\nlines",,', ",a,,", "3,a,1,5,", "99999999999,,,", '4,"5" nail",,']
    bad_json = ['{"id": 1.5}', '{"id": 1} {"id": 2}', '{"id":', '{"name": "a"}']
    cases = [
        (native.ReadCsv, CSV, bad_csv, [4, 6, 7, 8, 9]),
        (native.ReadJson, JSON, bad_json, [3, 4, 5, 6]),
        (native.ReadJson, "[" + JSON, ['{"id": 1.5}', '{"id": oops}', "7"], [3, 4, 5]),
    ]
    with sponge.pipeline() as p:
        for n, (read, good, bad, lines) in enumerate(cases):
            path = saved(tmp_path / str(n), good + "\n".join(bad) + "]" * good.startswith("["))
            outputs = p | f"Read{n}" >> read(path, SCHEMA, error_output="bad")
            expect(outputs["output"], ROWS, f"Good{n}")
            origins = outputs["bad"] | f"Origins{n}" >> beam.Map(lambda row: row[:2])
            expect(
                origins,
                [(f"{path}, line {i}", text) for i, text in zip(lines, bad, strict=True)],
                f"Bad{n}",
            )


def test_a_large_file_is_cut_between_records(sponge, tmp_path):
    count, padding = 2500, "x\n" * 4000
    path = saved(
        tmp_path / "large",
        "id,name\n" + "".join(f'{n},"{padding}"\n' for n in range(count)) + "x,\n",
    )
    with sponge.pipeline() as p:
        outputs = p | native.ReadCsv(path, "id BIGINT, name VARCHAR", error_output="bad")
        # The rows of one shard are also more than a group that comes whole.
        written = outputs["output"] | native.WriteFiles(tmp_path / "copy", "json")
        expect(written | native.Functor("rows"), [(count,)], "Written")
        expect(outputs["output"] | native.Aggregate("sum(id) AS ids"), [(sum(range(count)),)])
        expect(
            outputs["bad"] | "Origin" >> native.Functor("origin"),
            [(f"{path}, line {2 + count * 4001}",)],
            "Bad",
        )


def test_large_arrays_and_compressed_files_are_read_piece_by_piece(sponge, tmp_path):
    count, name = 1100, '"},\n' * 2000
    array = json.dumps([{"id": n, "name": name} for n in [*range(count), "x"]], indent=0)
    table = "id,name\r\n" + "".join(f"{n},{'x' * 8000}\r\n" for n in [*range(count), "x"])
    cases = [
        (native.ReadJson, saved(tmp_path / "array", array), 2 + 4 * count),
        (native.ReadCsv, saved(tmp_path / "table", zstd(table.encode())), 2 + count),
    ]
    with sponge.pipeline() as p:
        for read, path, line in cases:
            outputs = p | read(path, "id BIGINT", error_output="bad")
            total = outputs["output"] | f"Sum{line}" >> native.Aggregate("sum(id) AS ids")
            expect(total, [(sum(range(count)),)], f"Good{line}")
            origin = outputs["bad"] | f"Origin{line}" >> native.Functor("origin")
            expect(origin, [(f"{path}, line {line}",)], f"Bad{line}")


class Sparse(NamedTuple):
    id: Optional[int]
    name: Optional[str]
    never: Optional[float]


def test_rows_of_nulls_read_back(sponge, tmp_path):
    rows = [Sparse(None, None, None), Sparse(1, " ", None), Sparse(None, None, None)]
    types = {"id": "BIGINT", "name": "VARCHAR", "never": "DOUBLE"}
    selections = [list(types), ["id"], ["name"], ["never"]]
    with sponge.pipeline() as p:
        source = p | beam.Create(rows).with_output_types(Sparse)
        for n, names in enumerate(selections):
            selected = source | f"Select{n}" >> native.Functor(names)
            for form in ("csv", "json"):
                selected | f"{form}{n}" >> native.WriteFiles(tmp_path / f"{form}{n}" / "out", form)
    with sponge.pipeline() as p:
        for n, names in enumerate(selections):
            schema = ", ".join(f"{name} {types[name]}" for name in names)
            expected = [tuple(getattr(row, name) for name in names) for row in rows]
            for form, read in (("csv", native.ReadCsv), ("json", native.ReadJson)):
                found = p | f"{form}{n}" >> read(tmp_path / f"{form}{n}", schema)
                expect(found, expected, f"Check{form}{n}")


def test_nan_and_infinity_read_back_from_json(sponge, tmp_path):
    texts = ["nan", "inf", "-inf", "0.5"]
    with sponge.pipeline() as p:
        rows = p | beam.Create([beam.Row(x=float(text)) for text in texts])
        rows | native.Functor(["x", "[x::REAL] AS xs"]) | native.WriteFiles(tmp_path / "x", "json")
    with sponge.pipeline() as p:
        rows = p | native.ReadJson(tmp_path, "x DOUBLE, xs REAL[]")
        shown = rows | beam.Map(lambda row: (str(row.x), str(row.xs[0])))
        expect(shown, [(text, text) for text in texts])


def test_what_is_written_reads_back(sponge, tmp_path):
    with sponge.pipeline() as p:
        rows = sales(p) | beam.WindowInto(beam.window.FixedWindows(10))
        for form in ("csv", "json", "parquet"):
            rows | form >> native.WriteFiles(tmp_path / form / "sales", form)
    assert sorted(path.name for path in (tmp_path / "csv").iterdir()) == [
        "sales-19700101T000000.000-19700101T000010.000-00000-of-00001.csv",
        "sales-19700101T000010.000-19700101T000020.000-00000-of-00001.csv",
    ]
    schema = "at BIGINT, item VARCHAR, units BIGINT"
    with sponge.pipeline() as p:
        expect(p | native.ReadCsv(tmp_path / "csv/*", schema), SALES, "Csv")
        expect(p | native.ReadJson(tmp_path / "json/*", schema), SALES, "Json")
        expect(p | native.ReadParquet(tmp_path / "parquet/*"), SALES, "Parquet")


def test_a_socket_is_read_until_it_closes(sponge):
    with socket.create_server(("127.0.0.1", 0)) as server:

        def serve():
            with server.accept()[0] as client:
                client.sendall(b"one\r\ntw")
                client.sendall(b"o\nthree")

        threading.Thread(target=serve, daemon=True).start()
        with sponge.pipeline("--streaming") as p:
            lines = p | native.ReadSocket(f"127.0.0.1:{server.getsockname()[1]}")
            expect(lines, [("one",), ("two",), ("three",)])
