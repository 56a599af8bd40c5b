"""Random expressions that mean the same in DataFusion and in DuckDB, and cannot fail."""

import math

from sql.tables import VALUES, Kind

COMPARISONS = ["=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"]
_SQL_TYPES = {
    Kind.INT: "BIGINT",
    Kind.BIG: "BIGINT",
    Kind.REAL: "DOUBLE",
    Kind.FLOAT: "DOUBLE",
    Kind.TEXT: "VARCHAR",
    Kind.BOOL: "BOOLEAN",
    Kind.DECIMAL: "DECIMAL(12, 2)",
    Kind.DATE: "DATE",
    Kind.TIME: "TIMESTAMP",
    Kind.MEAN: "DOUBLE",
}
# `{0}` and `{1}` are of the same kind as the result.
_OPERATIONS = {
    Kind.INT: ["({0} + {1})", "({0} - {1})", "({0} * 2)", "({0} % 3)", "abs({0})", "(- {0})"],
    Kind.BIG: ["({0} % 7)"],
    Kind.REAL: ["({0} + {1})", "({0} - {1})", "({0} * 0)", "abs({0})", "(- {0})", "floor({0})"],
    Kind.FLOAT: ["abs({0})", "(- {0})"],
    Kind.TEXT: ["({0} || {1})", "concat({0}, {1})", "lower({0})", "substr({0}, 1, 1)"],
}


class Expressions:
    """Over `columns`, which map a name as a query writes it to its kind."""

    def __init__(self, rng, columns):
        self._rng = rng
        self._columns = {name: kind for name, kind in columns.items() if kind != Kind.MEAN}

    def names(self, kind):
        return [name for name, its in self._columns.items() if its == kind]

    def kind(self):
        """One that a column has, if there is any."""
        return self._rng.choice([*self._columns.values()] or [Kind.INT])

    def literal(self, kind):
        value = self._rng.choice(VALUES[kind])
        if kind in (Kind.INT, Kind.BOOL) or (kind == Kind.BIG and value > -(2**63)):
            return f"({value})"
        if kind == Kind.TEXT:
            return "'{}'".format(value.replace("'", "''"))
        if isinstance(value, float) and math.isnan(value):
            value = "NaN"
        return f"CAST('{value}' AS {_SQL_TYPES[kind]})"

    def column(self, kind):
        return self._rng.choice(self.names(kind) or [self.literal(kind)])

    def value(self, kind, depth=2):
        rng = self._rng
        if depth == 0 or rng.random() < 0.55:
            return self.column(kind)
        if kind == Kind.BOOL and rng.random() < 0.5:
            return self.condition(depth - 1)
        first = self.value(kind, depth - 1)
        second = self.literal(kind) if rng.random() < 0.4 else self.value(kind, depth - 1)
        forms = [
            "coalesce({0}, {1})",
            "nullif({0}, {1})",
            "(CASE WHEN {2} THEN {0} ELSE {1} END)",
            "(CASE WHEN {2} THEN {0} END)",
            *_OPERATIONS.get(kind, ()),
        ]
        return rng.choice(forms).format(first, second, self.condition(0))

    def condition(self, depth=2):
        rng = self._rng
        if depth and rng.random() < 0.4:
            forms = [
                "({0} AND {1})",
                "({0} OR {1})",
                "({0} OR {1})",
                "(NOT {0})",
                "({0} IS NOT TRUE)",
            ]
            return rng.choice(forms).format(self.condition(depth - 1), self.condition(depth - 1))
        kind = self.kind()
        value, maybe_not = self.value(kind, min(depth, 1)), rng.choice(["", "NOT "])
        literals = [self.literal(kind) for _ in range(rng.randint(2, 5))]
        forms = [
            *[f"{value} {rng.choice(COMPARISONS)} {literals[0]}"] * 4,
            f"{value} {rng.choice(COMPARISONS)} {self.column(kind)}",
            f"{value} IS {maybe_not}NULL",
            f"{value} {maybe_not}BETWEEN {literals[0]} AND {literals[1]}",
            f"{value} {maybe_not}IN ({', '.join(literals)}{rng.choice(['', '', ', NULL'])})",
        ]
        if kind == Kind.TEXT:
            forms.append(f"{value} {maybe_not}LIKE '{rng.choice(['a%', '%', '_', '%z', 'a_'])}'")
        return f"({rng.choice(forms)})"

    def aggregate(self, *, in_window=False):
        """A call without its FILTER or OVER, and the kind of its result."""
        rng, kind = self._rng, self.kind()
        value = self.value(kind, 1)
        distinct = "" if in_window or rng.random() < 0.7 else "DISTINCT "
        calls = [
            ("count(*)", Kind.INT),
            (f"count({distinct}{value})", Kind.INT),
            (f"min({value})", kind),
            (f"max({value})", kind),
        ]
        if kind in (Kind.INT, Kind.REAL, Kind.DECIMAL):
            calls += [(f"sum({distinct}{value})", kind)] * 3
        if kind in (Kind.INT, Kind.REAL):
            calls += [(f"avg({distinct}{value})", Kind.MEAN)] * 2
        if kind == Kind.BOOL:
            calls += [(f"bool_and({value})", kind), (f"bool_or({value})", kind)]
        return rng.choice(calls)

    def order(self, values):
        """The engines differ in where they put NULL unless they are told."""
        ways = ["ASC NULLS FIRST", "ASC NULLS LAST", "DESC NULLS FIRST", "DESC NULLS LAST"]
        return ", ".join(f"{value} {self._rng.choice(ways)}" for value in values)
