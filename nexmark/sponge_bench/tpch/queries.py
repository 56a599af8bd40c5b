"""Makes queries of the templates that `make setup-tpch` takes from the `tpchgen` crate."""

import re

from sponge_bench.common.checkout import ROOT

NUMBERS = range(1, 23)
_TEMPLATES = ROOT / ".cache/tpch/queries"
_TABLES = ("customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier")

# The values with which the specification validates each query.
_PARAMETERS: dict[int, list[object]] = {
    1: [90],
    2: [15, "BRASS", "EUROPE"],
    3: ["BUILDING", "1995-03-15"],
    4: ["1993-07-01"],
    5: ["ASIA", "1994-01-01"],
    6: ["1994-01-01", 0.06, 24],
    7: ["FRANCE", "GERMANY"],
    8: ["BRAZIL", "AMERICA", "ECONOMY ANODIZED STEEL"],
    9: ["green"],
    10: ["1993-10-01"],
    11: ["GERMANY"],
    12: ["MAIL", "SHIP", "1994-01-01"],
    13: ["special", "requests"],
    14: ["1995-09-01"],
    15: ["1996-01-01"],
    16: ["Brand#45", "MEDIUM POLISHED", 49, 14, 23, 45, 19, 3, 36, 9],
    17: ["Brand#23", "MED BOX"],
    18: [300],
    19: ["Brand#12", "Brand#23", "Brand#34", 1, 10, 20],
    20: ["forest", "1994-01-01", "CANADA"],
    21: ["SAUDI ARABIA"],
    22: [13, 31, 23, 29, 30, 18, 17],
}
# The rows that the specification asks for, which the templates leave out.
_LIMITS = {2: 100, 3: 10, 10: 20, 18: 100, 21: 100}


def are_fetched() -> bool:
    return all((_TEMPLATES / f"{number}.sql").exists() for number in NUMBERS)


def text(number: int, scale: float) -> str:
    """One statement, which all engines get."""
    values = _PARAMETERS[number]
    if number == 11:
        values = [*values, f"{0.0001 / scale:.10f}"]
    query = (_TEMPLATES / f"{number}.sql").read_text().strip().removesuffix(";")
    query = re.sub(r":(\d+)", lambda found: str(values[int(found[1]) - 1]), query)
    # Neither peer takes the precision of an interval.
    query = query.replace("day (3)", "day")
    if view := re.fullmatch(r"create view (.*?) as(.*?);(.*);\s*drop view .*", query, re.DOTALL):
        name, body, select = view.groups()
        query = f"with {name} as ({body}) {select}".replace(":s", "0")
    if number in _LIMITS:
        query += f"\nlimit {_LIMITS[number]}"
    return query


def tables_of(query: str) -> list[str]:
    return [table for table in _TABLES if re.search(rf"\b{table}\b", query)]
