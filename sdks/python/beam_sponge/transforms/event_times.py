"""Finds the event time of each row that a function on Arrow batches returns.

The function sees no times, and may sort, filter or aggregate. Where its result shows which row each
came from, the rows get those times. Otherwise it is called on the rows of one instant at a time.
"""

from collections.abc import Callable

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

Call = Callable[[pa.RecordBatch], pa.RecordBatch]
Integers = npt.NDArray[np.int64]

# Fewer rows could follow a shuffle by chance.
_FEWEST_TO_SHUFFLE = 32


def call_with_times(
    call: Call, rows: pa.RecordBatch, times: Integers
) -> tuple[pa.RecordBatch, Integers]:
    """What `call` makes of `rows`, which are at `times`, and the time of each of its rows."""
    result = call(rows)
    if not len(result) or times.min() == times.max():
        return result, np.full(len(result), times[0])
    if len(result) == len(rows) and (
        _shares_a_column(rows, result) or _follows_a_shuffle(call, rows, result)
    ):
        return result, times
    origins = _match_values(rows, times, result)
    # Values can match by chance, if the function has changed them.
    if origins is not None and _are_equal(call(rows.take(origins)), result):
        return result, times[origins]
    if len(result) == len(rows) < _FEWEST_TO_SHUFFLE and _follows_every_order(call, rows, result):
        return result, times
    return _call_for_each_instant(call, rows, times)


def _shares_a_column(rows: pa.RecordBatch, result: pa.RecordBatch) -> bool:
    """Rows cannot have moved if one of their columns is still in the same memory."""

    def memory(column: pa.Array) -> tuple[object, ...]:
        return column.offset, *(buffer.address for buffer in column.buffers() if buffer)

    given = {memory(column) for column in rows.columns if any(column.buffers())}
    return any(memory(column) in given for column in result.columns)


def _follows_a_shuffle(call: Call, rows: pa.RecordBatch, result: pa.RecordBatch) -> bool:
    """A function that computes each row in its place moves its output as its input moves."""
    if len(rows) < _FEWEST_TO_SHUFFLE:
        return False
    shuffle = np.random.default_rng(0).permutation(len(rows))
    return _are_equal(call(rows.take(shuffle)), result.take(shuffle))


def _follows_every_order(call: Call, rows: pa.RecordBatch, result: pa.RecordBatch) -> bool:
    """The same for a few rows. A rotation and a swap generate all their orders."""
    rest = range(2, len(rows))
    orders = [[1, *rest, 0], [1, 0, *rest]]
    return all(_are_equal(call(rows.take(order)), result.take(order)) for order in orders)


def _match_values(rows: pa.RecordBatch, times: Integers, result: pa.RecordBatch) -> Integers | None:
    """For each row of `result`, one of `rows` that has its values in the columns of both."""
    # For each row of both, the first of `rows` that is like it in the columns so far.
    firsts = np.zeros(len(rows) + len(result), np.int64)
    compared = 0
    for name in rows.schema.names:
        if name not in result.schema.names or result[name].type != rows[name].type:
            continue
        in_column = _first_equal(pa.concat_arrays([rows[name], result[name]]), len(rows))
        if in_column is None:
            continue
        in_all = _first_equal(pa.array(firsts * len(rows) + in_column), len(rows))
        if in_all is None:
            return None
        firsts, compared = in_all, compared + 1
        if np.array_equal(firsts[: len(rows)], np.arange(len(rows))):
            break
    given, returned = firsts[: len(rows)], firsts[len(rows) :]
    is_telling = compared == rows.num_columns or np.array_equal(times[given], times)
    return _pair_copies(given, returned) if is_telling else None


def _first_equal(values: pa.Array, count: int) -> Integers | None:
    """Where each value first is among the first `count`, unless one is not there."""
    try:
        found = pc.index_in(values, value_set=values[:count])
    except pa.ArrowNotImplementedError:
        return None
    return None if found.null_count else np.asarray(found, np.int64)


def _pair_copies(given: Integers, returned: Integers) -> Integers | None:
    """Rows that are alike pair off in order, and none is taken twice."""
    given_order, order = np.argsort(given, kind="stable"), np.argsort(returned, kind="stable")
    given, returned = given[given_order], returned[order]
    copy = np.arange(len(returned)) - np.searchsorted(returned, returned)
    positions = np.searchsorted(given, returned) + copy
    if np.any(positions >= np.searchsorted(given, returned, side="right")):
        return None
    origins = np.empty_like(returned)
    origins[order] = given_order[positions]
    return origins


def _are_equal(first: pa.RecordBatch, second: pa.RecordBatch) -> bool:
    """Unlike in Arrow's `equals`, NaN is equal to itself."""

    def bits(column: pa.Array) -> pa.Array:
        is_float = pa.types.is_floating(column.type)
        return column.view(f"int{column.type.bit_width}") if is_float else column

    return all(bits(a).equals(bits(b)) for a, b in zip(first.columns, second.columns, strict=True))


def _call_for_each_instant(
    call: Call, rows: pa.RecordBatch, times: Integers
) -> tuple[pa.RecordBatch, Integers]:
    rows = rows.take(np.argsort(times, kind="stable"))
    instants, counts = np.unique(times, return_counts=True)
    starts = np.cumsum(counts) - counts
    results = [call(rows.slice(start, count)) for start, count in zip(starts, counts, strict=True)]
    table = pa.Table.from_batches(results)
    columns = [column.combine_chunks() for column in table.columns]
    result = pa.RecordBatch.from_arrays(columns, schema=table.schema)
    return result, np.repeat(instants, [len(each) for each in results])
