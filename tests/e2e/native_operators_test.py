"""SQL and the operators, through Beam's Python SDK."""

import datetime
import decimal
import random
import subprocess
import typing
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from apache_beam.testing import test_stream
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms import trigger, window
from apache_beam.utils.timestamp import Timestamp
from apache_beam.yaml.yaml_transform import expand_pipeline

from beam_sponge import transforms as native
from beam_sponge.program import find_program
from kit.jobs import metric
from kit.rows import SALES, Sale, expect, sales


class Everything(typing.NamedTuple):
    small: np.int16
    medium: np.int32
    large: int
    single: np.float32
    double: float
    flag: bool
    text: str
    data: bytes
    money: decimal.Decimal
    instant: Timestamp
    day: datetime.date
    nothing: typing.Optional[str]  # noqa: UP045 (So that Beam's own coder takes it.)
    numbers: typing.Sequence[typing.Optional[int]]  # noqa: UP045
    sales: typing.Mapping[str, Sale]


def test_every_type_of_field_comes_back(sponge):
    row = Everything(
        *(-1, -2, -3, 1.5, 2.5, True, "é", b"\xff", decimal.Decimal("-12.34")),
        *(Timestamp(micros=-7), datetime.date(1969, 7, 20), None, [1, None], {"a": SALES[0]}),
    )
    with sponge.pipeline() as p:
        expect(
            p | beam.Create([row]).with_output_types(Everything) | native.Functor(), [tuple(row)]
        )


def test_queries(sponge):
    queries = {
        "SELECT upper(item), units * 2 AS twice FROM PCOLLECTION WHERE units > 4": [
            ("TEA", 10),
            ("TEA", 18),
        ],
        "SELECT item, avg(units), count(*) FILTER (WHERE units > 2) FROM PCOLLECTION"
        " GROUP BY item HAVING count(*) > 2": [("tea", 4.0, 3)],
        "SELECT count(DISTINCT item), median(units) FROM PCOLLECTION": [(2, 3)],
        "SELECT at FROM PCOLLECTION WHERE units = (SELECT max(units) FROM PCOLLECTION)": [(11,)],
        "SELECT at, rank() OVER (ORDER BY units DESC) AS r FROM PCOLLECTION ORDER BY r LIMIT 2": [
            (11, 1),
            (1, 2),
        ],
        "SELECT a.at, b.at AS other FROM PCOLLECTION a JOIN PCOLLECTION b"
        " ON a.units = b.units AND a.at < b.at": [(2, 13)],
        "SELECT array_distance([at, units], [4, 9]) FROM PCOLLECTION WHERE at = 1": [(5.0,)],
    }
    with sponge.pipeline() as p:
        rows = sales(p)
        for number, (query, expected) in enumerate(queries.items()):
            expect(rows | f"Q{number}" >> native.Sql(query), expected, f"Check{number}")


def test_beams_windows(sponge):
    total = native.Aggregate("sum(units) AS total", group_by="item")
    cases = [
        (window.FixedWindows(10), [("tea", 7), ("jam", 1), ("tea", 13), ("jam", 4)]),
        (window.Sessions(3), [("tea", 7), ("jam", 1), ("tea", 13), ("jam", 4)]),
        (
            window.SlidingWindows(20, 10),
            [("tea", 7), ("jam", 1), ("tea", 20), ("jam", 5), ("tea", 13), ("jam", 4)],
        ),
    ]
    with sponge.pipeline() as p:
        rows = sales(p) | native.Functor()
        for n, (windows, expected) in enumerate(cases):
            expect(rows | f"W{n}" >> beam.WindowInto(windows) | f"A{n}" >> total, expected, f"C{n}")
        rows |= beam.WindowInto(window.FixedWindows(10))
        parts = rows | native.Split({"tea": "item = 'tea'"}, otherwise="rest")
        joined = (parts["tea"], parts["rest"]) | native.Join(
            "units", kind="right", select=["left.at", "right.units"]
        )
        expect(joined, [(None, 1), (None, 4)])


def stream_of(rows):
    """Out of order, behind a watermark that moves in steps."""
    stream = test_stream.TestStream(coder=beam.coders.registry.get_coder(Sale))
    for start in range(0, len(rows), 2):
        some = rows[start : start + 3]
        stream.add_elements([window.TimestampedValue(row, row.at) for row in some[1::-1]])
        stream.advance_watermark_to(some[min(1, len(some) - 1)].at)
    return stream.advance_watermark_to_infinity() | beam.Map(Sale._make).with_output_types(Sale)


@pytest.mark.parametrize("streaming", [False, True])
def test_rows_are_seen_in_order_of_time(sponge, streaming):
    listed = {"select": "array_to_string(array_agg(units), ' ') AS units", "group_by": "item"}
    cases = [
        (native.Aggregate(**listed, count=2), ["5 2", "9 1", "3", "1 4"]),
        (native.Aggregate(**listed, count=3, every=2), ["5 2", "2 9 1", "1 4"]),
        (native.Aggregate(**listed, seconds=3), ["5", "5 2", "9", "9 1", "1 3", "1", "4"]),
        (
            native.Punctor("units > previous.units", group_by="item")
            | native.Aggregate(**listed, punctuation="punctuation"),
            ["5 2", "9 1", "3", "1", "4"],
        ),
        (native.Delay(2) | native.Functor(["item", "to_unixtime(event_time) - at"]), [2] * 7),
    ]
    with sponge.pipeline(*["--streaming"] * streaming) as p:
        rows = p | stream_of(SALES) if streaming else sales(p)
        for n, (transform, expected) in enumerate(cases):
            values = rows | f"T{n}" >> transform | f"V{n}" >> beam.Map(lambda row: row[1:])
            expect(values, [(value,) for value in expected], f"C{n}")
        kinds = rows | native.Split({"tea": "item = 'tea'", "jam": "item = 'jam'"})
        expect(kinds | native.Barrier(["tea.at", "jam.units"]), [(1, 1), (3, 4)], "Zipped")
        recent = (kinds["tea"], kinds["jam"]) | native.Join(
            left_count=1, right_seconds=1, select=["left.at AS a", "right.at AS b"]
        )
        expect(recent, [(1, 2), (3, 2), (11, 12), (13, 12)], "Recent")


def test_a_trigger_accumulates(sponge, journal):
    panes = beam.WindowInto(
        window.GlobalWindows(),
        trigger=trigger.Repeatedly(trigger.AfterCount(1)),
        accumulation_mode=trigger.AccumulationMode.ACCUMULATING,
    )
    with sponge.pipeline("--streaming") as p:
        totals = p | stream_of(SALES[:4]) | panes | native.Aggregate("sum(units) AS total")
        totals | beam.Map(lambda row: journal.write(row.total))
    assert {*journal.read()} == {6, 17}


def test_sort(sponge, journal):
    with sponge.pipeline() as p:
        sorted_rows = sales(p) | native.Sort(["units DESC", "at"], count=4)
        sorted_rows | beam.Map(lambda row: journal.write(row.at))
    assert journal.read() == [11, 1, 3, 2, 12, 14, 13]


@pytest.mark.parametrize(
    ("condition", "oracle"),
    [
        (
            "abs(x - a) <= 10 AND y BETWEEN b - 500 AND b + 500",
            lambda dx, dy: abs(dx) <= 10 and abs(dy) <= 500,
        ),
        ("(x - a) * (x - a) + (y - b) * (y - b) < 9999", lambda dx, dy: dx * dx + dy * dy < 9999),
    ],
)
def test_scale_join_is_a_nested_loop_for_any_threads(sponge, tmp_path, condition, oracle):
    random_, count, reach = random.Random(0), 5000, 160
    sides = []
    for names in ("txy", "uab"):
        rows = [(n // 2, random_.randrange(9999), random_.randrange(9999)) for n in range(count)]
        pq.write_table(pa.table(list(zip(*rows, strict=True)), list(names)), tmp_path / names)
        sides.append(rows)
    p = sponge.pipeline()
    inputs = tuple(
        p | n >> native.ReadParquet(tmp_path / n, timestamp=n[0]) for n in ("txy", "uab")
    )
    for threads in (1, 3):
        join = native.ScaleJoin(condition, seconds=reach / 1000, threads=threads)
        (
            inputs
            | f"J{threads}" >> join
            | f"W{threads}" >> native.WriteFiles(tmp_path / f"out{threads}", "parquet")
        )
    result = p.run()
    result.wait_until_finish()

    left, right = sides
    near = lambda t: right[max(0, 2 * (t - reach)) : 2 * (t + reach + 1)]  # noqa: E731
    expected = [(*r, *s) for r in left for s in near(r[0]) if oracle(r[1] - s[1], r[2] - s[2])]
    one, three = (pq.read_table(next(tmp_path.glob(f"out{n}*"))).to_pylist() for n in (1, 3))
    assert one == three
    assert sorted(tuple(row.values()) for row in one) == sorted(expected) != []
    compared = {each.committed for each in metric(result, "counters", "comparisons")}
    assert compared == {sum(len(near(r[0])) for r in left)}


def test_map_batches_keeps_times_and_windows(sponge):
    def double(batch):
        return pa.record_batch({"item": batch["item"], "twice": pc.multiply(batch["units"], 2)})

    with sponge.pipeline() as p:
        rows = sales(p) | native.MapBatches(double) | beam.WindowInto(window.FixedWindows(10))
        rows |= "Large" >> native.MapBatches(lambda batch: batch.filter(pc.field("twice") > 2))
        expect(rows | native.Aggregate("sum(twice) AS total"), [(14,), (32,)])


def test_the_bargain_index_is_fused_and_needs_no_sdk(script):
    ticks = {
        "time": [1, 2, 3, 4, 5],
        "ticker": ["A", "A", "A", "B", "A"],
        "is_trade": [True, True, False, False, False],
        "price": [9.0, 13.0, 11.0, 1.0, 12.5],
        "size": [1, 3, 10, 1, 1],
    }
    pq.write_table(pa.table(ticks), script.folder / "ticks")
    example = Path(__file__).parents[2] / "examples" / "bargain_index.py"
    body = f"import runpy; runpy.run_path({str(example)!r}, run_name='__main__')"
    script.run(body, "--input=ticks", "--output=out/found", "--save_pipeline=saved")
    found = pq.read_table(script.folder / "out").to_pylist()
    assert found == [{"time": 3, "ticker": "A", "bargain": pytest.approx(10 * np.e)}]
    plan = subprocess.check_output([find_program(), "explain", script.folder / "saved"], text=True)
    assert "Environment_default" not in plan


def test_yaml_finds_the_transforms(sponge):
    spec = f"""
    pipeline:
      type: chain
      transforms:
        - type: Create
          config: {{elements: [{{n: 1}}, {{n: 2}}]}}
        - type: Query
          config: {{query: SELECT sum(n) AS total FROM PCOLLECTION}}
        - type: AssertEqual
          config: {{elements: [{{total: 3}}]}}
    providers:
      - type: remote
        config: {{address: "{sponge.endpoint}"}}
        transforms: {{Query: "beam:schematransform:sponge:sql:v1"}}
    """
    with sponge.pipeline() as p:
        expand_pipeline(p, spec)


def test_beams_own_client(sponge):
    with sponge.stock_pipeline("--environment_type=LOOPBACK") as p:
        assert_that(
            sales(p) | native.Sql("SELECT count(*) FROM PCOLLECTION") | beam.Map(tuple),
            equal_to([(7,)]),
        )


@pytest.mark.parametrize(
    ("transform", "words"),
    [
        (native.Sql("SELECT price FROM PCOLLECTION"), "No field named price"),
        (native.Sql("DROP TABLE PCOLLECTION"), "it must be a query"),
        (native.Functor("units +"), r'expression "units \+"'),
        (native.Functor("units FROM x"), "units FROM x"),
        (native.Functor("sqrt(event_time)"), "sqrt"),
        (native.Functor(filter="units"), "not true or false"),
        (native.Functor(["at", "units AS at"]), 'two columns are called "at"'),
        (native.Aggregate("units"), "no aggregate"),
        (native.Aggregate("sum(units)", count=-1), 'setting "count"'),
        (native.Aggregate("sum(units)", count=1, seconds=1), "only one of"),
        (native.ScaleJoin("true", seconds=1), "two inputs"),
        (native.WriteKafka("host:1", "t", properties={"acks.typo": "1"}), "acks.typo"),
        (native.MapBatches(len), "must return a pyarrow RecordBatch"),
        (beam.Map(lambda row: beam.Row(x=row.at)) | native.Functor(), 'field "x": its type is Any'),
        (beam.Map(str) | native.Functor(), "no schema"),
    ],
)
def test_a_mistake_is_named_at_expansion(sponge, transform, words):
    with pytest.raises((RuntimeError, ValueError), match=words):
        sales(sponge.pipeline()) | transform
