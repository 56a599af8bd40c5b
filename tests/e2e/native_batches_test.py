"""The event times of the rows that MapBatches returns."""

import random

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from beam_sponge.transforms import Functor, MapBatches
from beam_sponge.transforms.event_times import call_with_times
from kit.rows import SALES, expect, sales


def large(batch):
    return batch.filter(pc.field("x") > 2)


def computed(batch):
    return pa.record_batch(
        {"y": pc.divide(pc.cast(batch["x"], "float64"), 0.0), "z": negated(batch)[0]}
    )


def negated(batch):
    return pa.record_batch({"x": pc.subtract(5, batch["x"])})


# With the most calls that each may take on a batch, if it need not be called for each instant.
FUNCTIONS = {
    "append": (lambda batch: batch.append_column("y", pc.negate(batch["x"])), 1),
    "compute": (computed, 2),
    "overwrite": (negated, 2),
    "sort": (lambda batch: batch.sort_by("x"), 3),
    "filter": (large, 3),
    "reverse": (lambda batch: batch[::-1], None),
    "sort and drop": (lambda batch: batch.sort_by("x").select(["name"]), None),
    "sort and compute": (lambda batch: computed(batch.sort_by("x")), None),
    "filter and overwrite": (lambda batch: negated(large(batch)), None),
    "filter and clamp": (
        lambda batch: pa.record_batch({"x": pc.min_element_wise(large(batch)["x"], 4)}),
        None,
    ),
    "repeat": (lambda batch: batch.take(np.repeat(np.arange(len(batch)), 2)), None),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_row_has_the_time_that_it_would_have_alone(name):
    (function, most_calls), rng, calls = FUNCTIONS[name], random.Random(0), []

    def timed(result, times):
        return [(str(row), time) for row, time in zip(result.to_pylist(), times, strict=True)]

    def call(batch):
        calls.append(batch)
        return function(batch)

    for count in [*rng.choices(range(1, 9), k=40), *rng.choices(range(32, 60), k=10)]:
        columns = {
            "name": rng.choices(["a", "b", None], k=count),
            "x": rng.choices(range(6), k=count),
        }
        rows = pa.record_batch(columns, pa.schema({"name": "string", "x": "int64"}))
        times = np.array(rng.choices(range(9), k=count))
        expected = []
        for row, time in enumerate(times):
            alone = function(rows.slice(row, 1))
            expected += timed(alone, [time] * len(alone))
        calls.clear()
        assert sorted(timed(*call_with_times(call, rows, times))) == sorted(expected)
        assert most_calls is None or count < 32 or len(calls) <= most_calls


@pytest.mark.parametrize("count", [2, 10, 100])
def test_a_function_of_the_whole_batch_keeps_its_values(count):
    def centred(batch):
        return pa.record_batch({"y": pc.subtract(batch["x"], pc.mean(batch["x"]))})

    rows = pa.record_batch({"x": np.arange(count, dtype=float)})
    result, times = call_with_times(centred, rows, np.arange(count))
    assert (result, list(times)) == (centred(rows), list(range(count)))


def test_rows_keep_their_times_through_a_pipeline(sponge):
    def sort(batch):
        assert batch.schema.names == ["at", "item", "units"]
        return batch.sort_by("units")

    def total(batch):
        return pa.record_batch({"at": pa.array([pc.sum(batch["at"]).as_py()], "int64")})

    cases = [
        (MapBatches(sort), SALES),
        (
            MapBatches(lambda it: it.filter(pc.field("units") > 3)),
            [s for s in SALES if s.units > 3],
        ),
        (MapBatches(lambda it: it.select(["at"]), keeps_order=True), SALES),
        (MapBatches(total), SALES),
    ]
    with sponge.pipeline() as p:
        rows = sales(p)
        for n, (transform, kept) in enumerate(cases):
            timed = (
                rows | f"M{n}" >> transform | f"T{n}" >> Functor(["at", "to_unixtime(event_time)"])
            )
            expect(timed, [(sale.at, sale.at) for sale in kept], f"C{n}")


def test_a_broken_promise_of_order_fails_the_job(sponge):
    with pytest.raises(Exception, match="With keeps_order"), sponge.pipeline() as p:
        sales(p) | MapBatches(lambda batch: batch.slice(1), keeps_order=True) | beam.Map(print)
