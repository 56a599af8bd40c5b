"""One job takes over the state of another: by `--update`, or from a savepoint."""

import json

import apache_beam as beam
import pytest
from apache_beam.transforms import userstate

from kit.jobs import checkpoint, metric
from kit.outputs import Collect, results
from kit.services import DurableService
from kit.sources import Burst
from kit.stateful import RATE, Ledger, expected_ledger, keyed

COUNT = 6 * RATE


@pytest.fixture
def service(tmp_path):
    with DurableService(tmp_path / "data") as service:
        yield service


@pytest.fixture
def source(tmp_path):
    return Burst(tmp_path, COUNT, RATE, cost=0.005, held=True)


def ledger(service, source, *flags, name="Ledger", dofn=None):
    pipeline = service.pipeline("--streaming", "--job_name=books", *flags)
    entries = keyed(pipeline, source) | name >> beam.ParDo(dofn or Ledger())
    entries | "Collect" >> beam.ParDo(Collect())
    return pipeline, entries


def begun(service, source, **changes):
    run = service.run(ledger(service, source, **changes)[0])
    source.begin()
    checkpoint(run, "result_count", RATE // 2)
    return run


def collected(run):
    sets = metric(run.result, "string_sets", "results")
    return [json.loads(text) for each in sets for text in each.committed]


class TextLedger(beam.DoFn):
    SEEN = userstate.BagStateSpec("seen", beam.coders.StrUtf8Coder())

    def process(self, element, seen=beam.DoFn.StateParam(SEEN)):
        yield element


def test_an_update_keeps_state_and_an_incompatible_one_is_refused(service, source):
    old = begun(service, source)
    for pipeline, words in [
        (ledger(service, source, "--update", name="Book")[0], 'no stateful DoFn is named "Ledger"'),
        (ledger(service, source, "--update", dofn=TextLedger())[0], "was a bag of varint, and is"),
        (ledger(service, source, "--update", "--job_name=other")[0], "there are 0"),
    ]:
        with pytest.raises(RuntimeError, match="FAILED_PRECONDITION") as refusal:
            pipeline.run()
        assert words in str(refusal.value)
    checkpoint(old)

    renames = '--transform_name_mapping={"Ledger": "Book"}'
    pipeline, entries = ledger(service, source, "--update", renames, name="Book")
    marks = beam.pvalue.AsSingleton(pipeline | "Mark" >> beam.Create(["new"]))
    entries | beam.Map(lambda _, mark: beam.metrics.Metrics.counter("test", mark).inc(), marks)
    new = service.run(pipeline)
    assert old.result.wait_until_finish() == "UPDATED"
    service.restart(slots=2)
    checkpoint(new)
    source.release()
    after = results(new)
    assert sorted(collected(old) + after) == expected_ledger(COUNT)
    assert new.count("new") == len(after)


def test_a_savepoint_outlives_its_job_and_opens_at_another_size(service, source):
    old = begun(service, source)
    path = service.savepoint(old.result.job_id).stdout.strip()
    checkpoint(old)
    old.result.cancel()
    assert "has ended" in service.savepoint(old.result.job_id).stderr
    service.restart(slots=2)
    source.release()

    found, expected = (
        results(service.run(ledger(service, source, f"--savepoint_path={path}")[0])),
        expected_ledger(COUNT),
    )
    assert len(found) < len(expected)
    assert sorted({tuple(entry) for entry in collected(old) + found}) == list(map(tuple, expected))

    for wrong, words in [("savepoints/none", "is missing"), ("../../etc", "savepoints/NAME")]:
        with pytest.raises(RuntimeError, match=words):
            ledger(service, source, f"--savepoint_path={wrong}")[0].run()


class BrokenLedger(Ledger):
    def start_bundle(self):
        raise ValueError("a bug")


@pytest.mark.conformance
def test_a_job_that_has_failed_is_mended_from_its_last_checkpoint(service, source):
    old = begun(service, source)
    flags = ["--update", "--bundle_retries=0"]
    broken = service.run(ledger(service, source, *flags, dofn=BrokenLedger())[0])
    assert old.result.wait_until_finish() == "UPDATED"
    source.release()  # The old job may have taken every other number.
    with pytest.raises(RuntimeError, match="a bug"):
        broken.result.wait_until_finish()
    path = f"--savepoint_path=jobs/{broken.result.job_id}"
    mended = service.run(ledger(service, source, path)[0])
    assert sorted(collected(old) + results(mended)) == expected_ledger(COUNT)
