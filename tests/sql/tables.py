"""Seeded tables that are full of NULLs, NaN, zeros and extremes."""

import datetime
import enum
import math
import random
import struct
import sys
from decimal import Decimal

import pyarrow as pa

(_NEGATIVE_NAN,) = struct.unpack(">d", bytes.fromhex("fff8000000000000"))
_NULL_SHARE = 0.15


class Kind(enum.Enum):
    """What a column holds, and so what a query may do with it and have one right answer."""

    INT = "small whole numbers, which can be added"
    BIG = "whole numbers up to the limits of 64 bits"
    REAL = "floats whose sums are exact in any order"
    FLOAT = "floats up to their limits"
    TEXT = "text"
    BOOL = "truth values"
    DECIMAL = "decimals"
    DATE = "dates"
    TIME = "timestamps"
    MEAN = "floats that each engine may round in its own way"


VALUES = {
    Kind.INT: [-3, -1, 0, 0, 1, 2, 3, 7],
    Kind.BIG: [-(2**63), -(2**53) - 1, -1, 0, 1, 2**31, 2**53, 2**53 + 1, 2**63 - 1],
    Kind.REAL: [0.0, -0.0, 0.25, -1.5, 1.5, 2.0, 1024.0] * 3 + [math.nan, math.inf],
    Kind.FLOAT: [
        *(0.0, -0.0, math.nan, _NEGATIVE_NAN, math.inf, -math.inf),
        *(5e-324, sys.float_info.max, -sys.float_info.max, 0.1, -1.5),
    ],
    Kind.TEXT: ["", " ", "a", "A", "ab", "a%", "it's", "NULL", "é", "\U0001d11e", "z" * 70],
    Kind.BOOL: [False, True],
    Kind.DECIMAL: [Decimal(it) for it in ("0.00", "0.01", "-0.01", "1.50", "-9999999999.99")],
    Kind.DATE: [
        datetime.date(*it) for it in ((1, 1, 1), (1969, 12, 31), (2024, 2, 29), (9999, 12, 31))
    ],
    Kind.TIME: [
        datetime.datetime(1969, 12, 31, 23, 59, 59, 999999),
        datetime.datetime(1970, 1, 1),
        datetime.datetime(2024, 2, 29, 12, 0, 0, 1),
        datetime.datetime(2200, 1, 1),
    ],
}

# Every table has these, and before them `id`, which numbers its rows.
_COLUMNS = {
    "i": (Kind.INT, pa.int32()),
    "j": (Kind.INT, pa.int64()),
    "big": (Kind.BIG, pa.int64()),
    "r": (Kind.REAL, pa.float64()),
    "f": (Kind.FLOAT, pa.float64()),
    "s": (Kind.TEXT, pa.string()),
    "ok": (Kind.BOOL, pa.bool_()),
    "money": (Kind.DECIMAL, pa.decimal128(12, 2)),
    "d": (Kind.DATE, pa.date32()),
    "t": (Kind.TIME, pa.timestamp("us")),
}
KINDS = {"id": Kind.INT} | {name: kind for name, (kind, _) in _COLUMNS.items()}
SIZES = {"a": 48, "b": 24, "c": 5, "empty": 0}


def random_table(rng, rows):
    """Values come in runs, so that a row group may have only NULLs, only NaN or a narrow range."""
    columns = {"id": pa.array(range(rows), pa.int64())}
    for name, (kind, arrow_type) in _COLUMNS.items():
        values = []
        while len(values) < rows:
            value = None if rng.random() < _NULL_SHARE else rng.choice(VALUES[kind])
            values += [value] * rng.choice([1, 1, 1, 1, 2, 7])
        columns[name] = pa.array(values[:rows], arrow_type)
    return pa.table(columns)


def random_tables(seed):
    rng = random.Random(seed)
    return {name: random_table(rng, rows) for name, rows in SIZES.items()}
