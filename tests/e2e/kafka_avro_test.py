"""Avro on Kafka, against a real broker, fastavro and a mock of the schema registry."""

import base64
import contextlib

import pytest

from beam_sponge import transforms as native
from kit.kafka import Broker
from kit.rows import SALES, expect, sales
from kit.schema_registry import SchemaRegistry
from kit.waiting import wait_for

pytestmark = [pytest.mark.conformance, pytest.mark.timeout(240)]


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with contextlib.closing(Broker(tmp_path_factory.mktemp("kafka"))) as broker:
        yield broker


@pytest.fixture
def registry():
    with SchemaRegistry() as registry:
        yield registry


def record(*fields, name="shop.Sale"):
    return {"type": "record", "name": name, "fields": list(fields)}


def field(name, kind, **more):
    return {"name": name, "type": kind, **more}


def read(broker, registry, topic, **settings):
    settings = {"schema_registry": registry.url, "bounded": True, **settings}
    return native.ReadKafka(broker.address, topic, **settings)


def test_versions_of_a_schema_are_read_together(sponge, broker, registry):
    topic = broker.topic(1)
    subject = f"{topic}-value"
    registry.add("places/1", record(field("city", "string"), name="shop.Place"))
    references = [{"name": "shop.Place", "subject": "places/1", "version": 1}]
    old = registry.add(subject, record(field("n", "int"), field("gone", "string")))
    latest = record(
        field("item", "string", default="tea"),
        field("n", "long"),
        field("to", ["null", "Place"], default=None),
    )
    new = registry.add(subject, latest, references=references)
    values = [
        registry.encode(old, {"n": 1, "gone": "a"}),
        registry.encode(new, {"n": 2, "item": "jam", "to": {"city": "Oslo"}}),
        None,
        registry.encode(old, {"n": 3, "gone": "b"}),
    ]
    broker.send(topic, values)
    with sponge.pipeline() as p:
        resolved = p | "Latest" >> read(broker, registry, topic)
        expect(resolved, [("tea", 1, None), ("jam", 2, ("Oslo",)), ("tea", 3, None)], "Resolved")
        named = p | "Named" >> read(broker, registry, topic, schema="n INT, gone VARCHAR")
        expect(named, [(1, "a"), (2, None), (3, "b")], "ByName")


def test_bad_records_go_aside_and_an_outage_makes_none(sponge, broker, registry):
    topic = broker.topic(1)
    number = registry.add("any", record(field("n", "long")))
    other = registry.add("other", {}, schemaType="JSON")
    good = registry.encode(number, {"n": 1000})
    bad = {
        b'{"n": 1}': "does not begin with a zero",
        b"\0\0\0\0\x63\2": "has no schema 99",
        b"\0" + other.to_bytes(4, "big") + b"{}": "of the type JSON, not Avro",
        good[:-1]: "does not fit its Avro schema",
        good + b"\0": "longer than a record",
        registry.encode(number, {"n": 2**40}): 'column "n"',
    }
    broker.send(topic, [good, *bad, good])
    registry.outages = 1
    with sponge.pipeline() as p:
        outputs = p | read(broker, registry, topic, schema="n INT", error_output="bad")
        expect(outputs["output"], [(1000,), (1000,)])
        for n, (value, words) in enumerate(bad.items()):
            found = native.Functor("record", filter=f"contains(error, '{words}')")
            expect(
                outputs["bad"] | f"Find {n}" >> found, [(base64.b64encode(value).decode(),)], words
            )
    assert registry.outages == 0


@pytest.mark.parametrize("transactional_id", [None, "once"])
def test_what_is_written_is_read_by_others(sponge, broker, registry, transactional_id):
    topic = broker.topic()
    settings = {"schema_registry": registry.url, "transactional_id": transactional_id}
    with sponge.pipeline() as p:
        sales(p) | native.WriteKafka(broker.address, topic, key="item", **settings)
    so_far = broker.follow(topic)
    wait_for(lambda: len(so_far()) >= len(SALES), "the records")
    found = [(key.decode(), registry.decode(value)) for key, value in so_far()]
    assert sorted(found, key=lambda it: it[1]["at"]) == [(it.item, it._asdict()) for it in SALES]
    assert list(registry.subjects) == [f"{topic}-value"] and len(registry.schemas) == 1
    with sponge.pipeline() as p:
        expect(p | read(broker, registry, topic), SALES)


def test_a_subject_that_others_have_made_needs_their_name(sponge, broker, registry):
    def write(**settings):
        settings = {"schema_registry": registry.url, "subject": "a/b?c", **settings}
        with sponge.pipeline() as p:
            sales(p) | native.WriteKafka(broker.address, topic, **settings)

    topic = broker.topic()
    registry.add("a/b?c", record(field("at", "long")))
    with pytest.raises(Exception, match=r"cannot register .*409.*incompatible"):
        write()
    write(record_name="shop.Sale")
    assert len(registry.subjects["a/b?c"]) == 2


def test_a_wrong_setting_is_named_and_no_password_is(sponge, broker, registry):
    for words, settings in {
        'has no subject "sales-value"': {},
        "answers 401": {"schema_registry": registry.url.replace("reader", "writer")},
        "answers 404": {"schema_registry": f"{registry.url}/wrong"},
        "does not answer": {"schema_registry": registry.url.replace("http:", "https:")},
        "must be a URL": {"schema_registry": registry.url.removeprefix("http://")},
        "subject needs a schema_registry": {"schema_registry": None, "subject": "sales"},
    }.items():
        with pytest.raises(Exception, match=words) as error:
            sponge.pipeline() | read(broker, registry, "sales", **settings)
        assert "sesame" not in str(error.value)
    with pytest.raises(Exception, match="several topics"):
        sponge.pipeline() | read(broker, registry, ["a", "b"])
