"""The bargain index and `MapBatches`, on generated trades and quotes."""

import json
import math
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import bargain_index
from beam_sponge.transforms import MapBatches, ReadParquet
from sponge_bench.common.timed import timed
from sponge_bench.native.results import report, summarise, summary

_ROWS = 25_000_000
_GROUP_ROWS = 250_000
_TICKERS = 3000

Tick = tuple[int, bool, float, int]


def _generate(folder: Path, scale: float) -> tuple[Path, int]:
    """One tick in five is a trade. Most quotes ask a little more than trades have paid."""
    path, groups = folder / "ticks.parquet", max(1, round(_ROWS * scale / _GROUP_ROWS))
    random, names = np.random.default_rng(0), pa.array(f"T{n:04}" for n in range(_TICKERS))

    def group(start: int) -> pa.Table:
        tickers = random.integers(_TICKERS, size=_GROUP_ROWS)
        is_trade = random.random(_GROUP_ROWS) < 0.2
        prices = 20 + tickers / 10 + random.normal(0, 0.2, _GROUP_ROWS) + 0.3 * ~is_trade
        columns = {"time": np.arange(start, start + _GROUP_ROWS), "ticker": names.take(tickers)}
        sizes = random.integers(1, 1000, _GROUP_ROWS)
        return pa.table({**columns, "is_trade": is_trade, "price": prices, "size": sizes})

    if not path.exists():
        first = group(0)
        with pq.ParquetWriter(path, first.schema) as writer:
            for number in range(groups):
                writer.write_table(group(number * _GROUP_ROWS) if number else first)
    return path, groups * _GROUP_ROWS


def native_bargains(pipeline: beam.Pipeline, path: str, out: str) -> None:
    summarise(
        bargain_index.bargains(pipeline | ReadParquet(path, timestamp="time")), "bargain", out
    )


def _bargains(_: str, ticks: Iterable[Tick]) -> Iterator[float]:
    trades, vwap = deque[tuple[float, int]](maxlen=bargain_index.TRADES), -math.inf
    for _time, is_trade, price, size in sorted(ticks):
        if is_trade:
            trades.append((price * size, size))
            paid, sizes = zip(*trades, strict=True)
            vwap = sum(paid) / sum(sizes)
        elif vwap > price:
            yield size * math.exp(vwap - price)


def _write_summary(numbers: beam.PCollection, out: str) -> None:
    both = beam.combiners.SingleInputTupleCombineFn(beam.combiners.CountCombineFn(), sum)
    totals = numbers | beam.CombineGlobally(both)
    (
        totals
        | beam.MapTuple(lambda n, total: json.dumps({"n": n, "total": total}))
        | beam.io.WriteToText(out)
    )


def python_bargains(pipeline: beam.Pipeline, path: str, out: str) -> None:
    def keyed(table: pa.Table) -> Iterable[tuple[str, Tick]]:
        time, ticker, *rest = (column.to_pylist() for column in table.columns)
        return zip(ticker, zip(time, *rest, strict=True), strict=True)

    ticks = pipeline | beam.io.ReadFromParquetBatched(path) | beam.FlatMap(keyed)
    _write_summary(ticks | beam.GroupByKey() | beam.FlatMapTuple(_bargains), out)


def by_batch(pipeline: beam.Pipeline, path: str, out: str) -> None:
    def worth(batch: pa.RecordBatch) -> pa.RecordBatch:
        return pa.record_batch({"worth": pc.multiply(batch["price"], batch["size"])})

    rows = pipeline | ReadParquet(path, columns=["price", "size"])
    summarise(rows | MapBatches(worth), "worth", out)


def by_row(pipeline: beam.Pipeline, path: str, out: str) -> None:
    rows = pipeline | ReadParquet(path, columns=["price", "size"])
    summarise(
        rows | beam.Map(lambda row: beam.Row(worth=float(row.price * row.size))), "worth", out
    )


def _compare(what: str, peer: str, builds: list[Any], folder: Path, scale: float) -> bool:
    (path, rows), outs = _generate(folder, scale), [folder / it.__name__ for it in builds]
    ours, theirs = (
        timed(build, path, out).seconds for build, out in zip(builds, outs, strict=True)
    )
    (count, total), (expected_count, expected_total) = map(summary, outs)
    agree = count == expected_count and math.isclose(total, expected_total)
    return report(f"{what}, {rows:,} rows", ours, peer, theirs, agree)


def compare_bargains(folder: Path, scale: float) -> bool:
    return _compare(
        "Bargain index", "Python DoFns", [native_bargains, python_bargains], folder, scale
    )


def compare_batches(folder: Path, scale: float) -> bool:
    return _compare("MapBatches", "Map", [by_batch, by_row], folder, scale)
