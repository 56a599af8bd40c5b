"""A stream from Kafka to Kafka, while its broker is killed or frozen."""

import contextlib
import re
import time

import apache_beam as beam
import pytest

from beam_sponge import transforms as native
from kit.jobs import checkpoint, count, has_contact, job_log
from kit.kafka import Broker, numbers
from kit.programs import free_port
from kit.services import DurableService
from kit.sources import endless
from kit.waiting import PATIENCE, wait_for

pytestmark = [pytest.mark.conformance, pytest.mark.timeout(600)]

BATCH = 500


@pytest.mark.parametrize("outage", ["killed", "killed with the service", "frozen"])
def test_an_outage_is_visible_and_loses_nothing(tmp_path, outage):
    (tmp_path / "kafka").mkdir()
    # A broker that thaws after its session fences itself, and then loses abort markers.
    session_seconds = 600 if outage == "frozen" else 9
    with (
        contextlib.closing(Broker(tmp_path / "kafka", session_seconds=session_seconds)) as broker,
        DurableService(tmp_path / "service") as service,
    ):
        source, copies, counts, beats = (broker.topic(1) for _ in range(4))
        p = service.pipeline("--streaming")
        rows = p | native.ReadKafka(broker.address, source, schema="n INT", group="reader")
        rows | "Copy" >> native.WriteKafka(broker.address, copies, value="n", transactional_id="a")
        # So some sink has work when the broker goes.
        ticks = p | endless() | beam.Map(lambda n: beam.Row(n=int(n)))
        ticks | "Ticks" >> native.WriteKafka(broker.address, beats, transactional_id="c")
        (
            rows
            | beam.WindowInto(beam.window.FixedWindows(1))
            | native.Aggregate("count(*) AS c")
            | "Count" >> native.WriteKafka(broker.address, counts, value="c", transactional_id="b")
        )
        run, copied = service.run(p), broker.follow(copies, 1)
        broker.send(source, numbers(range(BATCH)))
        wait_for(copied, "a commit")
        wait_for(broker.follow(beats, 1), "a tick")
        checkpoint(run)
        broker.send(source, numbers(range(BATCH, 2 * BATCH)))
        stop, start = (
            (broker.freeze, broker.thaw) if outage == "frozen" else (broker.close, broker.start)
        )
        stop()
        held_since = int(time.time() * 1000)
        if outage == "killed with the service":
            service.restart()
            wait_for(lambda: has_contact(run), "the service")
        # A warning is repeated after 30 s, in which the watermark could pass what a producer holds.
        wait_for(lambda: "attempt 1." in job_log(service, run.result), "a warning")
        repeated = re.compile(r"attempt ([2-9]|\d\d)\.")
        wait_for(lambda: repeated.search(job_log(service, run.result)), "another")
        for step in ("ReadKafka/Native/Read", "/Native/Commit"):
            cause = f'{step}": Kafka at {broker.address}'
            wait_for(lambda cause=cause: cause in job_log(service, run.result), cause)

        start()
        broker.send(source, numbers(range(2 * BATCH, 3 * BATCH)), timestamp=held_since)
        broker.send(source, numbers([3 * BATCH]))
        expected = list(range(3 * BATCH + 1))
        copied, counted = (
            broker.follow(it, 1, lambda it: int(it.value())) for it in (copies, counts)
        )
        wait_for(lambda: len({*copied()}) == len(expected), "all copies")
        wait_for(lambda: sum(counted()) >= len(expected), "all windows")
        wait_for(lambda: broker.committed("reader", source) == len(expected), "the group's offset")
        assert (sorted(copied()), sum(counted())) == (expected, len(expected))
        assert count(run.result, "dropped_late_elements") == 0


def test_a_wrong_address_fails_a_new_job(sponge):
    address, p = f"127.0.0.1:{free_port()}", sponge.pipeline("--streaming")
    p | native.ReadKafka(address, "any")
    with pytest.raises(Exception, match=f"Kafka at {address}.*Connection refused"):
        p.run().wait_until_finish(PATIENCE * 1000)
