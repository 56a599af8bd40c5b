"""Splittable sources: offsets that split on demand, an endless count, and a burst."""

import time
from pathlib import Path

import apache_beam as beam
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.timestamp import Duration, Timestamp

from kit.work import toil

ENDLESS = 10**12


class Offsets(beam.RestrictionProvider):
    """The offsets from 0 to `stop`, which split only at the fractions that `splits` accepts."""

    def __init__(self, stop, splits=lambda fraction: fraction == 0):
        self._stop = stop
        self._splits = splits

    def initial_restriction(self, element):
        return OffsetRange(0, self._stop)

    def create_tracker(self, restriction):
        return _Tracker(restriction, self._splits)

    def restriction_size(self, element, restriction):
        return restriction.size()


class _Tracker(OffsetRestrictionTracker):
    def __init__(self, restriction, splits):
        super().__init__(restriction)
        self._splits = splits
        self._bounded = restriction.stop < ENDLESS

    def try_split(self, fraction_of_remainder):
        if self._splits(fraction_of_remainder):
            return super().try_split(fraction_of_remainder)
        return None

    def is_bounded(self):
        return self._bounded


class _Count(beam.DoFn):
    @beam.DoFn.unbounded_per_element()
    def process(
        self,
        _,
        tracker=beam.DoFn.RestrictionParam(Offsets(ENDLESS)),
        watermark=beam.DoFn.WatermarkEstimatorParam(ManualWatermarkEstimator.default_provider()),
    ):
        n = tracker.current_restriction().start
        while tracker.try_claim(n):
            yield TimestampedValue(n, n)
            watermark.set_watermark(Timestamp(n))
            time.sleep(0.01)
            n += 1


def endless():
    """0, 1, 2, ..., each at that many seconds, from a source that never checkpoints itself."""
    return "Endless" >> (beam.Impulse() | beam.ParDo(_Count()))


class Burst(beam.DoFn, beam.RestrictionProvider):
    """The numbers below `count`, due at `rate` a second from when `begin` is called.

    Number n is in partition n % `partitions`. Reading it takes `cost` seconds. A source that is
    `held` keeps its last number until `release` is called.
    """

    def __init__(self, folder, count, rate, partitions=4, cost=0.0, held=False):
        self._origin_file = Path(folder).absolute() / "origin"
        self._count, self._rate, self._partitions, self._cost = count, rate, partitions, cost
        self._hold = self._origin_file.with_name("hold")
        if held:
            self._hold.touch()

    def release(self):
        self._hold.unlink()

    def read(self):
        return beam.Create(range(self._partitions), reshuffle=False) | beam.ParDo(self)

    def begin(self):
        """Returns the whole second at which number 0 is due."""
        origin = int(time.time()) + 1
        draft = self._origin_file.with_suffix(".draft")
        draft.write_text(str(origin))
        draft.rename(self._origin_file)
        return origin

    def initial_restriction(self, partition):
        return OffsetRange(0, len(range(partition, self._count, self._partitions)))

    def create_tracker(self, restriction):
        return OffsetRestrictionTracker(restriction)

    def restriction_size(self, partition, restriction):
        return restriction.size()

    @beam.DoFn.unbounded_per_element()
    def process(
        self,
        partition,
        tracker=beam.DoFn.RestrictionParam(),
        watermark=beam.DoFn.WatermarkEstimatorParam(ManualWatermarkEstimator.default_provider()),
    ):
        if not self._origin_file.exists():
            tracker.defer_remainder(Duration(0.05))
            return
        origin = Timestamp(int(self._origin_file.read_text()))
        offset = tracker.current_restriction().start
        while True:
            n = offset * self._partitions + partition
            due = origin + Duration(micros=n * 1000 // self._rate * 1000)
            watermark.set_watermark(due)
            if n < self._count and (early := float(due) - time.time()) > 0:
                tracker.defer_remainder(Duration(early))
                return
            if n == self._count - 1 and self._hold.exists():
                tracker.defer_remainder(Duration(0.05))
                return
            if not tracker.try_claim(offset):
                return
            toil("read", self._cost)
            yield TimestampedValue(n, due)
            offset += 1
