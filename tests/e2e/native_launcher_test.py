"""What a script with native transforms starts, and what it leaves."""

import pytest

from beam_sponge.program import find_program
from kit.programs import executable

COUNT = """
    from beam_sponge.transforms import ReadCsv, Sql, WriteFiles
    open("in.csv", "w").write("x\\n1\\n2\\n")
    p = beam.Pipeline(options=options)
    rows = p | ReadCsv("in.csv", "x INT") | Sql("SELECT count(*) AS n FROM PCOLLECTION")
"""


@pytest.fixture
def starts(script, tmp_path):
    """Gives the command lines with which the script has run `beam-sponge`."""
    log = tmp_path / "starts"
    wrapper = f'#!/bin/sh\necho "$@" >> {log}\nexec {find_program()} "$@"\n'
    script.env["SPONGE_BIN"] = str(executable(tmp_path / "bin/beam-sponge", wrapper))
    return lambda: log.read_text().splitlines()


def test_one_service_expands_and_runs_a_job_and_no_worker_starts(script, starts):
    body = """
    import beam_sponge.environments as environments
    del environments.Workspace, environments.ForkServer
    rows | WriteFiles("out", "json")
    p.run().wait_until_finish()
    import psutil
    print(psutil.Process().children())
    """
    output, _ = script.run(COUNT + body, "--sponge_memory=64M")
    (command,) = starts()
    assert "--memory=64M" in command
    assert [file.read_text() for file in script.folder.glob("out*")] == ['{"n":2}\n']
    assert output == "[]\n"
    assert script.leftovers() == []


def test_workers_are_still_forked_after_an_expansion(script):
    (script.folder / "stamp.py").write_text("import os\nIMPORTED_BY = os.getpid()\n")
    body = """
    import stamp
    launcher = os.getpid()
    rows | beam.Map(lambda row: print(row.n, launcher == stamp.IMPORTED_BY))
    p.run().wait_until_finish()
    """
    assert script.run(COUNT + body, "--sponge_slots=1")[0] == "2 True\n"


@pytest.mark.conformance
def test_a_service_with_other_surroundings_is_replaced(script, starts):
    body = """
    os.environ["CHANGED"] = "since"
    rows | WriteFiles("out", "json")
    """
    script.run(COUNT + body)
    assert len(starts()) == 2
    assert script.leftovers() == []
