"""DuckDB, whose answers count as right."""

import re

import duckdb

from sql.results import line


def connect(tables=None):
    """With copies of `tables`, since a filter that is pushed into Arrow treats NaN otherwise."""
    settings = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    database = duckdb.connect(config={**settings, "threads": 1})
    for name, table in (tables or {}).items():
        database.from_arrow(table).create(name)
    return database


def answer(database, query):
    query = re.sub(r"LEFT (SEMI|ANTI) JOIN", r"\1 JOIN", query)
    return [line(row) for row in database.execute(query).fetchall()]


def answers(tables, queries):
    with connect(tables) as database:
        return [answer(database, query) for query in queries]
