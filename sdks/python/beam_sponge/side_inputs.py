"""Keeps a side input that cannot change decoded from one bundle to the next.

Beam does that only for a DoFn all of whose side inputs are in the global window. One that can
change does not count as such, by the runner's doing, so a large table beside it would be fetched
and decoded again for each bundle.
"""

from typing import Any

from apache_beam.portability import common_urns
from apache_beam.runners.worker.bundle_processor import StateBackedSideInputMap

_reset = StateBackedSideInputMap.reset


def install() -> None:
    StateBackedSideInputMap.reset = _reset_unless_constant


def _reset_unless_constant(self: Any) -> None:
    # A multimap is read key by key, and Beam's own cache serves that well.
    is_whole = self._side_input_data.access_pattern == common_urns.side_inputs.ITERABLE.urn
    if not (is_whole and self.is_globally_windowed()):
        _reset(self)
