"""The last step of a query, which leaves one receipt for each bundle in a string-set metric.

The runner commits metrics with their bundle, so a result counts once however often it is made.
A receipt is the JSON list `[clock, nonce, checksum, counts, panes]`, with times in milliseconds
after the origin. `counts` maps due times to numbers of results. `panes` holds
`[key, index, value, due]` for results that a later pane may replace.
"""

import json
import os
import time
import zlib
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.metrics.execution import MetricsEnvironment

from sponge_bench.generator import events
from sponge_bench.generator.origin import Origin
from sponge_bench.generator.schedule import Schedule

NAMESPACE = "burst"
RECEIPTS = "receipts"

# The service rewrites a whole set to add to it, so a new one is begun this often.
_SET_MS = 4000
_DUE_STEP_MS = 10
# Later results share one due time for each second, or a replay would outgrow Beam's 1 MB for a set.
_LONG_AGO_MS = 10_000


class _Sink(beam.DoFn):
    def __init__(self, origin: Origin) -> None:
        self._origin = origin

    def start_bundle(self) -> None:
        self._begun = time.time_ns() // 1_000_000 - self._origin.millis()
        self._checksum = 0
        self._counts: dict[int, int] = {}
        self._panes: list[tuple[int, int, int, int]] = []

    def finish_bundle(self) -> None:
        if not self._counts and not self._panes:
            return
        clock = time.time_ns() // 1_000_000 - self._origin.millis()
        receipt = [clock, os.urandom(4).hex(), self._checksum, self._counts, self._panes]
        # Beam would send the empty sets of earlier bundles again with every bundle.
        MetricsEnvironment.current_container().metrics.clear()
        receipts = Metrics.string_set(NAMESPACE, f"{RECEIPTS}{clock // _SET_MS}")
        receipts.add(json.dumps(receipt, separators=(",", ":")))


class Bids(_Sink):
    """For bids that are due when they were made."""

    def process(self, bid: Any) -> None:
        self._checksum += hash((bid.auction, bid.bidder, bid.price, bid.date_time))
        step = 1000 if self._begun - bid.date_time > _LONG_AGO_MS else _DUE_STEP_MS
        due = bid.date_time - bid.date_time % step
        self._counts[due] = self._counts.get(due, 0) + 1


class Windowed(_Sink):
    """For results that are due when their window ends."""

    def process(self, result: Any, window: Any = beam.DoFn.WindowParam) -> None:
        due = window.end.micros // 1000 - self._origin.millis()
        self._checksum += zlib.crc32(f"{due} {result!r}".encode())
        self._counts[due] = self._counts.get(due, 0) + 1


class Sellers(_Sink):
    """For a seller's running average, which is due when the seller's auctions close."""

    def __init__(self, origin: Origin, schedule: Schedule) -> None:
        super().__init__(origin)
        self._schedule = schedule

    def process(self, result: Any, pane: Any = beam.DoFn.PaneInfoParam) -> None:
        seller = result["seller"]
        due = events.closing(seller, self._schedule)
        self._panes.append((seller, pane.index, result["price"], due))
