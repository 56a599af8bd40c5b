"""Runs many queries in one pipeline, and gives the rows of each."""

import datetime
import re
import tempfile
from decimal import Decimal
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from beam_sponge import transforms as native
from sql.results import line, lines_of_table

_PYTHON_TYPES = {
    pa.int32(): np.int32,
    pa.int64(): int,
    pa.float64(): float,
    pa.string(): str,
    pa.bool_(): bool,
    pa.date32(): datetime.date,
    pa.timestamp("us"): datetime.datetime,
}


def to_rows(schema):
    """For dicts with the columns of an Arrow schema."""
    kinds = {
        field.name: Decimal if pa.types.is_decimal(field.type) else _PYTHON_TYPES[field.type]
        for field in schema
    }
    return native.ToRows({name: kind | None for name, kind in kinds.items()})


def tables_in(query, names):
    return [name for name in names if re.search(rf"(FROM|JOIN|,) {name}\b(?!\.)", query)]


class Parquet:
    """Each table is two files of small row groups, and each result is written to files.

    Every query reads for itself, so that all of it can be pushed into the files, unless the
    tables are `shared`.
    """

    def __init__(self, folder, tables, *, group_rows=6, shared=False):
        self.names, self.are_shared, self._folder = list(tables), shared, folder
        for name, table in tables.items():
            (folder / name).mkdir()
            half = len(table) // 2
            for number, part in enumerate([table[:half], table[half:]]):
                pq.write_table(part, folder / name / f"{number}.parquet", row_group_size=group_rows)

    def read(self, name):
        return native.ReadParquet(self._folder / name)

    def write(self, prefix):
        return native.WriteFiles(prefix, "parquet")

    def written(self, file):
        return lines_of_table(pq.read_table(file))


class PythonRows:
    """Tables come from an SDK worker, and results go back to one."""

    are_shared = True

    def __init__(self, _folder, tables):
        self.names, self._tables = list(tables), tables

    def read(self, name):
        table = self._tables[name]
        # A decimal from Python declares no precision, so it gets that of its column afterwards.
        columns = [
            f"CAST({it.name} AS DECIMAL({it.type.precision}, {it.type.scale})) AS {it.name}"
            if pa.types.is_decimal(it.type)
            else it.name
            for it in table.schema
        ]
        return beam.Create(table.to_pylist()) | to_rows(table.schema) | native.Functor(columns)

    def write(self, prefix):
        return beam.Map(append_line, prefix)

    def written(self, file):
        return file.read_text().split("\n")[:-1]


def append_line(row, path):
    with open(path, "a") as file:
        file.write(f"{line(row)}\n")


def run_together(pipeline, data, queries):
    """Returns the job's result, and the lines of each query."""
    shared = {}
    with tempfile.TemporaryDirectory() as folder:
        for number, query in enumerate(queries):
            tables = shared if data.are_shared else {}
            names = tables_in(query, data.names)
            for name in names:
                if name not in tables:
                    tables[name] = pipeline | f"Read {name} {number}" >> data.read(name)
            rows = {name: tables[name] for name in names} | f"Query {number}" >> native.Sql(query)
            rows | f"Write {number}" >> data.write(f"{folder}/{number}.out")
        result = pipeline.run()
        result.wait_until_finish()
        files = [Path(folder).glob(f"{number}.out*") for number in range(len(queries))]
        return result, [[it for file in its for it in data.written(file)] for its in files]


def run(new_pipeline, data, queries):
    """The lines of each query, or its error. Queries that fail together are run apart."""
    try:
        return run_together(new_pipeline(), data, queries)[1] if queries else []
    except RuntimeError as error:
        if len(queries) == 1:
            return [error]
        if named := re.search(r"Query (\d+)/", str(error)):
            number = int(named[1])
            found = run(new_pipeline, data, queries[:number] + queries[number + 1 :])
            found[number:number] = run(new_pipeline, data, [queries[number]])
        else:
            half = len(queries) // 2
            found = run(new_pipeline, data, queries[:half]) + run(
                new_pipeline, data, queries[half:]
            )
        if not any(isinstance(each, Exception) for each in found):
            raise  # They fail only together.
        return found
