"""Rows as text, in which those of different engines can be compared."""

import collections
import datetime
import numbers
from decimal import Decimal

from apache_beam.utils.timestamp import Timestamp

_EPOCH = datetime.datetime(1970, 1, 1)
_MOST_SHOWN = 8


def shown(value):
    """As in a `.slt` file. Zeros lose their sign, and floats all but twelve digits."""
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).lower()
        case numbers.Integral():
            return str(int(value))
        case Decimal():
            return f"{value:f}".rstrip("0").rstrip(".") if value % 1 else str(int(value))
        case numbers.Real():
            return f"{value + 0.0:.12g}".replace("nan", "NaN")
        case Timestamp():
            return shown(_EPOCH + datetime.timedelta(microseconds=value.micros))
        case datetime.datetime():
            return value.replace(tzinfo=None).isoformat()
        case list():
            return f"[{', '.join(map(shown, value))}]"
        case "":
            return "(empty)"
        case "NULL":
            return "'NULL'"
    return str(value)


def line(row):
    return " ".join(map(shown, row))


def lines_of_table(table):
    return [line(row) for row in zip(*(it.to_pylist() for it in table.columns), strict=True)]


def difference(found, expected):
    """Says how two lists of lines differ, in any order. `found` may be an error instead."""
    if isinstance(found, Exception):
        return f"failed: {str(found)[:1000]}"
    found, expected = collections.Counter(found), collections.Counter(expected)
    if found == expected:
        return None
    missing, extra = list((expected - found).elements()), list((found - expected).elements())
    return (
        f"lacks {len(missing)} of {expected.total()} rows: {missing[:_MOST_SHOWN]}\n"
        f"has {len(extra)} others: {extra[:_MOST_SHOWN]}"
    )


def assert_same(queries, found, expected):
    """Reports every query that differs, the shortest first."""
    faults = [
        f"{query}\n{fault}"
        for query, ours, theirs in zip(queries, found, expected, strict=True)
        if (fault := difference(ours, theirs))
    ]
    if faults:
        listed = "\n\n".join(sorted(faults, key=len))
        raise AssertionError(f"{len(faults)} of {len(queries)} queries are wrong:\n\n{listed}")
