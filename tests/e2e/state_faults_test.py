"""A damaged state file or a full disk is named, and loses nothing that was durable."""

import contextlib
import os
import signal
import subprocess

import apache_beam as beam
import pytest

from beam_sponge import JobError
from kit.jobs import checkpoint
from kit.kept_state import Keep, finish, kept
from kit.outputs import Collect
from kit.programs import program
from kit.services import DurableService


@pytest.fixture
def service(tmp_path):
    with DurableService(tmp_path / "data") as service:
        yield service


@contextlib.contextmanager
def mounted(folder, *what):
    if not os.environ.get("SPONGE_OFFLINE"):
        pytest.skip("mounting needs the namespace of ci/offline")
    folder.mkdir(exist_ok=True)
    subprocess.run(["mount", *what, folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def successor(service, source, flag):
    """A job that takes over the state of `kept`."""
    pipeline = service.pipeline("--streaming", "--job_name=keeper", flag)
    pairs = pipeline | source.read() | beam.Map(lambda n: (n, n)).with_output_types(tuple[int, int])
    pairs | beam.ParDo(Keep()) | beam.ParDo(Collect())
    return service.run(pipeline)


def largest_file(folder):
    return max(folder.glob("state/*"), key=lambda path: path.stat().st_size)


def cut(path):
    path.write_bytes(path.read_bytes()[:-1000])


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def test_a_damaged_state_file_is_named_and_a_repair_resumes_the_job(service, tmp_path):
    run, source = kept(service, tmp_path)
    job = run.result.job_id
    service.stop(signal.SIGKILL)
    path = largest_file(service.store / "jobs" / job)
    intact = path.read_bytes()
    # On another address, so that the job's client sees none of this.
    for harm, words in [(cut, "cut short"), (flip, "damaged"), (os.remove, "is missing")]:
        harm(path)
        with DurableService(service.folder) as other:
            said = program("jobs", "logs", job, "--follow", f"--endpoint={other.endpoint}").stdout
        assert str(path) in said and words in said
        path.write_bytes(intact)
    service.start()
    finish(run, source)


def test_a_damaged_savepoint_is_named(service, tmp_path):
    run, source = kept(service, tmp_path)
    saved = service.savepoint(run.result.job_id).stdout.strip()
    run.result.cancel()
    path = largest_file(service.store / saved)
    for harm, words in [(flip, "cannot be read.*damaged"), (os.remove, "is missing")]:
        harm(path)
        with pytest.raises(JobError, match=f"{path.name} {words}"):
            successor(service, source, f"--savepoint_path={saved}").result.wait_until_finish()


def test_a_job_outlives_the_savepoint_that_it_has_started_from(service, tmp_path):
    old, source = kept(service, tmp_path)
    saved = service.savepoint(old.result.job_id).stdout.strip()
    old.result.cancel()
    new = successor(service, source, f"--savepoint_path={saved}")
    removal = program("jobs", "savepoints", f"--remove={saved}", f"--endpoint={service.endpoint}")
    assert removal.returncode == 0 and not (service.store / saved).exists()
    service.restart()
    finish(new, source)


def test_a_restart_without_room_for_the_state_keeps_the_checkpoint(tmp_path):
    with DurableService(tmp_path / "data", f"--store={tmp_path / 'store'}") as service:
        run, source = kept(service, tmp_path)
        service.stop(signal.SIGKILL)
        with mounted(service.folder, "-t", "tmpfs", "-o", "size=1m", "tiny"):
            service.start()
            with pytest.raises(JobError, match="No space left on device"):
                run.result.wait_until_finish()
            service.stop(signal.SIGTERM)
        service.start()
        finish(successor(service, source, f"--savepoint_path=jobs/{run.result.job_id}"), source)


def test_no_checkpoint_is_written_in_the_place_of_a_store_that_is_unmounted(tmp_path):
    volume, store = tmp_path / "volume", tmp_path / "store"
    volume.mkdir()
    with (
        mounted(store, "--bind", volume),
        DurableService(tmp_path / "data", f"--store={store}") as service,
    ):
        run, source = kept(service, tmp_path)
        subprocess.run(["umount", "--lazy", store], check=True)
        try:
            run.wait_until_it_says("folder has gone")
            assert not list(store.iterdir())
        finally:
            subprocess.run(["mount", "--bind", volume, store], check=True)
        checkpoint(run)
        service.restart()
        finish(run, source)
