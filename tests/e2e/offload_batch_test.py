"""A batch offloads if it asks to, under its caps, and says what that has cost."""

import re
import time

import apache_beam as beam
import pytest
from apache_beam.transforms import userstate

from kit.cloud import Cloud, call
from kit.cluster import Cluster
from kit.outputs import Collect, results
from kit.programs import server
from kit.sources import Offsets
from kit.waiting import wait_for
from kit.work import in_function, toil

COUNT, COST = 400, 0.05


def waits(pipeline, count=COUNT):
    return pipeline | beam.Create(range(count)) | beam.Map(lambda n: toil("wait", COST) or n)


def test_a_batch_that_does_not_ask_invokes_nothing(cloud):
    before, pipeline = cloud.call("GET", "invocations"), cloud.batch()
    waits(pipeline, 180) | beam.ParDo(Collect())
    run = cloud.run(pipeline)
    assert results(run) == list(range(180))
    assert cloud.call("GET", "invocations") == before and not run.said("The batch took")


def test_a_batch_that_asks_keeps_to_its_cap_and_ends_with_its_bill(cloud):
    before, pipeline = len(cloud.call("GET", "invocations")), cloud.batch("--max_functions=2")
    keyed = waits(pipeline) | beam.Map(lambda n: (n % 3, n))
    keyed | beam.CombinePerKey(sum) | beam.ParDo(Collect())
    run = cloud.run(pipeline)
    assert results(run) == [[key, sum(range(key, COUNT, 3))] for key in range(3)]
    assert run.count("wait_away") > 0 and run.count("wait_away") + run.count("wait_home") == COUNT

    dollars = float(re.search(r"cost \$(\S+)\. ", run.wait_until_it_says("The batch took"))[1])
    assert dollars == pytest.approx(run.count("function_microdollars") / 1e6, abs=1e-4)
    assert dollars > 0 and run.count("warm_pool_invocations") == 0
    wait_for(lambda: cloud.open_invocations() == 0, "the functions to be released")
    ledger = cloud.call("GET", "invocations")[before:]
    assert max(sum(a["start"] <= b["start"] < a["end"] for a in ledger) for b in ledger) == 2


class Count(beam.DoFn):
    def process(self, _, tracker=beam.DoFn.RestrictionParam(Offsets(COUNT, lambda _: True))):
        n = tracker.current_restriction().start
        while tracker.try_claim(n):
            toil("read", COST)
            yield n
            n += 1


def test_one_restriction_splits_as_functions_arrive_and_outlives_their_loss(cloud):
    pipeline = cloud.batch("--max_functions=2", "--bundle_retries=0")
    pipeline | beam.Impulse() | beam.ParDo(Count()) | beam.ParDo(Collect())
    run = cloud.run(pipeline)
    wait_for(lambda: run.count("function_milliseconds") > 8000, "functions to work")
    assert cloud.call("POST", "strike", {"kind": "kill"})["sandbox"]
    assert results(run) == list(range(COUNT))
    assert run.count("read_away") > 0


class Number(beam.DoFn):
    SEEN = userstate.CombiningValueStateSpec("seen", sum)

    def process(self, pair, seen=beam.DoFn.StateParam(SEEN)):
        toil("state", COST)
        yield [pair[0], seen.read()]
        seen.add(1)


@pytest.mark.conformance
def test_a_bounded_stateful_dofn_offloads_by_key(cloud):
    pipeline, count = cloud.batch("--max_functions=3"), 2 * COUNT
    pairs = pipeline | beam.Create([(n % 40, n) for n in range(count)])
    pairs | beam.ParDo(Number()) | beam.ParDo(Collect())
    run = cloud.run(pipeline)
    assert results(run) == sorted([n % 40, n // 40] for n in range(count))
    assert run.count("state_away") > 0


@pytest.mark.conformance
def test_a_bounded_bundle_that_hangs_in_a_function_comes_back(cloud):
    pipeline = cloud.batch("--max_functions=1")
    stuck = waits(pipeline) | beam.Map(lambda n: time.sleep(3600 * in_function()) or n)
    stuck | beam.ParDo(Collect())
    run = cloud.run(pipeline)
    assert results(run) == list(range(COUNT))
    assert run.count("wait_home") == COUNT and run.said("keep hanging in functions")


@pytest.mark.conformance
def test_a_stage_that_is_too_large_for_a_function_stays_on_the_vm():
    def hoard(n):
        ballast = b"x" * (in_function() << 29)
        time.sleep(in_function() * 60)
        return n + len(ballast)

    with Cloud("--memory-mb=400") as cloud:
        pipeline = cloud.batch("--max_functions=1")
        waits(pipeline, 2 * COUNT) | beam.Map(hoard) | beam.ParDo(Collect())
        run = cloud.run(pipeline)
        assert results(run) == list(range(2 * COUNT))
        assert "memory" in run.wait_until_it_says("keep taking their functions down")
        assert [each["outcome"] for each in cloud.call("GET", "invocations")].count("crashed") == 3


@pytest.mark.conformance
def test_a_long_batch_rents_vms_that_are_cheaper_under_the_cap_on_dollars(tmp_path):
    vms = ["--ec2-template=small", "--vm-slots=2", "--vm-price=0.01"]
    with (
        server("local-cloud", "--boot-time=1") as cloud,
        Cluster(tmp_path / "data", f"--local-cloud={cloud}", *vms) as service,
    ):
        # Two functions, or one and a VM.
        pipeline = service.pipeline("--max_functions=9", "--max_dollars_per_hour=0.21")
        waits(pipeline, 4 * COUNT) | beam.ParDo(Collect())
        run = service.run(pipeline)
        assert results(run) == list(range(4 * COUNT))
        assert run.said("cheaper than functions") and run.count("worker_steps") > 0
        (vm,), ledger = call(cloud, "GET", "vms"), call(cloud, "GET", "invocations")
        later = vm["start"] + 0.5
        assert sum(each["start"] <= later < (each["end"] or later + 1) for each in ledger) <= 1
