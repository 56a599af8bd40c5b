"""A way for SDK workers to tell a test what they have done."""

import json
from pathlib import Path

from kit.waiting import wait_for


class Journal:
    """A list in a file, which workers append to and tests read. Tuples come back as lists."""

    def __init__(self, path):
        self._path = Path(path)
        self._path.touch()

    def write(self, entry):
        with self._path.open("ab", buffering=0) as file:
            file.write(json.dumps(entry).encode() + b"\n")

    def read(self):
        return [json.loads(line) for line in self._path.read_text().split("\n")[:-1]]

    def wait_for(self, entry):
        wait_for(lambda: entry in self.read(), f"{entry!r} in the journal")

    def first_time(self, name):
        """True for one caller only, over all threads and processes."""
        try:
            self._path.with_suffix(f".{name}").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True
