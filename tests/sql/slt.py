"""Reads `.slt` files, in the format of sqllogictest.

A file's `statement ok` records make its tables, in DuckDB. Each `query` is followed by `----` and
its rows in any order, or is a `query error` with a pattern. `skipif ENGINE` comes before a record
that one engine answers otherwise, with a comment that says why.
"""

import dataclasses
import re

from sql import oracle


@dataclasses.dataclass(frozen=True)
class Query:
    place: str
    text: str
    lines: list[str]
    error: str | None
    skipped_by: set[str]

    def __str__(self):
        return f"{self.place}: {self.text}"


@dataclasses.dataclass(frozen=True)
class Script:
    statements: list[str]
    queries: list[Query]

    def database(self):
        database = oracle.connect()
        for statement in self.statements:
            database.execute(statement)
        return database

    def tables(self):
        with self.database() as database:
            names = [name for (name,) in database.execute("SHOW TABLES").fetchall()]
            return {name: database.table(name).to_arrow_table() for name in names}

    def queries_for(self, engine):
        return [query for query in self.queries if engine not in query.skipped_by]


def read(path):
    script, text = Script([], []), path.read_text()
    for record in re.finditer(r"(?:.+\n)+", text):
        place = f"{path.name}:{text.count(chr(10), 0, record.start()) + 1}"
        lines = [line for line in record[0].splitlines() if not line.startswith("#")]
        skipped_by = set()
        while lines and lines[0].startswith("skipif "):
            skipped_by.add(lines.pop(0).split()[1])
        match lines[0].split(" ", 2) if lines else None:
            case None:
                pass
            case ["statement", "ok"]:
                script.statements.append("\n".join(lines[1:]))
            case ["query", "error", pattern]:
                script.queries.append(Query(place, "\n".join(lines[1:]), [], pattern, skipped_by))
            case ["query", _types, "rowsort"] if "----" in lines:
                end = lines.index("----")
                query = Query(place, "\n".join(lines[1:end]), lines[end + 1 :], None, skipped_by)
                script.queries.append(query)
            case _:
                raise ValueError(f"{place} is no record: {lines[0]}")
    return script
