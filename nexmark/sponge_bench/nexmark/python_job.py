"""Runs one of Beam's Python query modules: `python_job QUERY FILE OPTION...`."""

import importlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.io.restriction_trackers import OffsetRange
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.timestamp import Timestamp

from sponge_bench.common.offsets import Offsets
from sponge_bench.generator.events import event
from sponge_bench.generator.schedule import Profile, Schedule

_SCHEDULE = Schedule(Profile("steady", rate=500, factor=1, lead=12, burst=0, tail=0))
_EVENTS_IN_A_BUNDLE = 400
FIRST_CATEGORY = 10
SETTINGS = {
    "auction_skip": 7,
    "window_size_sec": 2,
    "window_period_sec": 1,
    "max_auction_waiting_time": 600,
    "max_log_events": 100_000,
    "occasional_delay_sec": 3,
}


def _due(number: int) -> Timestamp:
    return Timestamp(micros=_SCHEDULE.due(number) * 1000)


def _event(number: int, times_are_numbers: bool) -> TimestampedValue:
    made = event(number, _SCHEDULE.due(number), _SCHEDULE, origin=0)
    if not times_are_numbers:
        made.date_time = _due(number)
    if hasattr(made, "category"):
        made.category += FIRST_CATEGORY
    return TimestampedValue(made, _due(number))


def events() -> list[Any]:
    return [_event(number, times_are_numbers=False).value for number in range(_SCHEDULE.events)]


class _AllEvents(Offsets):
    def initial_restriction(self, element: object) -> OffsetRange:
        return OffsetRange(0, _SCHEDULE.events)

    def restriction_size(self, element: object, restriction: OffsetRange) -> int:
        return int(restriction.size())


class _Stream(beam.DoFn):
    @beam.DoFn.unbounded_per_element()  # type: ignore[untyped-decorator]
    def process(
        self,
        times_are_numbers: bool,
        tracker: Any = beam.DoFn.RestrictionParam(_AllEvents()),
        watermark: Any = beam.DoFn.WatermarkEstimatorParam(
            ManualWatermarkEstimator.default_provider()
        ),
    ) -> Iterator[TimestampedValue]:
        first = tracker.current_restriction().start
        for number in range(first, first + _EVENTS_IN_A_BUNDLE):
            if not tracker.try_claim(number):
                return
            watermark.set_watermark(_due(number))
            yield _event(number, times_are_numbers)
        tracker.defer_remainder()


def _write(result: object, output: Path, at: Timestamp = beam.DoFn.TimestampParam) -> None:
    with output.open("a") as file:
        file.write(f"{at.micros} {result!r}\n")


def main(query: str, output: Path, flags: list[str]) -> None:
    options = PipelineOptions(flags, allow_unsafe_triggers=True)  # For query 11.
    module = importlib.import_module(f"apache_beam.testing.benchmarks.nexmark.queries.{query}")
    # Query 6 negates the time of a bid, and the coders that others use want a Timestamp.
    times_are_numbers = query == "query6"
    with beam.Pipeline(options=options) as pipeline:
        if options.view_as(StandardOptions).streaming:
            source = pipeline | beam.Create([times_are_numbers]) | beam.ParDo(_Stream())
        else:
            numbers = pipeline | beam.Create(range(_SCHEDULE.events))
            source = numbers | beam.Map(_event, times_are_numbers)
        module.load(source, SETTINGS, options) | beam.Map(_write, output)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
