"""Every kind of stage gives the same results in functions, whatever happens to these."""

import itertools
import time

import apache_beam as beam
import pytest
from apache_beam.transforms import trigger, userstate, window

from kit.cloud import Cloud
from kit.cluster import Cluster
from kit.jobs import gauge
from kit.outputs import Collect, results
from kit.sources import Burst
from kit.waiting import wait_for
from kit.work import in_function, toil

RATE = 200


def sums_by_second(pipeline, source):
    (
        pipeline
        | source.read()
        | beam.Map(lambda n: (f"{n // RATE}/{n % 5}", n))
        | beam.WindowInto(window.FixedWindows(1))
        | beam.CombinePerKey(sum)
        | beam.ParDo(Collect())
    )


def expected_sums(count):
    seconds = range(0, count, RATE)
    return sorted(
        [f"{first // RATE}/{key}", sum(range(first + key, first + RATE, 5))]
        for first, key in itertools.product(seconds, range(5))
    )


def test_a_source_and_its_partial_combine_offload_and_the_job_scales_in_again(cloud, tmp_path):
    source, pipeline = Burst(tmp_path, 800, RATE, cost=0.012), cloud.pipeline()
    sums_by_second(pipeline, source)
    idle = Burst(tmp_path / "idle", 1, RATE, partitions=1)
    pipeline | "Idle" >> idle.read()
    run = cloud.start(pipeline, source)

    run.wait_until_it_says("The first offloaded bundle has committed.")
    assert "an hour" in run.said("Scaling from 0 to")[0]
    assert "use has been" in run.wait_until_it_says("to 0 functions")
    wait_for(lambda: cloud.open_invocations() == 0, "the functions to be released")
    (tmp_path / "idle").mkdir()
    idle.begin()

    assert results(run) == expected_sums(800)
    assert run.count("read_away") > 0
    assert run.count("read_away") + run.count("read_home") == 801
    # 1,769 MB at the list price.
    listed = run.count("function_milliseconds") * 0.0288 + run.count("function_invocations") * 0.2
    assert run.count("function_microdollars") == pytest.approx(listed, rel=0.01)


@pytest.mark.conformance
def test_a_source_with_one_restriction_is_cut_from_the_work_behind_it(cloud, tmp_path):
    source, pipeline = Burst(tmp_path, 1000, RATE, partitions=1), cloud.pipeline()
    (pipeline | source.read() | beam.Map(lambda n: toil("map", 0.015) or n) | beam.ParDo(Collect()))
    run = cloud.start(pipeline, source)
    assert results(run) == list(range(1000))
    # Fused, each element would be mapped where it was read.
    assert run.count("map_away") > 0 and run.count("map_away") != run.count("read_away")


class RunningTotals(beam.DoFn):
    SEEN = userstate.BagStateSpec("seen", beam.coders.VarIntCoder())
    END = userstate.TimerSpec("end", userstate.TimeDomain.WATERMARK)

    def __init__(self, cost):
        self._cost = cost

    def process(
        self,
        element,
        seen=beam.DoFn.StateParam(SEEN),
        end=beam.DoFn.TimerParam(END),
        within=beam.DoFn.WindowParam,
    ):
        toil("state", self._cost)
        key, n = element
        yield [key, "element", len(list(seen.read()))]
        seen.add(n)
        end.set(within.max_timestamp())

    @userstate.on_timer(END)
    def at_end(self, key=beam.DoFn.KeyParam, seen=beam.DoFn.StateParam(SEEN)):
        yield [key, "total", sum(seen.read())]


def running_totals(pipeline, source, keys=20, cost=0.01):
    (
        pipeline
        | source.read()
        | beam.Map(lambda n: (n % keys, n)).with_output_types(tuple[int, int])
        | beam.ParDo(RunningTotals(cost))
        | beam.ParDo(Collect())
    )


def expected_totals(count, keys=20):
    counts = [[n % keys, "element", n // keys] for n in range(count)]
    return sorted(counts + [[key, "total", sum(range(key, count, keys))] for key in range(keys)])


def test_a_stateful_dofn_offloads_with_its_state_on_the_vm(cloud, tmp_path):
    source, pipeline = Burst(tmp_path, 1200, RATE), cloud.pipeline()
    running_totals(pipeline, source)
    run = cloud.start(pipeline, source)
    assert results(run) == expected_totals(1200)
    assert run.count("state_away") > 0 and run.count("state_home") > 0


@pytest.mark.timeout(300)
def test_a_stateful_dofn_offloads_from_several_workers_at_once(cloud, tmp_path):
    count, keys, logs = 15 * RATE, 60, [tmp_path / f"worker-{n}.log" for n in range(2)]

    def functions_joined():
        return [log.read_text().count("A function has joined") for log in logs]

    with Cluster(tmp_path / "data", f"--local-cloud={cloud.address}") as cluster:
        for log in logs:
            cluster.add_logged(log)
        source = Burst(tmp_path, count, RATE, held=True)
        functions = ["--warm_functions=6", "--max_functions=6"]
        pipeline = cluster.pipeline("--streaming", "--max_slots=3", *functions)
        # Twice what the three slots can do, and all of it in the stateful stage.
        running_totals(pipeline, source, keys, cost=6 / RATE)
        run = cluster.run(pipeline)
        wait_for(lambda: gauge(run, "workers") == 2, "the job to have both workers")
        # Functions that only warm up must not count.
        run.wait_until_it_says("warm.")
        wait_for(lambda: cloud.open_invocations() == 0, "the warm functions to be released")
        wait_for(lambda: not gauge(run, "offloading_workers"), "the workers to have no functions")
        before = functions_joined()

        source.begin()
        wait_for(lambda: (gauge(run, "offloading_workers") or 0) >= 2, "two workers to offload")
        source.release()
        assert results(run) == expected_totals(count, keys)
        assert all(now > then for now, then in zip(functions_joined(), before, strict=True))
        assert run.count("state_away") > 0 and run.count("state_home") > 0
        assert run.count("state_away") + run.count("state_home") == count
        assert run.count("rollbacks") == 0


@pytest.mark.conformance
def test_the_work_behind_a_join_offloads_and_reads_side_inputs(cloud, tmp_path):
    source, pipeline = Burst(tmp_path, 1000, RATE), cloud.pipeline()
    numbers = pipeline | source.read() | beam.WindowInto(window.FixedWindows(1))
    sides = {
        name: numbers | name >> beam.Map(lambda n, by: (n, n * by), by)
        for name, by in [("double", 2), ("triple", 3)]
    }
    largest = beam.pvalue.AsSingleton(numbers | beam.CombineGlobally(max).without_defaults())

    def join(pair, largest):
        toil("join", 0.012)
        return [pair[0], *pair[1]["double"], *pair[1]["triple"], largest]

    sides | beam.CoGroupByKey() | beam.Map(join, largest) | beam.ParDo(Collect())
    run = cloud.start(pipeline, source)
    assert results(run) == [[n, 2 * n, 3 * n, n // RATE * RATE + RATE - 1] for n in range(1000)]
    assert run.count("join_away") > 0


@pytest.mark.conformance
def test_the_panes_of_a_key_are_processed_in_order(cloud, tmp_path, journal):
    source, pipeline = Burst(tmp_path, 1000, RATE), cloud.pipeline("--latency_target=0.4")

    def note(group, pane=beam.DoFn.PaneInfoParam):
        toil("pane", 0.02)
        journal.write([group[0], pane.index])
        return group[1]

    (
        pipeline
        | source.read()
        | beam.Map(lambda n: (n % 25, n))
        | beam.WindowInto(
            window.GlobalWindows(),
            trigger=trigger.Repeatedly(trigger.AfterCount(1)),
            accumulation_mode=trigger.AccumulationMode.DISCARDING,
        )
        | beam.GroupByKey()
        | beam.FlatMap(note)
        | beam.ParDo(Collect())
    )
    run = cloud.start(pipeline, source)
    assert results(run) == list(range(1000))
    assert run.count("pane_away") > 0
    for key in range(25):
        panes = [index for of, index in journal.read() if of == key]
        assert panes == list(range(len(panes)))


class SlowSessions(window.Sessions):
    """Only the SDK can merge these."""

    def __init__(self, journal):
        super().__init__(0.5)
        self._journal = journal

    def merge(self, context):
        time.sleep(0.012)
        self._journal.write(in_function())
        super().merge(context)

    def to_runner_api_parameter(self, context):
        return window.WindowFn.to_runner_api_parameter(self, context)


@pytest.mark.conformance
def test_custom_windows_are_merged_in_functions(cloud, tmp_path, journal):
    source, pipeline = Burst(tmp_path, 1200, RATE), cloud.pipeline()
    (
        pipeline
        | source.read()
        | beam.Map(lambda n: (n // 400 * 80 + n % 80, n))
        | beam.WindowInto(SlowSessions(journal))
        | beam.CombinePerKey(sum)
        | beam.ParDo(Collect())
    )
    run = cloud.start(pipeline, source)
    firsts = {key: key // 80 * 400 + key % 80 for key in range(240)}
    assert results(run) == [[key, sum(range(n, n + 400, 80))] for key, n in firsts.items()]
    assert True in journal.read()


@pytest.mark.parametrize(
    "kind",
    [
        "kill",
        *(pytest.param(k, marks=pytest.mark.conformance) for k in ["freeze", "slow", "timeout"]),
    ],
)
def test_a_function_that_is_struck_changes_no_result(cloud, tmp_path, kind):
    source = Burst(tmp_path, 1200, RATE, cost=0.005)
    pipeline = cloud.pipeline("--bundle_retries=0", "--warm_functions=3")
    running_totals(pipeline, source)
    run = cloud.start(pipeline, source)
    wait_for(lambda: run.count("state_away"), "state to be used in a function")
    struck = []
    while not beam.runners.runner.PipelineState.is_terminal(run.result.state):
        struck.append(cloud.call("POST", "strike", {"kind": kind, "seconds": 5})["sandbox"])
        time.sleep(1)
    assert results(run) == expected_totals(1200)
    assert struck[0] is not None


def test_an_invocation_that_runs_twice_works_once(cloud, tmp_path):
    cloud.call("PUT", "faults", {"duplicate": True})
    source, pipeline = Burst(tmp_path, 600, RATE, cost=0.015), cloud.pipeline()
    sums_by_second(pipeline, source)
    run = cloud.start(pipeline, source)
    assert results(run) == expected_sums(600)
    assert not run.said("No further function")


@pytest.mark.conformance
def test_a_function_hands_its_work_back_before_its_time_limit(tmp_path):
    with Cloud("--time-limit=9") as cloud:
        source = Burst(tmp_path, 3000, RATE, cost=0.01)
        pipeline = cloud.pipeline("--warm_functions=3")
        sums_by_second(pipeline, source)
        run = cloud.start(pipeline, source)
        assert results(run) == expected_sums(3000)
        wait_for(lambda: cloud.open_invocations() == 0, "the functions to be released")
        ledger = cloud.call("GET", "invocations")
        assert {each["outcome"] for each in ledger} == {"ok"}
        assert max(each["end"] - each["start"] for each in ledger) >= 6


def test_code_that_fails_only_in_functions_stays_on_the_vm(cloud, tmp_path):
    source = Burst(tmp_path, 400, RATE, cost=0.012)
    pipeline = cloud.pipeline("--bundle_retries=0")

    def needs_the_vm(n):
        if in_function():
            raise OSError("no such database")
        return n

    pipeline | source.read() | "Look up" >> beam.Map(needs_the_vm) | beam.ParDo(Collect())
    run = cloud.start(pipeline, source)
    assert results(run) == list(range(400))
    warning = run.wait_until_it_says("keep failing in functions")
    assert "Look up" in warning and "no such database" in warning
