"""SQL, and the operators of SPADE and ScaleJoin. Expressions are in DataFusion's SQL.

With an `error_output`, a transform returns a dict of that and ``output``.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from beam_sponge.transforms.expansion import Native

# One expression may stand for a list of one.
Expressions = Sequence[str] | str


@dataclass(eq=False, repr=False)
class Sql(Native):
    """Runs a query on each window, of the table PCOLLECTION or of a dict of tables."""

    NAME = "sql"
    query: str
    _: KW_ONLY
    error_output: str | None = None


@dataclass(eq=False, repr=False)
class Functor(Native):
    """Filters rows and computes columns."""

    NAME = "functor"
    select: Expressions | None = None
    _: KW_ONLY
    filter: str | None = None
    timestamp: str | None = None
    error_output: str | None = None


@dataclass(eq=False, repr=False)
class Split(Native):
    """Sends each row to every output whose condition it meets."""

    NAME = "split"
    outputs: Mapping[str, str]
    _: KW_ONLY
    otherwise: str | None = None


@dataclass(eq=False, repr=False)
class Aggregate(Native):
    """Aggregates each group: in Beam's windows, or in windows by count, age or punctuation."""

    NAME = "aggregate"
    select: Expressions
    _: KW_ONLY
    group_by: Expressions | None = None
    count: int | None = None
    every: int | None = None
    seconds: float | None = None
    punctuation: str | None = None
    order_by: Expressions | None = None


@dataclass(eq=False, repr=False)
class Sort(Native):
    """Sorts each group: in Beam's windows, or in windows by count or punctuation."""

    NAME = "sort"
    by: Expressions
    _: KW_ONLY
    group_by: Expressions | None = None
    count: int | None = None
    punctuation: str | None = None
    order_by: Expressions | None = None


@dataclass(eq=False, repr=False)
class Punctor(Native):
    """Marks the rows with which a window begins. `when` may read ``previous.NAME``."""

    NAME = "punctor"
    when: str
    _: KW_ONLY
    group_by: Expressions | None = None
    column: str | None = None
    order_by: Expressions | None = None


@dataclass(eq=False, repr=False)
class Delay(Native):
    """Makes each row later, and holds it back until then."""

    NAME = "delay"
    seconds: float
    _: KW_ONLY
    group_by: Expressions | None = None


@dataclass(eq=False, repr=False)
class Barrier(Native):
    """Waits for a row from each of a dict of inputs, and emits them as one."""

    NAME = "barrier"
    select: Expressions | None = None
    _: KW_ONLY
    group_by: Expressions | None = None
    order_by: Expressions | None = None


@dataclass(eq=False, repr=False)
class Join(Native):
    """Joins ``(left, right)``: within Beam's windows, or each row with the recent ones."""

    NAME = "join"
    keys: Expressions | None = None
    _: KW_ONLY
    right_keys: Expressions | None = None
    filter: str | None = None
    select: Expressions | None = None
    kind: str | None = None
    left_count: int | None = None
    left_seconds: float | None = None
    right_count: int | None = None
    right_seconds: float | None = None
    order_by: Expressions | None = None


@dataclass(eq=False, repr=False)
class ScaleJoin(Native):
    """Joins ``(left, right)`` in a sliding window, on any condition."""

    NAME = "scale_join"
    filter: str
    _: KW_ONLY
    seconds: float
    select: Expressions | None = None
    threads: int | None = None
