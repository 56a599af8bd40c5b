"""A source of 0, 1, 2 and so on, at a pace that the benchmark sets while the job runs."""

import json
import math
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.timestamp import Duration, Timestamp

from sponge_bench.common.offsets import NO_END, Offsets

PARTITIONS = 4
_PAUSE = Duration(0.05)
_MOST_AT_ONCE = 250


@dataclass(frozen=True)
class _Pace:
    """`first` is due at `origin`, in seconds since the epoch. `until` is never due."""

    origin: float = 0
    rate: float = 1
    first: int = 0
    until: int = 0

    def due(self, n: int) -> float:
        return self.origin + max(0, n - self.first) / self.rate if n < self.until else math.inf

    def reached(self, now: float) -> int:
        return int(min(self.until, self.first + (now - self.origin) * self.rate))


class Numbers(beam.DoFn, Offsets):
    """Each is stamped with when it is due. None is before `begin`."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / "pace"

    def read(self) -> beam.PTransform:
        return beam.Create(range(PARTITIONS), reshuffle=False) | beam.ParDo(self)

    def begin(self, rate: float, until: int = NO_END) -> None:
        """Goes on from the last number that has come due. The rate may be infinite."""
        now = time.time()
        self._write(_Pace(now, rate, self._pace().reached(now), until))

    def stop(self) -> None:
        """Holds back even the numbers that are due."""
        self._write(_Pace())

    def _write(self, pace: _Pace) -> None:
        draft = self._file.with_suffix(".draft")
        draft.write_text(json.dumps(asdict(pace)))
        draft.rename(self._file)

    def _pace(self) -> _Pace:
        return _Pace(**json.loads(self._file.read_text())) if self._file.exists() else _Pace()

    def truncate(self, element: Any, restriction: Any) -> None:
        """A drain ends it. By default its offsets count as bounded, and would be read on."""

    @beam.DoFn.unbounded_per_element()  # type: ignore[untyped-decorator]
    def process(
        self,
        partition: int,
        tracker: Any = beam.DoFn.RestrictionParam(),
        watermark: Any = beam.DoFn.WatermarkEstimatorParam(
            ManualWatermarkEstimator.default_provider()
        ),
    ) -> Iterator[Any]:
        now, pace, first = time.time(), self._pace(), tracker.current_restriction().start
        # A new pace may begin just before the last number of the old one.
        earliest = watermark.current_watermark() or Timestamp(0)
        for offset in range(first, first + _MOST_AT_ONCE):
            n = offset * PARTITIONS + partition
            if pace.due(n) > now:
                tracker.defer_remainder(_PAUSE)
                return
            if not tracker.try_claim(offset):
                return
            due = max(earliest, Timestamp(pace.due(n)))
            watermark.set_watermark(due)
            yield TimestampedValue(n, due)
        tracker.defer_remainder()
