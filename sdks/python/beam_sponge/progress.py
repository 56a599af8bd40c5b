"""The line that shows a batch job's progress on a terminal."""

import threading
import time
from collections.abc import Iterable
from typing import TextIO

from apache_beam.coders import VarIntCoder
from apache_beam.portability.api import metrics_pb2

_STAGES = "sponge:metric:stages:v1"
_STAGES_DONE = "sponge:metric:stages_done:v1"
_ELEMENTS = "sponge:metric:elements:v1"
_ERASE_LINE = "\r\x1b[K"


class ProgressLine:
    """One line, drawn over itself."""

    def __init__(self, terminal: TextIO) -> None:
        self._terminal = terminal
        self._started = time.monotonic()
        self._lock = threading.Lock()
        self._visible = False

    def draw(self, infos: Iterable[metrics_pb2.MonitoringInfo]) -> None:
        totals = dict.fromkeys((_STAGES, _STAGES_DONE, _ELEMENTS), 0)
        for info in infos:
            if info.urn in totals:
                totals[info.urn] += VarIntCoder().decode(info.payload)
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        with self._lock:
            self._visible = True
            self._write(
                f"[{minutes}:{seconds:02}] {totals[_STAGES_DONE]}/{totals[_STAGES]} stages done, "
                f"{totals[_ELEMENTS]:,} elements\r"
            )

    def erase(self) -> None:
        with self._lock:
            if self._visible:
                self._visible = False
                self._write("")

    def _write(self, text: str) -> None:
        self._terminal.write(_ERASE_LINE + text)
        self._terminal.flush()
