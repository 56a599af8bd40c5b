"""Stateful and triggered pipelines give one answer, however the work is cut up and spread."""

import apache_beam as beam
import pytest
from apache_beam.testing import test_stream
from apache_beam.transforms import trigger, userstate, window
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.windowed_value import PaneInfoTiming

KEYS = [f"key{n}" for n in range(6)]
EARLY, ON_TIME, LATE = PaneInfoTiming.EARLY, PaneInfoTiming.ON_TIME, PaneInfoTiming.LATE
ACCUMULATING, DISCARDING = (
    trigger.AccumulationMode.ACCUMULATING,
    trigger.AccumulationMode.DISCARDING,
)


@pytest.fixture(params=[1, 4], ids=["1 slot", "4 slots"])
def service(request, service_with_slots):
    service = service_with_slots(request.param)
    yield service
    service.cancel_all()


@pytest.fixture(params=[1, 10**9], ids=["smallest", "largest"])
def check(request, service, journal):
    """Runs `transform` over every key's events; each key must give the `expected` rows."""

    def check(events, transform, expected, processes=False):
        streaming = isinstance(events, test_stream.TestStream)
        flags = [f"--max_bundle_size={request.param}", "--allow_unsafe_triggers"]
        with service.pipeline(*flags, *["--streaming"] * streaming, processes=processes) as p:
            if streaming:
                times = p | events.advance_watermark_to_infinity()
            else:
                times = p | beam.Create(events) | beam.Map(lambda t: TimestampedValue(t, t))
            (
                times
                | beam.FlatMap(lambda t: [(key, t) for key in KEYS]).with_output_types(
                    tuple[str, int]
                )
                | transform
                | beam.Map(journal.write)
            )
        assert sorted(journal.read()) == sorted([key, *row] for key in KEYS for row in expected)

    return check


def at(*times):
    return [TimestampedValue(t, t) for t in times]


def panes(windowing, aggregate=None):
    """Rows of a key, its window's start, the pane's index and timing, and its content."""

    def describe(group, span=beam.DoFn.WindowParam, pane=beam.DoFn.PaneInfoParam):
        content = group[1] if aggregate else sorted(group[1])
        return group[0], int(span.start), pane.index, pane.timing, content

    return windowing | (aggregate or beam.GroupByKey()) | beam.Map(describe)


class Summarize(beam.DoFn):
    COUNT = userstate.ReadModifyWriteStateSpec("count", beam.coders.VarIntCoder())
    TOTAL = userstate.CombiningValueStateSpec("total", sum)
    BAG = userstate.BagStateSpec("bag", beam.coders.VarIntCoder())
    DIGITS = userstate.SetStateSpec("digits", beam.coders.VarIntCoder())
    END = userstate.TimerSpec("end", TimeDomain.WATERMARK)

    def process(
        self,
        element,
        span=beam.DoFn.WindowParam,
        count=beam.DoFn.StateParam(COUNT),
        total=beam.DoFn.StateParam(TOTAL),
        bag=beam.DoFn.StateParam(BAG),
        digits=beam.DoFn.StateParam(DIGITS),
        end=beam.DoFn.TimerParam(END),
    ):
        count.write((count.read() or 0) + 1)
        total.add(element[1])
        bag.add(element[1])
        digits.add(element[1] % 2)
        end.set(span.max_timestamp())

    @userstate.on_timer(END)
    def report(
        self,
        key=beam.DoFn.KeyParam,
        count=beam.DoFn.StateParam(COUNT),
        total=beam.DoFn.StateParam(TOTAL),
        bag=beam.DoFn.StateParam(BAG),
        digits=beam.DoFn.StateParam(DIGITS),
    ):
        yield key, count.read(), total.read(), sorted(bag.read()), sorted(digits.read())


@pytest.mark.parametrize("processes", [False, True], ids=["threads", "processes"])
def test_state_of_every_kind_per_window(check, processes):
    check(
        [1, 2, 3, 4, 10, 12, 14, 25],
        beam.WindowInto(window.FixedWindows(10)) | beam.ParDo(Summarize()),
        [[4, 10, [1, 2, 3, 4], [0, 1]], [3, 36, [10, 12, 14], [0]], [1, 25, [25], [1]]],
        processes,
    )


def test_ordered_list_state(check):
    class Sort(beam.DoFn):
        TIMES = userstate.OrderedListStateSpec("times", beam.coders.VarIntCoder())
        END = userstate.TimerSpec("end", TimeDomain.WATERMARK)

        def process(
            self,
            element,
            time=beam.DoFn.TimestampParam,
            times=beam.DoFn.StateParam(TIMES),
            end=beam.DoFn.TimerParam(END),
        ):
            times.add((time, element[1]))
            end.set(100)

        @userstate.on_timer(END)
        def report(self, key=beam.DoFn.KeyParam, times=beam.DoFn.StateParam(TIMES)):
            yield key, [value for _, value in times.read()]

    check([9, 2, 7, 4, 1], beam.ParDo(Sort()), [[[1, 2, 4, 7, 9]]])


def test_timers_fire_in_order_with_those_that_timers_set(check):
    class Ticks(beam.DoFn):
        FIRED = userstate.CombiningValueStateSpec("fired", sum)
        ALARM = userstate.TimerSpec("alarm", TimeDomain.WATERMARK)

        def process(self, element, alarm=beam.DoFn.TimerParam(ALARM)):
            alarm.set(element[1], dynamic_timer_tag=str(element[1]))

        @userstate.on_timer(ALARM)
        def ring(
            self,
            key=beam.DoFn.KeyParam,
            time=beam.DoFn.TimestampParam,
            fired=beam.DoFn.StateParam(FIRED),
            alarm=beam.DoFn.TimerParam(ALARM),
        ):
            fired.add(1)
            yield key, fired.read(), int(time)
            if int(time) == 10:
                alarm.set(15, dynamic_timer_tag="between")
                alarm.clear(dynamic_timer_tag="30")

    check([40, 30, 20, 10], beam.ParDo(Ticks()), [[1, 10], [2, 15], [3, 20], [4, 40]])


@pytest.mark.parametrize("aggregate", [None, sum], ids=["group", "combine"])
def test_late_panes_accumulate(check, aggregate):
    events = (
        test_stream.TestStream()
        .add_elements(at(1, 2, 3, 11))
        .advance_watermark_to(10)
        .add_elements(at(4))
        .advance_watermark_to(12)
        .add_elements(at(5, 13))
    )
    windowing = beam.WindowInto(
        window.FixedWindows(10),
        trigger=trigger.AfterWatermark(late=trigger.AfterCount(1)),
        accumulation_mode=ACCUMULATING,
        allowed_lateness=100,
    )
    expected = [
        [0, 0, ON_TIME, [1, 2, 3]],
        [0, 1, LATE, [1, 2, 3, 4]],
        [0, 2, LATE, [1, 2, 3, 4, 5]],
        [10, 0, ON_TIME, [11, 13]],
    ]
    content = aggregate or list
    check(
        events,
        panes(windowing, aggregate and beam.CombinePerKey(aggregate))
        # Python asks for a closing pane even where it has nothing new.
        | "UpToTheClose" >> beam.Filter(lambda row: row[2] < 3),
        [[*row, content(values)] for *row, values in expected],
    )


def test_early_panes_by_processing_time(check):
    events = (
        test_stream.TestStream()
        .add_elements(at(1, 2))
        .advance_processing_time(6)
        .add_elements(at(3, 4))
        .advance_processing_time(2)
        .add_elements(at(5))
        .advance_processing_time(4)
        .add_elements(at(6))
    )
    windowing = beam.WindowInto(
        window.FixedWindows(10),
        trigger=trigger.AfterWatermark(early=trigger.AfterProcessingTime(5)),
        accumulation_mode=DISCARDING,
    )
    expected = [[0, 0, EARLY, [1, 2]], [0, 1, EARLY, [3, 4, 5]], [0, 2, ON_TIME, [6]]]
    check(events, panes(windowing), expected)


def test_panes_by_count(check):
    events = test_stream.TestStream()
    for t in range(1, 6):
        events.add_elements(at(t)).advance_watermark_to(t)
    windowing = beam.WindowInto(
        window.FixedWindows(10),
        trigger=trigger.AfterWatermark(early=trigger.AfterCount(2)),
        accumulation_mode=DISCARDING,
    )
    expected = [[0, 0, EARLY, 3], [0, 1, EARLY, 7], [0, 2, ON_TIME, 5]]
    check(events, panes(windowing, beam.CombinePerKey(sum)), expected)


def test_sessions_merge_as_the_stream_goes(check):
    events = (
        test_stream.TestStream()
        .add_elements(at(0, 16, 50))
        .advance_watermark_to(5)
        .add_elements(at(8, 45))
        .advance_watermark_to(30)
        .add_elements(at(31))
    )
    expected = [[0, 0, ON_TIME, [0, 8, 16]], [31, 0, ON_TIME, [31]], [45, 0, ON_TIME, [45, 50]]]
    check(events, panes(beam.WindowInto(window.Sessions(10))), expected)


def test_sliding_windows_combine(check):
    times = list(range(0, 30, 3))
    check(
        times,
        panes(beam.WindowInto(window.SlidingWindows(10, 5)), beam.CombinePerKey(sum)),
        [
            [start, 0, ON_TIME, sum(t for t in times if start <= t < start + 10)]
            for start in range(-5, 30, 5)
        ],
    )
