"""A damaged state file or a full disk is named, and loses nothing that was durable."""

import contextlib
import os
import shutil
import signal
import subprocess

import pytest

from beam_sponge import JobError
from kit.cluster import RELAYED, Cluster, settle
from kit.jobs import checkpoint
from kit.kept_state import finish, kept, successor, update_with_sdk
from kit.programs import program
from kit.services import DurableService


@pytest.fixture
def service(tmp_path):
    with DurableService(tmp_path / "data") as service:
        yield service


def needs_namespace():
    if not os.environ.get("SPONGE_OFFLINE"):
        pytest.skip("mounting needs the namespace of ci/offline")


@contextlib.contextmanager
def mounted(folder, *what):
    needs_namespace()
    folder.mkdir(exist_ok=True)
    subprocess.run(["mount", *what, folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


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


@pytest.mark.parametrize("harm", [flip, os.remove])
def test_an_update_and_a_savepoint_first_have_a_bad_file_stored_again(service, tmp_path, harm):
    old, source = kept(service, tmp_path)
    harm(largest_file(service.store / "jobs" / old.result.job_id))
    new = successor(service, source, "--update")
    assert old.result.wait_until_finish() == "UPDATED" and old.said("lost or damaged 1 of")
    service.restart()
    checkpoint(new)

    harm(largest_file(service.store / "jobs" / new.result.job_id))
    saved = service.savepoint(new.result.job_id).stdout.strip()
    new.result.cancel()
    finish(successor(service, source, f"--savepoint_path={saved}"), source)


def test_an_update_is_refused_if_a_file_is_bad_in_the_store_and_on_its_worker(service, tmp_path):
    old, source = kept(service, tmp_path)
    stored = largest_file(service.store / "jobs" / old.result.job_id)
    intact = stored.read_bytes()
    for path in [stored, *service.folder.glob("**/spill-*/*")]:
        flip(path)
    with pytest.raises(RuntimeError, match="has ended"):
        successor(service, source, "--update")
    with pytest.raises(JobError, match="damaged"):
        old.result.wait_until_finish()
    stored.write_bytes(intact)
    finish(successor(service, source, f"--savepoint_path=jobs/{old.result.job_id}"), source)


def test_an_update_fetches_the_files_that_are_damaged_on_a_worker(service, tmp_path):
    old, source = kept(service, tmp_path)
    for path in service.folder.glob("**/spill-*/*"):
        flip(path)
    finish(successor(service, source, "--update"), source)
    assert old.result.wait_until_finish() == "UPDATED"


def test_a_job_that_has_lost_its_record_keeps_its_files(service, tmp_path):
    run, source = kept(service, tmp_path)
    service.stop(signal.SIGKILL)
    record = service.store / "jobs" / run.result.job_id / "record"
    record.rename(tmp_path / "record")
    with DurableService(service.folder) as other:
        assert f"{record} is missing" in other.logs(run.result.job_id)
    (tmp_path / "record").rename(record)
    service.start()
    finish(run, source)


def test_an_update_whose_sdk_cannot_start_leaves_the_old_job_running(service, tmp_path):
    old, source = kept(service, tmp_path)
    with pytest.raises(RuntimeError, match="the old one runs on"):
        update_with_sdk(service, source, tmp_path, "exit 7")
    assert [path.name for path in service.store.glob("jobs/*")] == [old.result.job_id]
    checkpoint(old)
    finish(old, source)


def test_what_a_killed_service_has_half_made_can_be_removed(service, tmp_path):
    run, source = kept(service, tmp_path)
    job, saved = run.result.job_id, service.savepoint(run.result.job_id).stdout.strip()
    service.stop(signal.SIGKILL)
    (service.store / saved / "record").unlink()
    shutil.copytree(service.store / saved, service.store / "jobs/job-half")
    shutil.copy(service.store / "streams" / job, service.store / "streams/job-half")
    service.start()
    savepoints = ["jobs", "savepoints", f"--endpoint={service.endpoint}"]
    assert "not whole" in program(*savepoints).stdout
    assert program(*savepoints, f"--remove={saved}").returncode == 0
    assert [path.name for path in service.store.glob("*/*/")] == [job]
    finish(run, source)


def test_a_worker_with_a_copy_of_the_store_sends_its_files_to_the_service(tmp_path, capfd):
    needs_namespace()
    with Cluster(tmp_path / "data") as cluster:
        first = cluster.add()
        run, source = kept(cluster, tmp_path)
        assert RELAYED not in capfd.readouterr().err
        cluster.freeze()
        copy = shutil.copytree(cluster.store, tmp_path / "copy")
        cluster.process.send_signal(signal.SIGCONT)
        script = 'mount --bind "$1" "$2" && shift 2 && exec "$@"'
        cluster.add(prefix=["unshare", "--mount", "sh", "-c", script, "sh", copy, cluster.store])
        settle(run, 2)
        cluster.remove(first, signal.SIGKILL)
        checkpoint(run, "rollbacks", 1)
        finish(run, source)
        assert RELAYED in capfd.readouterr().err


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
