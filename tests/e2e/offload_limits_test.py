"""What stays out of functions, by a hint or because it hangs there, and what a slow one costs."""

import socket
import time

import apache_beam as beam
import pytest

import beam_sponge.hints  # noqa: F401
from kit.cloud import Cloud
from kit.outputs import Collect, results
from kit.sources import Burst
from kit.waiting import wait_for
from kit.work import in_function, toil

RATE = 200


def test_a_hint_keeps_one_transform_on_the_vm(cloud, tmp_path):
    source, pipeline = Burst(tmp_path, 800, RATE, cost=0.012), cloud.pipeline()
    kept = beam.Map(lambda n: toil("kept", 0.003) or n).with_resource_hints(keep_on_vm=True)
    pipeline | source.read() | kept | beam.ParDo(Collect())
    run = cloud.start(pipeline, source)
    assert results(run) == list(range(800))
    assert run.count("read_away") > 0 and run.count("kept_home") == 800
    assert not run.said("never offloads")
    assert 0 < run.count("warm_pool_microdollars") < run.count("function_microdollars")


@pytest.mark.conformance
@pytest.mark.timeout(300)
def test_a_stage_that_hangs_with_no_route_stays_on_the_vm(cloud, tmp_path):
    def look_up(n, address):
        while True:
            try:
                socket.create_connection(address).close()
                return n
            except OSError:
                time.sleep(0.1)

    cloud.call("PUT", "faults", {"no_route": True})
    source, pipeline = Burst(tmp_path, 1500, RATE, cost=0.01), cloud.pipeline()
    with socket.create_server(("127.0.0.1", 0), backlog=2000) as database:
        found = pipeline | source.read() | "Look up" >> beam.Map(look_up, database.getsockname())
        found | beam.ParDo(Collect())
        run = cloud.start(pipeline, source)
        assert results(run) == list(range(1500))
    assert "Look up" in run.wait_until_it_says("keep hanging in functions")
    assert run.count("read_away") == 0


class HangsInFunctions(beam.DoFn):
    def setup(self):
        while in_function():
            time.sleep(1)

    def process(self, n):
        yield n


@pytest.mark.conformance
def test_a_setup_that_hangs_in_functions_is_named_and_stops_billing(tmp_path):
    # Of 10 GB, so that the allowance is soon spent.
    with Cloud("--memory-mb=10240") as cloud:
        source = Burst(tmp_path, 1000, RATE, cost=0.01)
        pipeline = cloud.pipeline("--sdk_start_timeout=30", "--warm_functions=3")
        pipeline | source.read() | beam.ParDo(HangsInFunctions()) | beam.ParDo(Collect())
        run = cloud.run(pipeline)
        warning = run.wait_until_it_says("None has set up the job's code")
        assert "setup()" in warning and "the next is tried in" in warning
        wait_for(lambda: cloud.open_invocations() == 0, "the functions to be released")
        invocations = len(cloud.call("GET", "invocations"))
        source.begin()
        assert results(run) == list(range(1000))
        assert len(cloud.call("GET", "invocations")) == invocations
        assert run.count("function_microdollars") < 15_000


def test_a_straggler_is_hedged_on_the_vm_and_counts_once(cloud, tmp_path, journal):
    def work(n):
        toil("work", 0.012)
        if in_function() and journal.first_time("straggler"):
            journal.write(n)
            # Until the VM has done the same element. Without a hedge, the function is given up.
            journal.wait_for(["done", n])
        elif journal.read()[:1] == [n]:
            journal.write(["done", n])
        return n

    source, pipeline = Burst(tmp_path, 1200, RATE), cloud.pipeline("--warm_functions=3")
    pipeline | source.read() | beam.Reshuffle() | beam.Map(work) | beam.ParDo(Collect())
    run = cloud.start(pipeline, source)
    assert results(run) == list(range(1200))
    assert len(journal.read()) == 2 and run.count("work_away") + run.count("work_home") == 1200
    assert run.count("hedged_bundles") >= 1
