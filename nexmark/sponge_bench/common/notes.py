"""A file through which SDK workers tell a benchmark what they have seen, and when."""

import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Note:
    """Times are in seconds since the epoch. `due` is that of the `count` elements noted."""

    at: float
    due: float
    count: int

    @property
    def latency(self) -> float:
        return self.at - self.due


class Notes:
    def __init__(self, file: Path) -> None:
        self._file = file
        file.touch()

    def add(self, due: float = 0, count: int = 1) -> None:
        line = f"{time.time()} {due} {count}\n"
        with self._file.open("a") as file:
            file.write(line)

    def is_empty(self) -> bool:
        return not self._file.stat().st_size

    def read(self) -> list[Note]:
        """Without a last line that is still being written."""
        lines = map(str.split, self._file.read_text().split("\n")[:-1])
        return [Note(float(at), float(due), int(count)) for at, due, count in lines]
