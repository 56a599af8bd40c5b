"""Processing-time timers that set themselves again when the input has ended."""

import time

import apache_beam as beam
from apache_beam.transforms import userstate
from apache_beam.transforms.async_dofn import AsyncWrapper
from apache_beam.transforms.periodicsequence import PeriodicImpulse
from apache_beam.utils.timestamp import Timestamp

from kit.journal import Journal
from kit.waiting import wait_for

TICK = userstate.TimerSpec("tick", beam.TimeDomain.REAL_TIME)
BUFFER = userstate.BagStateSpec("buffer", beam.coders.VarIntCoder())
COUNT = userstate.CombiningValueStateSpec("count", sum)


class Heartbeat(beam.DoFn):
    BEAT = userstate.TimerSpec("beat", beam.TimeDomain.REAL_TIME)

    def process(self, _, beat=beam.DoFn.TimerParam(BEAT)):
        beat.set(Timestamp.now() + 10)

    @userstate.on_timer(BEAT)
    def fire(self, beat=beam.DoFn.TimerParam(BEAT)):
        yield "beat"
        beat.set(Timestamp.now() + 10)


class OneAnHour(beam.DoFn):
    RELEASE = userstate.TimerSpec("release", beam.TimeDomain.REAL_TIME)

    def process(
        self, pair, buffer=beam.DoFn.StateParam(BUFFER), release=beam.DoFn.TimerParam(RELEASE)
    ):
        buffer.add(pair[1])
        release.set(Timestamp.now() + 3600)

    @userstate.on_timer(RELEASE)
    def fire(self, buffer=beam.DoFn.StateParam(BUFFER), release=beam.DoFn.TimerParam(RELEASE)):
        held = sorted(buffer.read())
        buffer.clear()
        yield from held[:1]
        for n in held[1:]:
            buffer.add(n)
        release.set(Timestamp.now() + 3600)


class CountToFifty(beam.DoFn):
    def process(self, _, tick=beam.DoFn.TimerParam(TICK)):
        tick.set(Timestamp.now() + 3600)

    @userstate.on_timer(TICK)
    def fire(self, count=beam.DoFn.StateParam(COUNT), tick=beam.DoFn.TimerParam(TICK)):
        count.add(1)
        if count.read() == 50:
            yield "fifty"
        else:
            tick.set(Timestamp.now() + 3600)


class Poll(beam.DoFn):
    """Its answer is ready after a second."""

    POLL = userstate.TimerSpec("poll", beam.TimeDomain.REAL_TIME)
    READY = userstate.ReadModifyWriteStateSpec("ready", beam.coders.FloatCoder())

    def process(self, _, ready=beam.DoFn.StateParam(READY), poll=beam.DoFn.TimerParam(POLL)):
        ready.write(time.time() + 1)
        poll.set(Timestamp.now() + 0.2)

    @userstate.on_timer(POLL)
    def fire(self, ready=beam.DoFn.StateParam(READY), poll=beam.DoFn.TimerParam(POLL)):
        if time.time() >= ready.read():
            yield "answer"
        else:
            poll.set(Timestamp.now() + 0.2)


def test_a_batch_ends_with_all_that_its_timers_had_to_do(sponge, journal):
    with sponge.pipeline() as p:
        pairs = p | beam.Create([("key", n) for n in range(30)])
        for dofn in (Heartbeat(), OneAnHour(), CountToFifty(), Poll()):
            pairs | beam.ParDo(dofn) | f"Note {type(dofn).__name__}" >> beam.Map(journal.write)
    seen = journal.read()
    assert [each for each in seen if isinstance(each, int)] == list(range(30))
    assert seen.count("fifty") == seen.count("answer") == 1
    assert seen.count("beat") == 2


def test_a_drain_keeps_calls_in_flight(sponge, journal, tmp_path):
    began = Journal(tmp_path / "began")

    class Slow(beam.DoFn):
        def process(self, pair):
            began.write(pair[1])
            time.sleep(2)
            yield pair[1]

    p = sponge.pipeline("--streaming", processes=True)
    ticks = p | PeriodicImpulse(time.time(), fire_interval=0.5)
    pairs = ticks | beam.Map(lambda at: ("k", float(at)))
    calls = AsyncWrapper(Slow(), parallelism=20, callback_frequency=0.5)
    pairs | beam.ParDo(calls) | beam.Map(journal.write)
    pairs | beam.ParDo(Heartbeat())
    result = p.run()
    wait_for(lambda: len(journal.read()) >= 2, "the first results")
    result.drain()
    assert result.wait_until_finish() == "DRAINED"
    assert set(journal.read()) == set(began.read())
