"""A user's Kafka stream, with default settings, is killed and run again.

`ci/package-test` runs this too, with the interpreter of an installed package in $INSTALLED_PYTHON.
"""

import contextlib
import json
import os

import pytest

from beam_sponge.transforms import ReadKafka
from kit.kafka import Broker
from kit.waiting import wait_for

pytestmark = pytest.mark.timeout(240)

COUNTER = """
    from beam_sponge.transforms import Aggregate, ReadKafka, WriteFiles

    broker, topics = os.environ["BROKER"], os.environ["TOPICS"].split()
    p = beam.Pipeline(options=options)
    (
        p
        | ReadKafka(broker, topics, schema="n INT", group="counter")
        | beam.WindowInto(beam.window.FixedWindows(10**7))
        | Aggregate(["count(*) AS records", "sum(n) AS total"])
        | WriteFiles("out/counts", "json")
    )
    result = p.run()
    while not os.path.exists("drain") and result.wait_until_finish(50) in ("STARTING", "RUNNING"):
        pass
    result.drain()
    result.wait_until_finish()
"""


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with contextlib.closing(Broker(tmp_path_factory.mktemp("kafka"))) as broker:
        yield broker


def test_open_windows_survive_kill_9(script, broker, tmp_path):
    topic = broker.topic(1)
    script.env.update(BROKER=broker.address, TOPICS=topic, XDG_STATE_HOME=str(tmp_path / "state"))
    if installed := os.environ.get("INSTALLED_PYTHON"):
        script.python = installed
        del script.env["PYTHONPATH"]

    def start(numbers):
        broker.send(topic, [json.dumps({"n": n}) for n in numbers])
        process = script.start(COUNTER, "--streaming")
        wait_for(lambda: broker.committed("counter", topic) == numbers.stop, "the group's offset")
        return process

    first = start(range(1000))
    assert "running already" in script.run(COUNTER, "--streaming", status=1)[1]
    first.kill()
    first.wait()

    start(range(1000, 1200))
    script.kill_all()
    script.env["TOPICS"] = f"{topic} another"
    assert "and now reads" in script.run(COUNTER, "--streaming", status=1)[1]
    script.env["TOPICS"] = topic

    last = start(range(1200, 1500))
    (script.folder / "drain").touch()
    assert "Resuming from the checkpoint" in last.communicate()[1]
    assert last.returncode == 0
    rows = [json.loads(line) for file in script.folder.glob("out/counts*") for line in file.open()]
    assert sum(row["records"] for row in rows) == 1500
    assert sum(row["total"] for row in rows) == sum(range(1500))


def test_a_group_that_starts_at_the_end_misses_nothing_between_two_runs(sponge, broker):
    topic = broker.topic(1)
    broker.send(topic, ["before"] * 3)
    p = sponge.pipeline("--streaming")
    p | ReadKafka(broker.address, topic, start="latest", group="late")
    p.run()
    wait_for(lambda: broker.committed("late", topic) == 3, "the offset of a quiet partition")
