"""An open-loop source: it emits no event before it is due, and never moves a due time."""

import time
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.io.iobase import RestrictionProgress, RestrictionTracker, WatermarkEstimator
from apache_beam.metrics import Metrics
from apache_beam.transforms.core import RestrictionProvider, WatermarkEstimatorProvider
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.timestamp import Duration, Timestamp

from sponge_bench.generator.events import event
from sponge_bench.generator.origin import Origin
from sponge_bench.generator.schedule import Schedule

# The counter of looks for an origin that has not been announced.
WAITING = "waiting"

_EVENTS_PER_CLAIM = 8
_WAIT_MS = 250

# Every so-manyth event from the first number up to the second.
_Restriction = tuple[int, int]


class _Tracker(RestrictionTracker):
    """A claim names the next event that is not claimed."""

    def __init__(self, restriction: _Restriction) -> None:
        self._start, self._stop = restriction
        self._next = self._start

    def current_restriction(self) -> _Restriction:
        return self._start, self._stop

    def current_progress(self) -> RestrictionProgress:
        done, left = self._next - self._start, max(self._stop - self._next, 0)
        # Beam would derive the fraction from output sizes, which are NaN until one is sampled.
        return RestrictionProgress(
            fraction=done / (done + left or 1), completed=done, remaining=left
        )

    def try_claim(self, position: int) -> bool:
        if self._next >= self._stop:
            return False
        self._next = position
        return True

    def try_split(self, fraction_of_remainder: float) -> tuple[_Restriction, _Restriction] | None:
        """Always a checkpoint, since later events are not due yet."""
        if self._next >= self._stop:
            return None
        residual, self._stop = (self._next, self._stop), self._next
        return self.current_restriction(), residual

    def check_done(self) -> None:
        if self._next < self._stop:
            raise ValueError(f"Events from {self._next} to {self._stop} were not claimed.")

    def is_bounded(self) -> bool:
        return False


class _Watermark(WatermarkEstimator):
    """A manual watermark whose state is a number, where Beam's would be pickled."""

    def __init__(self, millis: int) -> None:
        self._millis = millis

    def advance(self, millis: int) -> None:
        self._millis = max(self._millis, millis)

    def get_estimator_state(self) -> int:
        return self._millis

    def current_watermark(self) -> Timestamp:
        return Timestamp(0, self._millis * 1000)

    def observe_timestamp(self, timestamp: Timestamp) -> None:
        pass


class Generate(beam.DoFn, RestrictionProvider, WatermarkEstimatorProvider):
    """Deals the events of a schedule round-robin to its restrictions.

    One that has caught up defers until its next event is due.
    """

    def __init__(self, schedule: Schedule, origin: Origin, restrictions: int) -> None:
        self._schedule = schedule
        self._origin = origin
        self._stride = restrictions

    def initial_restriction(self, element: bytes) -> _Restriction:
        return 0, self._schedule.events

    def split(self, element: bytes, restriction: _Restriction) -> list[_Restriction]:
        return [(first, restriction[1]) for first in range(min(self._stride, restriction[1]))]

    def create_tracker(self, restriction: _Restriction) -> _Tracker:
        return _Tracker(restriction)

    def restriction_size(self, element: bytes, restriction: _Restriction) -> int:
        """The backlog: events that are due."""
        origin = self._origin.millis()
        due = self._schedule.due_by(_now() - origin) if origin else 0
        return len(range(restriction[0], min(due, restriction[1]), self._stride))

    def restriction_coder(self) -> Any:
        return beam.coders.TupleCoder([beam.coders.VarIntCoder()] * 2)

    def initial_estimator_state(self, element: bytes, restriction: _Restriction) -> int:
        return 0

    def create_watermark_estimator(self, estimator_state: int) -> _Watermark:
        return _Watermark(estimator_state)

    def estimator_state_coder(self) -> Any:
        return beam.coders.VarIntCoder()

    @beam.DoFn.unbounded_per_element()  # type: ignore[untyped-decorator]
    def process(
        self,
        element: bytes,
        tracker: Any = beam.DoFn.RestrictionParam(),
        watermark: Any = beam.DoFn.WatermarkEstimatorParam(),
    ) -> Iterator[Any]:
        now = _now()  # Before the file is read: an origin announced later lies after this.
        origin = self._origin.millis()
        if not origin:
            Metrics.counter("generator", WAITING).inc()
            watermark.advance(now)
            tracker.defer_remainder(Duration(micros=_WAIT_MS * 1000))
            return

        schedule, stride, advance = self._schedule, self._stride, watermark.advance
        number = tracker.current_restriction()[0]
        while number < schedule.events:
            upcoming = origin + schedule.due(number)
            advance(upcoming)
            now = _now()
            if upcoming > now:
                tracker.defer_remainder(Duration(micros=(upcoming - now) * 1000))
                return
            end = min(schedule.due_by(now - origin), number + _EVENTS_PER_CLAIM * stride)
            block = range(number, end, stride)
            number = block[-1] + stride
            if not tracker.try_claim(number):
                return
            for each in block:
                due = schedule.due(each)
                timestamp = Timestamp(0, (origin + due) * 1000)
                yield TimestampedValue(event(each, due, schedule, origin), timestamp)


class _ClockWatermark(_Watermark):
    def get_estimator_state(self) -> int:
        return _now()

    def current_watermark(self) -> Timestamp:
        return Timestamp(0, _now() * 1000)


class GenerateByClock(Generate):
    """Its watermark follows the clock, so only its sizes show a backlog."""

    def create_watermark_estimator(self, estimator_state: int) -> _Watermark:
        return _ClockWatermark(estimator_state)


def _now() -> int:
    return time.time_ns() // 1_000_000
