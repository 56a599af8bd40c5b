"""What may happen while an update waits for its SDK."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest

from beam_sponge.program import find_program
from kit.jobs import checkpoint
from kit.kept_state import finish, kept, successor, update_with_sdk
from kit.services import DurableService
from kit.waiting import wait_for


@pytest.fixture
def service(tmp_path):
    with DurableService(tmp_path / "data") as service:
        yield service


def held_update(endpoint, source, folder):
    """Its SDK starts once `folder` has a file `go`."""
    wait = f"touch {folder}/asked; until [ -e {folder}/go ]; do sleep 0.1; done"
    service = DurableService(None)
    service.endpoint = endpoint
    return update_with_sdk(service, source, folder, f'{wait}\nexec {find_program()} "$@"')


def test_it_is_withdrawn_when_its_client_goes(service, tmp_path):
    old, source = kept(service, tmp_path)
    arguments = (service.endpoint, source, tmp_path)
    client = multiprocessing.get_context("spawn").Process(target=held_update, args=arguments)
    client.start()
    wait_for((tmp_path / "asked").exists, "the update's SDK")
    client.kill()
    client.join()
    wait_for(lambda: len(list(service.store.glob("jobs/*"))) == 1, "the update to be removed")
    checkpoint(old)
    finish(old, source)


def test_it_is_refused_at_once_when_the_old_job_is_cancelled(service, tmp_path):
    old, source = kept(service, tmp_path)
    with ThreadPoolExecutor() as threads:
        update = threads.submit(held_update, service.endpoint, source, tmp_path)
        wait_for((tmp_path / "asked").exists, "the update's SDK")
        old.result.cancel()
        with pytest.raises(RuntimeError, match="has ended"):
            update.result()


def test_a_copy_of_the_stream_does_not_take_it_for_an_earlier_run(service, tmp_path):
    _old, source = kept(service, tmp_path)
    with ThreadPoolExecutor() as threads:
        update = threads.submit(held_update, service.endpoint, source, tmp_path)
        wait_for((tmp_path / "asked").exists, "the update's SDK")
        entries = set(service.store.glob("streams/*"))
        copy = threads.submit(successor, service, source).result()
        (tmp_path / "go").touch()
        assert len(entries) == 2 and entries <= set(service.store.glob("streams/*"))
        copy.result.cancel()
        finish(update.result(), source)
