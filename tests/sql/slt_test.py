"""The files in `slt`, on Sponge and on DuckDB."""

import re
from pathlib import Path

import duckdb
import pytest

from sql import batch, oracle, slt
from sql.results import assert_same

FILES = sorted(Path(__file__).with_name("slt").glob("*.slt"))
QUICK = {"floats", "sets"}


def cases(is_quick):
    slow = pytest.mark.conformance
    return [pytest.param(it, id=it.stem, marks=[] if is_quick(it) else [slow]) for it in FILES]


def check(sponge, path, tmp_path, source):
    script = slt.read(path)
    data, queries = source(tmp_path, script.tables()), script.queries_for("sponge")

    def run(queries):
        texts = [query.text for query in queries]
        return batch.run(lambda: sponge.pipeline("--bundle_retries=0"), data, texts)

    answered = [query for query in queries if not query.error]
    assert_same(answered, run(answered), [query.lines for query in answered])
    for query in queries:
        if query.error:
            (found,) = run([query])
            assert isinstance(found, Exception), query
            assert re.search(query.error, str(found)), query


@pytest.mark.parametrize("path", cases(lambda path: path.stem in QUICK))
def test_over_parquet(sponge, path, tmp_path):
    check(sponge, path, tmp_path, lambda *its: batch.Parquet(*its, group_rows=2))


@pytest.mark.parametrize("path", cases(lambda _: False))
def test_over_python_rows(sponge, path, tmp_path):
    check(sponge, path, tmp_path, batch.PythonRows)


@pytest.mark.parametrize("path", cases(lambda _: True))
def test_duckdb_agrees(path):
    script = slt.read(path)
    with script.database() as database:
        for query in script.queries_for("duckdb"):
            if query.error:
                with pytest.raises(duckdb.Error):
                    oracle.answer(database, query.text)
            else:
                assert_same([query], [oracle.answer(database, query.text)], [query.lines])
