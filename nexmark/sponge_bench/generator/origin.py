"""The start of a schedule, which the driver announces in a file once the job is ready."""

import math
import time
from pathlib import Path

# Every window size and period divides this, so windows fall alike in all runs.
_ALIGNMENT_SECONDS = 2
# More than a source takes to look again, so that its watermark never passes the origin.
_NOTICE_SECONDS = 1


def upcoming() -> int:
    """The next second that can serve as an origin."""
    return align(time.time() + _NOTICE_SECONDS)


def align(second: float) -> int:
    return math.ceil(second / _ALIGNMENT_SECONDS) * _ALIGNMENT_SECONDS


def announce(file: Path, second: int) -> None:
    draft = file.with_suffix(".draft")
    draft.write_text(str(second * 1000))
    draft.rename(file)


class Origin:
    """A worker's view of the file."""

    def __init__(self, file: Path) -> None:
        self._file = str(file)
        self._millis = 0

    def millis(self) -> int:
        """Milliseconds since the epoch, or 0 before the announcement."""
        if not self._millis:
            try:
                with open(self._file) as text:
                    self._millis = int(text.read())
            except FileNotFoundError:
                pass
        return self._millis
