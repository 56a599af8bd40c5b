"""Seeded runs of the inverted index, with shuffled arrival, different sizes, offload and kills."""

import contextlib
import random
import signal
import time
from collections import Counter

import pytest

from kit.cloud import call
from kit.cluster import Cluster
from kit.deterministic import RATE, all_that_minds_order, digest, documents, expected_changes
from kit.jobs import has_contact
from kit.outputs import results
from kit.programs import server
from kit.sources import Burst
from kit.waiting import wait_for

pytestmark = [pytest.mark.chaos, pytest.mark.timeout(3600)]

COUNT = 400


def one_run(folder, seed, is_deterministic, seen):
    rng = random.Random(seed)
    kind = ("kill_service", "kill_worker", "offload")[seed % 3]
    flags = [f"--max_bundle_size={rng.choice([20, 100, 10_000])}", "--bundle_retries=100"]
    if is_deterministic:
        strategy = rng.choice(["buffer", "speculate"])
        flags += ["--deterministic", f"--deterministic_strategy={strategy}"]
    folder.mkdir()
    with contextlib.ExitStack() as stack:
        cloud = stack.enter_context(server("local-cloud")) if kind == "offload" else None
        service = stack.enter_context(Cluster(folder, *[f"--local-cloud={cloud}"] * bool(cloud)))
        worker = service.add() if kind == "kill_worker" else None
        source = Burst(folder, COUNT, RATE, rng.randint(2, 5), 0.025 if cloud else 0, held=True)
        limits = ["--warm_functions=1", "--max_functions=1", f"--max_slots={rng.randint(1, 3)}"]
        pipeline = service.pipeline("--streaming", *limits, *flags)
        all_that_minds_order(documents(pipeline, source, seed))
        run = service.run(pipeline)
        source.begin()
        wait_for(lambda: run.count("offloaded_bundles" if cloud else "result_count"), "the job")
        time.sleep(rng.uniform(0, 0.5))
        if cloud:
            call(cloud, "POST", "strike", {"kind": "kill"})
        elif worker:
            service.remove(worker, signal.SIGKILL)
        else:
            service.restart(slots=rng.randint(1, 2))
        source.release()
        wait_for(lambda: has_contact(run), "the service")
        found = results(run)
        names = ["rollbacks", "offloaded_bundles", "speculated_elements", "replayed_elements"]
        seen.update({name: run.count(name) for name in [*names, "late_elements"]})
        return found


def test_fifty_runs_give_one_output(tmp_path):
    seen, digests = Counter(), set()
    for seed in range(50):
        found = one_run(tmp_path / str(seed), seed, True, seen)
        assert [it for it in found if it[0].startswith("w")] == sorted(expected_changes(COUNT)), (
            seed
        )
        digests.add(digest(found))
        assert len(digests) == 1, seed
    print(dict(seen))
    assert seen["offloaded_bundles"] and seen["replayed_elements"] and not seen["late_elements"]


def test_without_the_mode_they_differ(tmp_path):
    runs = [one_run(tmp_path / str(seed), seed, False, Counter()) for seed in range(3)]
    assert len({digest(found) for found in runs}) == 3
