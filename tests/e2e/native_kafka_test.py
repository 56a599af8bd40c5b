"""The Kafka transforms, against a real broker."""

import contextlib
import json
import re
import time

import apache_beam as beam
import pytest
from apache_beam.io.kafka import ReadFromKafka, WriteToKafka

import inverted_index
from beam_sponge import transforms as native
from kit.deterministic import expected_changes, text
from kit.jobs import count, job_log, metric
from kit.kafka import PASSWORD, USER, Broker, numbers
from kit.rows import expect
from kit.services import DurableService
from kit.waiting import wait_for

pytestmark = pytest.mark.timeout(240)


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with contextlib.closing(Broker(tmp_path_factory.mktemp("kafka"))) as broker:
        yield broker


def secure(broker, **more):
    tls = {"security.protocol": "SASL_SSL", "ssl.ca.location": str(broker.certificate)}
    return {**tls, "sasl.mechanism": "PLAIN", **more}


def test_a_bounded_read_over_tls_names_bad_records(sponge, broker):
    topic = broker.topic()
    broker.send(topic, [*numbers([1]), "oops", *numbers([2])], partition=1)
    properties = secure(broker, **{"sasl.username": USER, "sasl.password": PASSWORD})
    with sponge.pipeline() as p:
        outputs = p | native.ReadKafka(
            broker.secure_address,
            topic,
            schema="n INT",
            bounded=True,
            properties=properties,
            error_output="bad",
        )
        expect(outputs["output"], [(1,), (2,)])
        origins = outputs["bad"] | native.Functor(["origin", "record"])
        expect(origins, [(f'topic "{topic}", partition 1, offset 1', "oops")], "Bad")


def test_a_missing_topic_is_named(sponge, broker):
    with pytest.raises(Exception, match=r'"nowhere".*Unknown topic'), sponge.pipeline() as p:
        p | native.ReadKafka(broker.address, "nowhere")


@pytest.mark.conformance
def test_a_wrong_password_is_named(sponge, broker):
    properties = secure(broker, **{"sasl.username": USER, "sasl.password": "guess"})
    with pytest.raises(Exception, match="Invalid username or password"), sponge.pipeline() as p:
        p | native.ReadKafka(broker.secure_address, "any", properties=properties)


def test_windows_close_despite_idle_and_new_partitions(sponge, broker):
    source, sink = broker.topic(), broker.topic()
    broker.send(source, numbers([1, 2]), partition=0, timestamp=5000)
    p, so_far = sponge.pipeline("--streaming"), broker.follow(sink)
    (
        p
        | native.ReadKafka(
            broker.address,
            source,
            schema="n INT",
            max_delay_seconds=0,
            idle_seconds=3,
            group="sums",
        )
        | beam.WindowInto(beam.window.FixedWindows(1))
        | native.Aggregate("sum(n) AS total")
        | native.WriteKafka(broker.address, sink, value="total")
    )
    p.run()
    wait_for(lambda: so_far() == [(None, b"3")], "the first window")
    broker.grow(source, 3)
    broker.send(source, numbers([7]), partition=2, timestamp=int(time.time() * 1000) + 3000)
    wait_for(lambda: so_far() == [(None, b"3"), (None, b"7")], "the new partition")
    wait_for(lambda: broker.committed("sums", source) == 2, "the offsets of the group")


def test_beams_own_transforms_need_no_jvm(sponge, broker):
    source, sink = broker.topic(), broker.topic()
    broker.send(source, [b"a", b"b"], key=b"k", headers={"h": b"v"})
    login = f'PlainLoginModule required username="{USER}" password="{PASSWORD}";'
    config = secure(
        broker, **{"sasl.jaas.config": login, "bootstrap.servers": broker.secure_address}
    )
    settings = {
        "consumer_config": {**config, "auto.offset.reset": "earliest"},
        "topics": [source],
        "max_num_records": 2,
        "expansion_service": sponge.endpoint,
    }
    with sponge.pipeline() as p:
        pairs = p | ReadFromKafka(**settings)
        upper = pairs | beam.MapTuple(lambda k, v: (k, v.upper())).with_output_types(
            tuple[bytes, bytes]
        )
        upper | WriteToKafka(config, sink, expansion_service=native.ExpansionService())
        whole = p | "Whole" >> ReadFromKafka(**settings, with_metadata=True)
        found = whole | beam.Map(lambda it: (it.offset, it.value, *it.headers[0]))
        expect(found, [(0, b"a", "h", b"v"), (1, b"b", "h", b"v")])
    so_far = broker.follow(sink)
    wait_for(lambda: so_far() == [(b"k", b"A"), (b"k", b"B")], "both records")


def stock_read(sponge, broker, topic, config, **settings):
    config = {"bootstrap.servers": broker.address, **config}
    return ReadFromKafka(config, [topic], expansion_service=sponge.endpoint, **settings)


def test_tombstones_and_weaker_acks_fail_nothing(sponge, broker):
    source, sink = broker.topic(1), broker.topic(1)
    broker.send(source, [*numbers([1]), None, *numbers([2])], key=b"k")
    with sponge.pipeline() as p:
        rows = p | native.ReadKafka(broker.address, source, schema="n INT", bounded=True)
        for name, properties, id in [
            ("acks", {"acks": "1"}, None),
            ("alias", {"request.required.acks": "1"}, None),
            ("retries", {"retries": "0"}, None),
            ("once", {"acks": "1", "transaction.timeout.ms": "30000"}, sink),
        ]:
            settings = {"key": f"'{name}'", "properties": properties, "transactional_id": id}
            rows | name >> native.WriteKafka(broker.address, sink, value="n", **settings)
        pairs = p | stock_read(sponge, broker, source, {}, start_read_time=0, max_num_records=3)
        config = {"bootstrap.servers": broker.address, "acks": "1"}
        pairs | WriteToKafka(config, sink, expansion_service=sponge.endpoint)
    assert count(p.result, "tombstones") == 1
    expected = {(key, n) for key in (b"acks", b"alias", b"retries", b"once") for n in (b"1", b"2")}
    expected |= {(b"k", b'{"n": 1}'), (b"k", None), (b"k", b'{"n": 2}')}
    so_far = broker.follow(sink, 1)
    wait_for(lambda: {*so_far()} == expected, "all records")


def test_records_have_the_time_at_which_they_are_sent(sponge, broker):
    source, sink, started = broker.topic(1), broker.topic(1), int(time.time() * 1000)
    old, far_ahead = 5000, started + 86_400_000
    broker.send(source, numbers([old, far_ahead]))
    with sponge.pipeline() as p:
        rows = p | native.ReadKafka(
            broker.address, source, schema="n BIGINT", timestamp="n", bounded=True
        )
        rows | native.WriteKafka(broker.address, sink, key="'sent'")
        rows | "Once" >> native.WriteKafka(
            broker.address, sink, key="'sent'", transactional_id=sink
        )
        kept = native.WriteKafka(broker.address, sink, key="'kept'", keep_event_time=True)
        rows | native.Functor(filter=f"n = {old}") | "Kept" >> kept
    so_far = broker.follow(sink, 1, lambda it: (it.key(), it.timestamp()[1]))
    wait_for(lambda: len(so_far()) == 5, "all records")
    kept, *sent = sorted(so_far())
    assert kept == (b"kept", old)
    assert all(started <= at <= time.time() * 1000 for _, at in sent)


def test_an_expired_group_offset_follows_auto_offset_reset(sponge, broker):
    topic = broker.topic(1)
    broker.send(topic, numbers(range(5)))
    for group, offset in {"earliest": 1, "latest": 1, "stock": 1, "unset": 1, "past": 99}.items():
        broker.commit(group, topic, offset)
    broker.expire(topic, before=3)

    def read(group, **properties):
        settings = {"schema": "n INT", "bounded": True, "group": group, "properties": properties}
        return group >> native.ReadKafka(broker.address, topic, **settings)

    earliest, latest = ({"auto.offset.reset": it} for it in ("earliest", "latest"))
    with sponge.pipeline() as p:
        expect(p | read("earliest", **earliest), [(3,), (4,)])
        expect(p | read("past", **earliest), [(3,), (4,)], "Past")
        expect(p | read("latest", **latest), [], "Latest")
        config = {"group.id": "stock", **earliest}
        pairs = p | stock_read(sponge, broker, topic, config, max_num_records=2)
        expect(pairs, [(None, b'{"n": 3}'), (None, b'{"n": 4}')], "Stock")
    assert count(p.result, "skipped_offsets") == 2 + 4 + 2
    assert broker.committed("past", topic) == 5
    refusal = pytest.raises(Exception, match=r"no longer has offset 1.*auto\.offset\.reset")
    with refusal, sponge.pipeline() as p:
        p | read("unset")


def test_group_offsets_never_go_backwards(sponge, broker):
    topic = broker.topic(1)
    broker.send(topic, numbers(range(5)))
    again = {"start_read_time": 0, "max_num_records": 2, "commit_offset_in_finalize": True}
    with sponge.pipeline() as p:
        for group, offset in {"ahead": 4, "behind": 1}.items():
            broker.commit(group, topic, offset)
            p | group >> stock_read(sponge, broker, topic, {"group.id": group}, **again)
    assert [broker.committed(group, topic) for group in ("ahead", "behind")] == [4, 2]


def test_late_rows_are_counted_and_logged(sponge, broker):
    source, sink, late = broker.topic(1), broker.topic(1), 3267
    p, so_far = sponge.pipeline("--streaming"), broker.follow(sink, 1)
    rows = p | native.ReadKafka(broker.address, source, schema="n INT", max_delay_seconds=0)
    seconds = rows | "Seconds" >> beam.WindowInto(beam.window.FixedWindows(1))
    minutes = rows | "Minutes" >> beam.WindowInto(beam.window.FixedWindows(60))
    takers = {
        "Brief": (seconds, native.Aggregate("count(*) AS c", group_by="n % 50")),
        "Long": (minutes, native.Aggregate("count(*) AS c")),
        "Whole": (seconds, native.Sql("SELECT n FROM PCOLLECTION ORDER BY n LIMIT 1")),
        "Ordered": (seconds, native.Aggregate("count(*) AS c", count=1)),
    }
    for name, (windowed, taker) in takers.items():
        windowed | name >> taker | f"Write{name}" >> native.WriteKafka(broker.address, sink)
    broker.send(source, numbers([0]), timestamp=100_000)
    broker.send(source, numbers([0]), timestamp=200_000)
    result = p.run()
    wait_for(lambda: len(so_far()) == len(takers), "the first windows")
    for part in (range(1000), range(1000, late)):
        broker.send(source, numbers(part), timestamp=5000)
        wait_for(
            lambda part=part: count(result, "dropped_late_elements") == part.stop * len(takers),
            "drops",
        )
    result.drain()
    result.wait_until_finish()
    assert {each.committed for each in metric(result, "counters", "dropped_late_elements")} == {
        late
    }
    warnings = re.findall(r'"(\w+)/[^"]*" has dropped (\d+) late row', job_log(sponge, result))
    for name in takers:
        assert sum(int(rows) for taker, rows in warnings if taker == name) == late


@pytest.mark.parametrize(
    ("mode", "before", "expected"),
    [([], [0], [0, 1, 2, 3, 1, 2, 3, 4]), (["--deterministic"], [], [1, 2, 3, 4])],
    ids=["usual", "deterministic"],
)
def test_an_older_savepoint_keeps_its_transactional_id(broker, tmp_path, mode, before, expected):
    source, sink = broker.topic(1), broker.topic(1)
    so_far = broker.follow(sink, 1, lambda it: int(it.value()))

    def start(*flags):
        p = service.pipeline("--streaming", *mode, *flags)
        settings = {"schema": "n BIGINT", "timestamp": "n", "max_delay_seconds": 0}
        (
            p
            | native.ReadKafka(broker.address, source, **settings)
            | native.Functor(["n"], filter="n % 2 = 0")
            | native.WriteKafka(
                broker.address, sink, value="n / 2", transactional_id=sink, shards=1
            )
        )
        return p.run()

    def pass_through(values):
        for n in values:
            # The odd number only moves the watermark.
            broker.send(source, numbers([2 * n, 2 * n + 1]))
            wait_for(lambda n=n: n in so_far(), f"record {n}")

    with DurableService(tmp_path) as service:
        first = start()
        pass_through(before)
        savepoint = wait_for(lambda: service.savepoint(first.job_id).stdout.strip(), "a savepoint")
        pass_through([1, 2, 3])
        first.cancel()
        first.wait_until_finish()
        start(f"--savepoint_path={savepoint}")
        pass_through([4])
    assert so_far() == expected


def test_each_record_is_written_once_through_kills(broker, tmp_path):
    source, sink, batch = broker.topic(), broker.topic(), 3000
    so_far = broker.follow(sink)
    with DurableService(tmp_path) as service:
        p = service.pipeline("--streaming")
        rows = p | native.ReadKafka(broker.address, source, schema="n BIGINT")
        rows | native.WriteKafka(
            broker.address, sink, key="n % 7", value="n", transactional_id=sink
        )
        p.run()
        for turn in range(4):
            broker.send(source, numbers(range(turn * batch, (turn + 1) * batch)))
            # The kill comes just behind a commit, which no checkpoint knows of yet.
            wait_for(lambda turn=turn: len(so_far()) > turn * batch, "a commit")
            service.restart(slots=1 + turn % 2)
        broker.send(source, numbers(range(4 * batch, 5 * batch)))
        wait_for(lambda: len({*so_far()}) == 5 * batch, "all records")
    assert sorted(int(value) for _, value in so_far()) == list(range(5 * batch))


def test_a_deterministic_sink_needs_no_checkpoint(broker, tmp_path):
    source, sink, total = broker.topic(1), broker.topic(), 90
    so_far, expected = broker.follow(sink), expected_changes(total)

    def send(ids):
        values = [json.dumps({"id": n, "text": text(n)}) for n in ids]
        broker.send(source, values)

    with DurableService(tmp_path) as service:
        p = service.pipeline("--streaming", "--deterministic", "--checkpoint_interval=1000")
        documents = p | native.ReadKafka(
            broker.address,
            source,
            schema=inverted_index.SCHEMA,
            timestamp="id",
            max_delay_seconds=0,
            idle_seconds=1e6,
        )
        changes = inverted_index.changes(documents)
        changes | native.WriteKafka(broker.address, sink, key="word", transactional_id=sink)
        p.run()
        send(range(total // 2))
        wait_for(so_far, "a commit")
        service.restart(slots=2)
        # The last only moves the watermark.
        send(range(total // 2, total + 1))
        wait_for(lambda: len({*so_far()}) == len(expected), "all changes")
    found = [list(json.loads(value).values()) for _, value in so_far()]
    by_word = {"key": lambda change: change[0]}
    assert sorted(found, **by_word) == sorted(expected, **by_word)
