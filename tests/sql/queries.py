"""Random queries over the tables of `tables.py`. Each has one right set of rows."""

import dataclasses
import itertools
import random

from sql.expressions import COMPARISONS, Expressions
from sql.tables import KINDS, SIZES, Kind

# A join with more rows than this on its two sides together takes plain tables instead.
_MOST_PAIRS = 20_000
_JOINS = ["INNER", "LEFT", "RIGHT", "FULL", "CROSS", "LEFT SEMI", "LEFT ANTI"]
_SET_OPERATIONS = ["UNION", "UNION ALL", "INTERSECT", "EXCEPT", "INTERSECT ALL", "EXCEPT ALL"]
_FRAMES = [
    "ROWS BETWEEN 2 PRECEDING AND CURRENT ROW",
    "ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING",
    "ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING",
    "ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW",
]


@dataclasses.dataclass(frozen=True)
class Relation:
    """A table's name or a query, with the kind of each column and the most rows it can have."""

    text: str
    columns: dict[str, Kind]
    most_rows: int


@dataclasses.dataclass(frozen=True)
class Source:
    """A relation in a FROM clause, with its columns as the rest of the query names them."""

    text: str
    columns: dict[str, Kind]
    most_rows: int
    make: Expressions


def random_queries(seed, count):
    """They take turns at the kind of their outermost step."""
    generator = _Generator(random.Random(seed))
    first = generator.rng.randrange(len(generator.steps))
    steps = itertools.islice(itertools.cycle(generator.steps), first, first + count)
    return [step(generator.rng.choice([0, 0, 1, 1, 2])).text for step in steps]


class _Generator:
    """Each step makes a relation of others that are up to `depth` steps from the tables."""

    def __init__(self, rng):
        self.rng = rng
        self._aliases = (f"t{number}" for number in itertools.count())
        self.steps = [
            self.filter,
            self.join,
            self.aggregate,
            self.subquery,
            self.window,
            self.set_operation,
            self.join,
            self.distinct,
            self.grouping_sets,
            self.top,
            self.subquery,
        ]

    def _source(self, depth):
        if depth:
            relation = self.rng.choice(self.steps)(depth - 1)
            relation = dataclasses.replace(relation, text=f"({relation.text})")
        else:
            (name,) = self.rng.choices(list(SIZES), weights=[8, 8, 3, 1])
            relation = Relation(name, KINDS, SIZES[name])
        alias = next(self._aliases)
        columns = {f"{alias}.{name}": kind for name, kind in relation.columns.items()}
        make = Expressions(self.rng, columns)
        return Source(f"{relation.text} AS {alias}", columns, relation.most_rows, make)

    def _select(self, values, rest, most_rows, modifier=""):
        """`values` are pairs of an expression and its kind."""
        listed = ", ".join(f"{text} AS c{number}" for number, (text, _) in enumerate(values))
        columns = {f"c{number}": kind for number, (_, kind) in enumerate(values)}
        return Relation(f"SELECT {modifier}{listed} FROM {rest}", columns, most_rows)

    def _values(self, make, least=1, most=4):
        kinds = [make.kind() for _ in range(self.rng.randint(least, most))]
        return [(make.value(kind), kind) for kind in kinds]

    def _columns(self, source, least=1, most=3):
        exact = [pair for pair in source.columns.items() if pair[1] != Kind.MEAN]
        return self.rng.sample(exact, min(len(exact), self.rng.randint(least, most)))

    def _where(self, make, chance=0.4):
        return f" WHERE {make.condition()}" if self.rng.random() < chance else ""

    def _aggregates(self, make):
        """The first is exact, so that a later step has something to work on."""
        calls = [make.aggregate() for _ in range(self.rng.randint(1, 3))]
        if calls[0][1] == Kind.MEAN:
            calls.insert(0, ("count(*)", Kind.INT))
        return [
            (
                f"{call} FILTER (WHERE {make.condition(0)})" if self.rng.random() < 0.2 else call,
                kind,
            )
            for call, kind in calls
        ]

    def _equal_keys(self, left, right):
        """Columns of one kind on both sides, if they have such."""
        kinds = [kind for kind in left.columns.values() if right.make.names(kind)]
        kind = self.rng.choice(kinds or [Kind.INT])
        return left.make.column(kind), right.make.column(kind)

    def filter(self, depth):
        source = self._source(depth)
        rest = source.text + self._where(source.make, 1)
        return self._select(self._values(source.make, 2), rest, source.most_rows)

    def distinct(self, depth):
        source = self._source(depth)
        rest = source.text + self._where(source.make)
        return self._select(self._values(source.make, 1, 3), rest, source.most_rows, "DISTINCT ")

    def join(self, depth):
        rng = self.rng
        left, right = self._source(depth), self._source(rng.randint(0, depth))
        if left.most_rows * right.most_rows > _MOST_PAIRS:
            left, right = self._source(0), self._source(0)
        both, how = Expressions(rng, left.columns | right.columns), rng.choice(_JOINS)
        operators = ["=", "=", "=", "=", "IS NOT DISTINCT FROM", "<"]
        conditions = [
            "({} {operator} {})".format(
                *self._equal_keys(left, right), operator=rng.choice(operators)
            )
            for _ in range(rng.choice([1, 1, 2]))
        ]
        if rng.random() < 0.3:
            conditions.append(both.condition(1))
        on = "" if how == "CROSS" else f" ON {' AND '.join(conditions)}"
        if how in ("LEFT SEMI", "LEFT ANTI"):
            both = left.make
        rest = f"{left.text} {how} JOIN {right.text}{on}{self._where(both)}"
        most_rows = (left.most_rows + 1) * (right.most_rows + 1)
        return self._select(self._values(both, 2), rest, most_rows)

    def subquery(self, depth):
        rng = self.rng
        outer, inner = self._source(depth), self._source(rng.randint(0, min(depth, 1)))
        ours, theirs = self._equal_keys(outer, inner)
        maybe_not, call, kind = rng.choice(["", "NOT "]), *inner.make.aggregate()
        if kind == Kind.MEAN:
            call, kind = "count(*)", Kind.INT
        alone = inner.text + self._where(inner.make)
        correlated = f"{inner.text} WHERE {theirs} = {ours}"
        if ours not in outer.columns or theirs not in inner.columns:
            return self.filter(depth)  # DataFusion correlates only by columns.
        if rng.random() < 0.4:
            correlated += f" AND {inner.make.condition(1)}"
        scalar = f"(SELECT {call} FROM {rng.choice([alone, correlated])})"
        values = self._values(outer.make)
        condition = rng.choice(
            [
                f"{ours} {maybe_not}IN (SELECT {theirs} FROM {alone})",
                f"{maybe_not}EXISTS (SELECT 1 FROM {correlated})",
                f"({outer.make.value(kind, 1)} {rng.choice(COMPARISONS)} {scalar})",
                None,
            ]
        )
        if not condition:
            return self._select([*values, (scalar, kind)], outer.text, outer.most_rows)
        if rng.random() < 0.3:
            condition += f" {rng.choice(['AND', 'OR'])} {outer.make.condition(0)}"
        return self._select(values, f"{outer.text} WHERE {condition}", outer.most_rows)

    def aggregate(self, depth):
        source = self._source(depth)
        keys, rest = self._columns(source, 0), source.text + self._where(source.make)
        if keys:
            rest += f" GROUP BY {', '.join(name for name, _ in keys)}"
        if self.rng.random() < 0.2:
            rest += f" HAVING count(*) {self.rng.choice(['>', '<', '<>'])} 2"
        return self._select(keys + self._aggregates(source.make), rest, source.most_rows + 1)

    def grouping_sets(self, depth):
        source = self._source(depth)
        keys = self._columns(source)
        names = [name for name, _ in keys]
        listed, each = ", ".join(names), ", ".join(f"({name})" for name in names)
        sets = self.rng.choice(
            [f"ROLLUP ({listed})", f"CUBE ({listed})", f"GROUPING SETS ({each}, ())"]
        )
        level = (f"CAST(grouping({names[0]}) AS BIGINT)", Kind.INT)
        rest = f"{source.text}{self._where(source.make)} GROUP BY {sets}"
        values = [*keys, level, *self._aggregates(source.make)]
        return self._select(values, rest, 8 * source.most_rows + 1)

    def window(self, depth):
        """Where the order among peers would show, rows are sorted by all that is read of them."""
        rng, source = self.rng, self._source(depth)
        shown = self._columns(source, 2, 4)
        make, names = Expressions(rng, dict(shown)), [name for name, _ in shown]
        partition = f"PARTITION BY {names[-1]}" if rng.random() < 0.6 else ""
        with_peers = f"{partition} ORDER BY {make.order(names[:1])}"
        total = f"{partition} ORDER BY {make.order(names)}"
        call, kind = make.aggregate(in_window=True)
        name, its_kind = rng.choice(shown)
        ranking = rng.choice(["rank()", "dense_rank()"])
        numbering = rng.choice(["row_number()", "ntile(3)"])
        picking = rng.choice(["first_value", "last_value"])
        # DataFusion cannot take a value out of `bool_and` or `bool_or` again.
        frames = _FRAMES[-1:] if call.startswith("bool_") else _FRAMES
        function = rng.choice(
            [
                (f"CAST({ranking} OVER ({with_peers}) AS BIGINT)", Kind.INT),
                (f"CAST({numbering} OVER ({total}) AS BIGINT)", Kind.INT),
                (
                    f"{rng.choice(['lag', 'lead'])}({name}, {rng.randint(1, 2)}) OVER ({total})",
                    its_kind,
                ),
                (f"{picking}({name}) OVER ({total} {rng.choice(_FRAMES)})", its_kind),
                (f"{call} OVER ({partition})", kind),
                (f"{call} OVER ({with_peers})", kind),
                (f"{call} OVER ({total} {rng.choice(frames)})", kind),
            ]
        )
        rest = source.text + self._where(source.make)
        return self._select([*shown, function], rest, source.most_rows)

    def set_operation(self, depth):
        sources = [self._source(depth), self._source(0)]
        kinds = [sources[0].make.kind() for _ in range(self.rng.randint(1, 2))]
        self.rng.shuffle(sources)
        sides = []
        for source in sources:
            values = [(source.make.value(kind, 1), kind) for kind in kinds]
            sides.append(
                self._select(values, source.text + self._where(source.make), source.most_rows)
            )
        text = f"{sides[0].text} {self.rng.choice(_SET_OPERATIONS)} {sides[1].text}"
        return Relation(text, sides[0].columns, sides[0].most_rows + sides[1].most_rows)

    def top(self, depth):
        source = self._source(depth)
        shown, limit = self._columns(source), self.rng.choice([0, 1, 3, 3, 10, 10, 100])
        order = source.make.order(name for name, _ in shown)
        offset = self.rng.choice(["", "", " OFFSET 2"])
        rest = f"{source.text}{self._where(source.make)} ORDER BY {order} LIMIT {limit}{offset}"
        return self._select(shown, rest, limit)
