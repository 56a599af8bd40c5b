"""A stream with every kind of state, and its expected results."""

import apache_beam as beam
from apache_beam.transforms import trigger, userstate, window

from kit.outputs import Collect

RATE = 200
KEYS = 20


class Ledger(beam.DoFn):
    """Numbers the elements of each key, and sums them when the input ends."""

    SEEN = userstate.BagStateSpec("seen", beam.coders.VarIntCoder())
    END = userstate.TimerSpec("end", userstate.TimeDomain.WATERMARK)

    def process(
        self,
        element,
        seen=beam.DoFn.StateParam(SEEN),
        end=beam.DoFn.TimerParam(END),
        within=beam.DoFn.WindowParam,
    ):
        key, n = element
        position = len(list(seen.read()))
        yield ["position", key, position]
        seen.add(n)
        if position == 0:
            end.set(within.max_timestamp())

    @userstate.on_timer(END)
    def at_end(self, key=beam.DoFn.KeyParam, seen=beam.DoFn.StateParam(SEEN)):
        yield ["total", key, sum(seen.read())]


def keyed(pipeline, source):
    pairs = beam.Map(lambda n: (n % KEYS, n)).with_output_types(tuple[int, int])
    return pipeline | "Read" >> source.read() | "Key" >> pairs


def expected_ledger(count):
    positions = [["position", n % KEYS, n // KEYS] for n in range(count)]
    return sorted(positions + [["total", k, sum(range(k, count, KEYS))] for k in range(KEYS)])


def every_kind_of_state(pipeline, source):
    pairs = keyed(pipeline, source)
    seconds = pairs | "Seconds" >> beam.WindowInto(window.FixedWindows(1))
    largest = seconds | beam.Values() | beam.CombineGlobally(max).without_defaults()
    each_pane = {
        "trigger": trigger.Repeatedly(trigger.AfterCount(7)),
        "accumulation_mode": trigger.AccumulationMode.DISCARDING,
    }
    branches = [
        pairs | "Ledger" >> beam.ParDo(Ledger()),
        pairs
        | "Slide" >> beam.WindowInto(window.SlidingWindows(2, 1))
        | "Group" >> beam.GroupByKey()
        | "Sum" >> beam.MapTuple(lambda key, ns: ["sliding", min(ns), max(ns), sum(ns)]),
        pairs
        | "Sessions" >> beam.WindowInto(window.Sessions(1))
        | "Combine" >> beam.CombinePerKey(sum)
        | "Label" >> beam.MapTuple(lambda key, total: ["session", key, total]),
        pairs
        | "Panes" >> beam.WindowInto(window.GlobalWindows(), **each_pane)
        | "Gather" >> beam.GroupByKey()
        | "Scatter" >> beam.FlatMapTuple(lambda key, ns: [["pane", n] for n in ns]),
        seconds
        | "Compare"
        >> beam.Map(lambda pair, top: ["side", pair[1], top], beam.pvalue.AsSingleton(largest)),
    ]
    for number, branch in enumerate(branches):
        branch | f"Collect {number}" >> beam.ParDo(Collect())


def expected_of_every_kind(count):
    """For a `count` that fills whole seconds."""
    found = expected_ledger(count)
    for key in range(KEYS):
        found.append(["session", key, sum(range(key, count, KEYS))])
        for start in range(-RATE, count, RATE):
            ns = range(max(start, 0) + key, min(start + 2 * RATE, count), KEYS)
            found.append(["sliding", ns[0], ns[-1], sum(ns)])
    found += [["pane", n] for n in range(count)]
    found += [["side", n, n // RATE * RATE + RATE - 1] for n in range(count)]
    return sorted(found)
