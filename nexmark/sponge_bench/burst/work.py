"""Work that is a wait, so that it is the same however fast the machine is and whatever else runs.

The waits of a process take turns, as work on its one core would.
"""

import threading
import time
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms import userstate

from sponge_bench.burst.plan import Spec
from sponge_bench.generator.origin import Origin

_CORE = threading.Lock()
_HAS_BEGUN = threading.Event()
# Shorter waits are added up, since each costs a system call.
_LEAST_SECONDS = 0.01


class Wait(beam.DoFn):
    """Passes its input on."""

    def __init__(self, spec: Spec, origin: Origin) -> None:
        self._case, self._profile, self._origin = spec.case, spec.profile, origin

    def start_bundle(self) -> None:
        second = time.time() - self._origin.millis() / 1000
        is_slow = self._profile.lead <= second < self._profile.burst_end
        self._each = self._case.wait * (self._case.slowdown if is_slow else 1)
        self._owed = 0.0

    def process(self, event: Any) -> Iterator[Any]:
        self._owe()
        yield event

    def finish_bundle(self) -> None:
        self._pay()

    def _owe(self) -> None:
        self._owed += self._each
        if not _HAS_BEGUN.is_set():
            _HAS_BEGUN.set()
            self._owed += self._case.first_wait
        if self._owed >= _LEAST_SECONDS:
            self._pay()

    def _pay(self) -> None:
        owed, self._owed = self._owed, 0.0
        if owed:
            with _CORE:
                time.sleep(owed)


class KeyedWait(Wait):
    """Passes the values of its input on. Its state keeps each key to one bundle at a time."""

    STATE = userstate.ReadModifyWriteStateSpec("state", beam.coders.VarIntCoder())

    def process(self, pair: Any, state: Any = beam.DoFn.StateParam(STATE)) -> Iterator[Any]:
        self._owe()
        yield pair[1]
