"""The restrictions of the benchmarks' simple sources."""

from typing import Any

import apache_beam as beam
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker

NO_END = 1 << 60


class Offsets(beam.RestrictionProvider):
    """From 0 on, without an end and without a known size."""

    def initial_restriction(self, element: Any) -> OffsetRange:
        return OffsetRange(0, NO_END)

    def create_tracker(self, restriction: OffsetRange) -> OffsetRestrictionTracker:
        return OffsetRestrictionTracker(restriction)

    def restriction_size(self, element: Any, restriction: OffsetRange) -> int:
        return 1
