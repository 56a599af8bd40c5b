"""A source of 0, 1, 2 and so on, without end."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.timestamp import Duration, Timestamp

from sponge_bench.common.offsets import Offsets

_PARTITIONS = 4
_PAUSE = Duration(0.05)
_MOST_AT_ONCE = 250


class Numbers(beam.DoFn, Offsets):
    """Those below `backlog` are there at once. Each other is stamped with when it is due."""

    def __init__(self, folder: Path, backlog: int = 0) -> None:
        self._pace, self._backlog = folder / "pace", backlog

    def read(self) -> beam.PTransform:
        return beam.Create(range(_PARTITIONS), reshuffle=False) | beam.ParDo(self)

    def begin(self, rate: float) -> None:
        draft = self._pace.with_suffix(".draft")
        draft.write_text(json.dumps([time.time(), rate]))
        draft.rename(self._pace)

    @beam.DoFn.unbounded_per_element()  # type: ignore[untyped-decorator]
    def process(
        self,
        partition: int,
        tracker: Any = beam.DoFn.RestrictionParam(),
        watermark: Any = beam.DoFn.WatermarkEstimatorParam(
            ManualWatermarkEstimator.default_provider()
        ),
    ) -> Iterator[Any]:
        origin, rate = json.loads(self._pace.read_text()) if self._pace.exists() else (1e10, 1)
        now, first = time.time(), tracker.current_restriction().start
        for offset in range(first, first + _MOST_AT_ONCE):
            n = offset * _PARTITIONS + partition
            due = origin + (n - self._backlog) / rate if n >= self._backlog else 0
            if due > now:
                tracker.defer_remainder(_PAUSE)
                return
            if not tracker.try_claim(offset):
                return
            watermark.set_watermark(Timestamp(due))
            yield TimestampedValue(n, due)
        tracker.defer_remainder()
