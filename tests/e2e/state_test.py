"""State files are the checkpoint: they are stored once, beside whatever a bundle does."""

import json
import signal
import time

import apache_beam as beam
import pytest
from apache_beam.transforms import userstate

from kit.cluster import Cluster, settle
from kit.jobs import checkpoint
from kit.kept_state import KEPT_BYTES, KEYS, finish, kept, successor
from kit.outputs import Collect, results
from kit.programs import program
from kit.services import DurableService
from kit.sources import Burst
from kit.stateful import RATE, keyed
from kit.waiting import wait_for


def hang_once(mark):
    if not mark.exists():
        mark.touch()
        time.sleep(3600)


class Hang(beam.DoFn):
    """Passes its elements on, but the first time that it has seen three of a key, it hangs."""

    SEEN = userstate.CombiningValueStateSpec("seen", sum)

    def __init__(self, mark):
        self._mark = mark

    def process(self, element, seen=beam.DoFn.StateParam(SEEN)):
        seen.add(1)
        if seen.read() == 3:
            hang_once(self._mark)
        yield element


def test_checkpoints_go_on_beside_a_bundle_that_hangs(tmp_path):
    with DurableService(tmp_path / "data") as service:
        source, pipeline = Burst(tmp_path, 2 * RATE, RATE), service.pipeline("--streaming")
        passed = keyed(pipeline, source) | beam.ParDo(Hang(tmp_path / "hung"))
        passed | beam.Map(lambda pair: 1) | beam.ParDo(Collect())
        run = service.run(pipeline)
        source.begin()
        wait_for((tmp_path / "hung").exists, "a bundle to hang")
        checkpoint(run)
        service.restart()
        assert run.result.wait_until_finish() == "DONE"
        assert run.count("result_count") == 2 * RATE


class HangingCount(beam.combiners.CountCombineFn):
    def __init__(self, mark):
        self._mark = mark

    def merge_accumulators(self, accumulators):
        hang_once(self._mark)
        return sum(accumulators)


class HangingSessions(beam.window.Sessions):
    def __init__(self, mark):
        super().__init__(3600)
        self._mark = mark

    def merge(self, merge_context):
        hang_once(self._mark)
        super().merge(merge_context)

    def to_runner_api_parameter(self, context):
        return beam.window.WindowFn.to_runner_api_parameter(self, context)


@pytest.mark.parametrize("hung", ["combiner", "window merge"])
def test_checkpoints_go_on_beside_a_group_that_waits_for_its_sdk(tmp_path, hung):
    mark = tmp_path / "hung"
    windows = beam.window.Sessions(3600) if hung == "combiner" else HangingSessions(mark)
    count = HangingCount(mark) if hung == "combiner" else beam.combiners.CountCombineFn()
    with DurableService(tmp_path / "data") as service:
        source, pipeline = Burst(tmp_path, 200, 200, held=True), service.pipeline("--streaming")
        pairs = pipeline | source.read() | beam.Map(lambda n: (n % 2, n)) | beam.WindowInto(windows)
        pairs | beam.CombinePerKey(count) | beam.Map(list) | beam.ParDo(Collect())
        run = service.run(pipeline)
        source.begin()
        wait_for(mark.exists, "the SDK to hang")
        checkpoint(run)
        service.restart()
        source.release()
        assert results(run) == [[0, 100], [1, 100]]


def test_no_state_is_stored_again_when_workers_come_and_go(tmp_path):
    with Cluster(tmp_path / "data") as cluster:
        first = cluster.add()
        run, source = kept(cluster, tmp_path)
        stored = run.count("checkpoint_uploaded_bytes")
        cluster.add()
        settle(run, 2)
        checkpoint(run)
        cluster.remove(first, signal.SIGKILL)
        checkpoint(run, "rollbacks", 1)
        assert run.count("checkpoint_uploaded_bytes") - stored < stored / 5
        finish(run, source)


def test_an_update_finds_its_state_files_on_the_workers(tmp_path):
    with Cluster(tmp_path / "data") as cluster:

        def files():
            return {path.stat().st_ino: path for path in cluster.folder.glob("**/spill-*/*")}

        cluster.add()
        old, source = kept(cluster, tmp_path)
        cluster.add()
        settle(old, 2)
        checkpoint(old)
        before = files()
        for number, path in before.items():  # So that no new file is given its number.
            (tmp_path / str(number)).hardlink_to(path)
        new = successor(cluster, source, "--update")
        old.result.wait_until_finish()
        checkpoint(new)
        assert files() and files().keys() <= before.keys()
        finish(new, source)


def test_savepoints_are_listed_and_removed(tmp_path):
    with DurableService(tmp_path / "data") as service:

        def savepoints(*flags):
            return program("jobs", "savepoints", *flags, f"--endpoint={service.endpoint}")

        assert json.loads(savepoints("--json").stdout) == []
        run, source = kept(service, tmp_path)
        older, newer = (service.savepoint(run.result.job_id).stdout.strip() for _ in range(2))
        listed = json.loads(savepoints("--json").stdout)
        assert [each["path"] for each in listed] == [newer, older]
        assert (listed[0]["job_id"], listed[0]["job_name"]) == (run.result.job_id, "keeper")
        assert listed[0]["bytes"] > 0.9 * KEYS * KEPT_BYTES

        next((service.store / older / "manifests").iterdir()).write_text("damaged")
        assert "cannot be read" in savepoints().stdout
        for path in (older, newer):
            assert savepoints(f"--remove={path}").returncode == 0
        for wrong in (older, "savepoints", "savepoints/", f"jobs/{run.result.job_id}"):
            assert savepoints(f"--remove={wrong}").returncode == 5
        assert not list(service.store.glob("savepoints/*"))
        service.restart()
        finish(run, source)
