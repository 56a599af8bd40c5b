"""Metrics, during a job and after it."""

import apache_beam as beam
from apache_beam.metrics import Metrics, monitoring_infos

from kit.jobs import metric
from kit.waiting import wait_for


def test_every_kind_is_combined_over_bundles(sponge):
    def measure(n):
        Metrics.counter("test", "counter").inc(n)
        Metrics.distribution("test", "distribution").update(n)
        Metrics.gauge("test", "gauge").set(42)
        Metrics.string_set("test", "string_set").add(f"s{n % 3}")
        Metrics.bounded_trie("test", "bounded_trie").add(("root", f"leaf{n % 2}"))

    with sponge.pipeline("--max_bundle_size=2") as p:
        p | beam.Create(range(1, 11)) | "Measure" >> beam.Map(measure)

    def values(kind):
        (found,) = metric(p.result, f"{kind}s", kind)
        assert found.key.step == "Measure"
        assert found.key.metric.namespace == "test"
        return found.attempted, found.committed

    assert values("counter") == (55, 55)
    for spread in values("distribution"):
        assert (spread.count, spread.sum, spread.min, spread.max) == (10, 55, 1, 10)
    assert [gauge.value for gauge in values("gauge")] == [42, 42]
    for strings in values("string_set"):
        assert strings == {"s0", "s1", "s2"}
    for trie in values("bounded_trie"):
        assert set(trie.flattened()) == {("root", "leaf0", False), ("root", "leaf1", False)}


def test_metrics_are_live(sponge, journal):
    def count(n):
        Metrics.counter("test", "counted").inc()
        return "key", n

    def wait(_):
        Metrics.counter("test", "waiting").inc()
        journal.wait_for("go")

    pipeline = sponge.pipeline()
    pipeline | beam.Create(range(5)) | beam.Map(count) | beam.GroupByKey() | beam.Map(wait)
    result = pipeline.run()
    try:
        (waiting,) = wait_for(
            lambda: metric(result, "counters", "waiting"), "an open bundle's count"
        )
        assert waiting.attempted == 1
        assert not waiting.committed
        assert [each.committed for each in metric(result, "counters", "counted")] == [5]
        assert result.state == "RUNNING"
    finally:
        journal.write("go")
    result.wait_until_finish()
    (waiting,) = metric(result, "counters", "waiting")
    assert (waiting.attempted, waiting.committed) == (1, 1)


def test_the_stock_client_reads_metrics(sponge):
    with sponge.stock_pipeline("--environment_type=LOOPBACK") as p:
        p | beam.Create(range(5)) | beam.Map(lambda _: Metrics.counter("test", "seen").inc())
    assert [each.committed for each in metric(p.result, "counters", "seen")] == [5]


def test_the_sdk_s_and_the_runner_s_own_metrics_are_reported(sponge):
    with sponge.pipeline() as p:
        p | beam.Create(range(5)) | beam.FlatMap(lambda n: [n] * 7) | beam.Map(abs)

    def totals(urn):
        infos = p.result.monitoring_infos()
        return [monitoring_infos.extract_counter_value(each) for each in infos if each.urn == urn]

    assert 35 in totals(monitoring_infos.ELEMENT_COUNT_URN)
    assert sum(totals("sponge:metric:stages_done:v1")) == sum(totals("sponge:metric:stages:v1")) > 0
    assert sum(totals("sponge:metric:elements:v1")) >= 5
