"""Data past the memory budget goes to disk, and comes back whole."""

import os
import subprocess
import zlib

import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms import trigger, userstate, window

from beam_sponge import JobError
from kit.cluster import Cluster
from kit.jobs import checkpoint
from kit.outputs import Collect, results
from kit.services import DurableService
from kit.sources import Burst

SMALL = "--memory=16M"
COUNT, SIZE = 6000, 10_000


def blob(n):
    return n.to_bytes(4) * (SIZE // 4)


def key_of(n):
    """Half of all values have one key."""
    return n % 2 and n % 200


def digest(key, blobs):
    return [key, sum(map(zlib.crc32, blobs))]


def expected():
    keys = sorted(set(map(key_of, range(COUNT))))
    return [digest(key, (blob(n) for n in range(COUNT) if key_of(n) == key)) for key in keys]


def pairs(numbers):
    return numbers | beam.Map(lambda n: (key_of(n), blob(n))).with_output_types(tuple[int, bytes])


def batch(pipeline):
    return pairs(pipeline | beam.Impulse() | beam.FlatMap(lambda _: range(COUNT)))


class Hoard(beam.DoFn):
    KEPT = userstate.BagStateSpec("kept", beam.coders.BytesCoder())
    END = userstate.TimerSpec("end", userstate.TimeDomain.WATERMARK)

    def process(self, element, kept=beam.DoFn.StateParam(KEPT), end=beam.DoFn.TimerParam(END)):
        kept.add(element[1])
        end.set(window.GlobalWindow().max_timestamp())

    @userstate.on_timer(END)
    def at_end(self, key=beam.DoFn.KeyParam, kept=beam.DoFn.StateParam(KEPT)):
        yield digest(key, kept.read())


def grouped(pairs):
    return pairs | beam.GroupByKey() | beam.MapTuple(digest)


def in_sessions(pairs):
    return grouped(pairs | beam.WindowInto(window.Sessions(1000)))


def in_state(pairs):
    return pairs | beam.ParDo(Hoard())


def as_side_input(pairs):
    keys = pairs.pipeline | beam.Create([key for key, _ in expected()])
    return keys | beam.Map(lambda key, side: digest(key, side[key]), beam.pvalue.AsMultiMap(pairs))


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("small"), SMALL) as cluster:
        cluster.add(SMALL)
        yield cluster


@pytest.mark.parametrize("holder", [grouped, in_sessions, in_state, as_side_input])
def test_a_batch_holds_several_times_its_memory(small, holder):
    pipeline = small.pipeline()
    assert_that(holder(batch(pipeline)), equal_to(expected()))
    run = small.run(pipeline)
    assert run.result.wait_until_finish() == "DONE"
    assert run.count("spilled_bytes") > COUNT * SIZE / 2


@pytest.mark.conformance
def test_spilled_state_is_in_checkpoints_and_moves_to_a_worker(tmp_path):
    with Cluster(tmp_path / "data", SMALL) as cluster:
        source, pipeline = Burst(tmp_path, COUNT, 2000, held=True), cluster.pipeline("--streaming")
        data = pairs(pipeline | source.read())
        never = trigger.Repeatedly(trigger.AfterCount(COUNT))
        at_end = {"trigger": never, "accumulation_mode": trigger.AccumulationMode.DISCARDING}
        in_state(data) | "State" >> beam.ParDo(Collect())
        grouped(data | beam.WindowInto(window.GlobalWindows(), **at_end)) | beam.ParDo(Collect())
        run = cluster.run(pipeline)
        source.begin()
        checkpoint(run, "read_home", COUNT // 2)
        cluster.restart()
        cluster.add(SMALL)
        # Half of the keys of both keyed tasks move, in one handover.
        checkpoint(run, "lanes_moved", 2)
        source.release()
        assert results(run) == sorted(2 * expected())
        assert run.count("spilled_bytes") > COUNT * SIZE


@pytest.fixture
def tiny_disk(tmp_path):
    if not os.environ.get("SPONGE_OFFLINE"):
        pytest.skip("mounting a small disk needs the namespace of ci/offline")
    (folder := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tiny", folder], check=True)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.parametrize("holder", [grouped, in_state])
def test_a_full_disk_fails_the_job_and_not_the_service(tiny_disk, holder):
    with DurableService(tiny_disk, SMALL) as service:
        pipeline = service.pipeline("--checkpoint_interval=0")
        holder(batch(pipeline))
        with pytest.raises(JobError, match=f"cannot be kept in {tiny_disk}.*Make room there"):
            pipeline.run().wait_until_finish()
        with service.pipeline() as pipeline:
            assert_that(pipeline | beam.Create([1]), equal_to([1]))


@pytest.mark.conformance
def test_a_full_store_keeps_its_last_checkpoint(tiny_disk, tmp_path):
    with DurableService(tmp_path / "data", f"--store={tiny_disk}") as service:
        source, pipeline = Burst(tmp_path, COUNT, 1000), service.pipeline("--streaming")
        in_state(pairs(pipeline | source.read())) | beam.ParDo(Collect())
        run = service.run(pipeline)
        source.begin()
        run.wait_until_it_says("No space left on device")
        subprocess.run(["mount", "-o", "remount,size=400m", tiny_disk], check=True)
        service.restart()
        assert results(run) == expected()
