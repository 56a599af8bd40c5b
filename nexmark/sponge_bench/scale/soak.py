"""A stream that runs for half an hour on two workers, whose keys and windows come and go."""

import statistics
import time
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms import userstate, window

from sponge_bench.common import tables
from sponge_bench.common.cluster import Cluster
from sponge_bench.common.jobs import value
from sponge_bench.scale.numbers import Numbers

_SECONDS, _PERIODS, _SAMPLE_SECONDS = 1800, 6, 5
_RATE, _KEYS, _KEY_SECONDS = 100, 10, 4


class _Remember(beam.DoFn):
    SEEN = userstate.BagStateSpec("seen", beam.coders.VarIntCoder())
    END = userstate.TimerSpec("end", userstate.TimeDomain.WATERMARK)

    def process(
        self,
        element: tuple[int, int],
        within: Any = beam.DoFn.WindowParam,
        seen: Any = beam.DoFn.StateParam(SEEN),
        end: Any = beam.DoFn.TimerParam(END),
    ) -> None:
        seen.add(element[1])
        end.set(within.max_timestamp())

    @userstate.on_timer(END)  # type: ignore[untyped-decorator]
    def at_end(self, seen: Any = beam.DoFn.StateParam(SEEN)) -> None:
        beam.metrics.Metrics.counter("soak", "elements").inc(len(list(seen.read())))


def _key(n: int) -> tuple[int, int]:
    return n // (_RATE * _KEY_SECONDS) * _KEYS + n % _KEYS, n


def _build(pipeline: beam.Pipeline, source: Numbers) -> None:
    pairs = pipeline | source.read() | beam.Map(_key)
    fixed = pairs | "Fixed" >> beam.WindowInto(window.FixedWindows(5))
    fixed | beam.ParDo(_Remember())
    values = beam.pvalue.AsList(fixed | beam.Values())
    fixed | beam.CombinePerKey(sum) | beam.Map(lambda pair, side: len(side), values)
    for name, windows in ("Slide", window.SlidingWindows(10, 5)), ("Gaps", window.Sessions(2)):
        groups = pairs | name >> beam.WindowInto(windows) | f"{name} group" >> beam.GroupByKey()
        groups | f"{name} size" >> beam.MapTuple(lambda key, ns: len(list(ns)))


def measure(scale: float) -> Iterator[str]:
    with Cluster(takes_workers=True) as cluster:
        ours = [cluster.service, cluster.add_worker(), cluster.add_worker()]
        pipeline = cluster.pipeline("--streaming", "--checkpoint_interval=5", "--max_slots=3")
        _build(pipeline, source := Numbers(cluster.folder))
        result = pipeline.run()
        cluster.callback(result.cancel)
        source.begin(_RATE)

        def sample() -> list[float]:
            time.sleep(_SAMPLE_SECONDS)
            sdks = [sdk for each in ours for sdk in each.children(recursive=True)]
            memory = [sum(it.memory_info().rss for it in its) for its in (ours[:1], ours[1:], sdks)]
            files = sum(path.is_file() for path in (cluster.folder / "store").rglob("*"))
            descriptors = sum(each.num_fds() for each in ours)
            size = value(result, "checkpoint_bytes")
            return [*(each / 1e6 for each in memory), descriptors, size / 1e3, files]

        memory = [f"{name} (MB)" for name in ("service", "workers", "SDKs")]
        yield tables.head(
            "until minute", *memory, "descriptors", "checkpoint (kB)", "files", "elements"
        )
        started = time.monotonic()
        for period in range(1, _PERIODS + 1):
            samples, until = [], period * _SECONDS * scale / _PERIODS
            while time.monotonic() - started < until:
                samples.append(sample())
            means = (f"{statistics.fmean(it):.1f}" for it in zip(*samples, strict=True))
            yield tables.row([f"{until / 60:g}", *means, f"{value(result, 'elements'):,}"])
