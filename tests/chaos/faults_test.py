"""Seeded faults against a stream with every kind of state, in a folder and in SeaweedFS's S3.

The stream is in a burst throughout, checkpoints five times a second, and its workers come and go.
"""

import contextlib
import random
import time
from collections import Counter

import pytest

from beam_sponge import transforms as native
from chaos.faults import Faults
from kit.cluster import Cluster
from kit.jobs import has_contact
from kit.network import Network
from kit.outputs import results
from kit.programs import server
from kit.rows import SALES, expect, sales
from kit.s3 import SeaweedFs
from kit.services import Service
from kit.sources import Burst
from kit.stateful import RATE, every_kind_of_state, expected_of_every_kind
from kit.waiting import wait_for

pytestmark = [pytest.mark.chaos, pytest.mark.timeout(600)]

FAULTS = 26


@pytest.mark.parametrize("seed", range(8))
def test_no_fault_loses_or_doubles_an_element(tmp_path, seed):
    rng, faults = random.Random(seed), Counter()
    with contextlib.ExitStack() as stack:
        enter, flags, env, s3 = stack.enter_context, [], {}, None
        if seed % 2:
            s3 = enter(SeaweedFs(tmp_path / "weed"))
            flags, env = ["--store=s3://sponge/some/prefix"], s3.env
        cloud = enter(server("local-cloud"))
        network, flags = enter(Network()), [f"--local-cloud={cloud}", *flags]
        service = enter(Cluster(tmp_path / "data", *flags, env=env, network=network))
        for _ in range(2):
            service.add()

        # Reading takes more than the three slots, so the job offloads.
        count = 60 * RATE
        source = Burst(tmp_path, count, RATE, cost=0.016, held=True)
        limits = ["--warm_functions=2", "--max_functions=2", "--bundle_retries=100"]
        pipeline = service.pipeline("--streaming", "--max_slots=3", *limits)
        every_kind_of_state(pipeline, source)
        run = service.run(pipeline)
        source.begin()

        kinds = Faults(rng, service, network, cloud, s3).menu()
        while faults.total() < FAULTS:
            time.sleep(rng.uniform(0, 2.5))
            fault = rng.choice(kinds)
            faults[fault.__name__] += fault()
        source.release()
        wait_for(lambda: has_contact(run), "the service")
        assert results(run) == expected_of_every_kind(count)
        assert run.count("read_home") + run.count("read_away") == count
        names = ["checkpoints", "rollbacks", "lanes_moved", "worker_steps", "offloaded_bundles"]
        print(dict(+faults), {name: run.count(name) for name in names})


def test_native_files_are_written_to_s3_and_read_back(tmp_path):
    with SeaweedFs(tmp_path / "s3") as s3, Service(env=s3.env) as service:
        with service.pipeline() as p:
            rows = sales(p)
            for form in ("csv", "parquet"):
                rows | form >> native.WriteFiles(f"s3://sponge/{form}/sales", form)
        with service.pipeline() as p:
            schema = "at BIGINT, item VARCHAR, units BIGINT"
            expect(p | native.ReadCsv("s3://sponge/csv/*", schema), SALES, "Csv")
            expect(p | native.ReadParquet("s3://sponge/parquet/sales-*"), SALES, "Parquet")
            expect(p | "Folder" >> native.ReadParquet("s3://sponge/parquet"), SALES, "InFolder")
