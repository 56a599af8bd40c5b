"""Drain: sources stop or are truncated, and what the job holds comes out."""

import apache_beam as beam
from apache_beam.io.restriction_trackers import OffsetRange
from apache_beam.transforms import userstate, window
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.utils.timestamp import Duration

from kit.journal import Journal
from kit.sources import ENDLESS, Offsets, endless
from kit.waiting import wait_for


def drain(result):
    result.drain()
    assert result.wait_until_finish() == "DRAINED"


def test_open_windows_give_their_final_panes_and_timers_fire(sponge, journal, tmp_path):
    read = Journal(tmp_path / "read")

    class CountAtEnd(beam.DoFn):
        COUNT = userstate.CombiningValueStateSpec("count", sum)
        END = userstate.TimerSpec("end", TimeDomain.WATERMARK)

        def process(
            self, element, count=beam.DoFn.StateParam(COUNT), end=beam.DoFn.TimerParam(END)
        ):
            read.write(element[1])
            count.add(1)
            end.set(10**8)

        @userstate.on_timer(END)
        def report(self, count=beam.DoFn.StateParam(COUNT)):
            journal.write(["timer", count.read()])

    def report_pane(group, pane=beam.DoFn.PaneInfoParam):
        journal.write(["pane", sorted(group[1]), pane.is_last])

    pipeline = sponge.pipeline("--streaming")
    keyed = (
        pipeline
        | endless()
        | beam.WindowInto(window.FixedWindows(10**9))
        | beam.Map(lambda n: ("key", n)).with_output_types(tuple[str, int])
    )
    keyed | beam.ParDo(CountAtEnd())
    keyed | beam.GroupByKey() | beam.Map(report_pane)
    result = pipeline.run()
    read.wait_for(3)
    assert journal.read() == []

    drain(result)
    count = len(read.read())
    assert sorted(journal.read()) == [["pane", list(range(count)), True], ["timer", count]]


def test_restrictions_are_truncated(sponge, journal):
    class Truncating(Offsets):
        def truncate(self, element, restriction):
            return OffsetRange(restriction.start, 10)

    class WaitsAtFive(beam.DoFn):
        @beam.DoFn.unbounded_per_element()
        def process(self, _, tracker=beam.DoFn.RestrictionParam(Truncating(ENDLESS))):
            restriction = tracker.current_restriction()
            n = restriction.start
            while n < 5 or restriction.stop < ENDLESS:
                if not tracker.try_claim(n):
                    return
                yield n
                n += 1
            tracker.defer_remainder(Duration(0.05))

    pipeline = sponge.pipeline("--streaming")
    pipeline | beam.Impulse() | beam.ParDo(WaitsAtFive()) | beam.Map(journal.write)
    result = pipeline.run()
    journal.wait_for(4)
    drain(result)
    assert sorted(journal.read()) == list(range(10))


def test_a_bounded_restriction_is_read_to_its_end(sponge, journal, tmp_path):
    gate = Journal(tmp_path / "gate")

    class WaitsAtFive(beam.DoFn):
        def process(self, _, tracker=beam.DoFn.RestrictionParam(Offsets(10))):
            n = tracker.current_restriction().start
            while n < 5 or gate.read():
                if not tracker.try_claim(n):
                    return
                yield n
                n += 1
            tracker.defer_remainder(Duration(0.05))

    pipeline = sponge.pipeline("--streaming")
    pipeline | beam.Impulse() | beam.ParDo(WaitsAtFive()) | beam.Map(journal.write)
    result = pipeline.run()
    journal.wait_for(4)
    result.drain()
    wait_for(lambda: result.state == "DRAINING", "the job to be draining")
    gate.write("open")
    assert result.wait_until_finish() == "DRAINED"
    assert sorted(journal.read()) == list(range(10))
