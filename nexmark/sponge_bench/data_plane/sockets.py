"""The bytes that pass through the TCP sockets of a process, from the kernel's counters."""

import re
import subprocess
from collections import Counter
from dataclasses import dataclass


@dataclass(frozen=True)
class _Socket:
    local: str
    peer: str


@dataclass(frozen=True)
class _Reading:
    pid: int
    # Sent and received.
    size: int


class Traffic:
    """Counts from when it is made. A socket that closes counts up to the `sample` before that."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._sizes: dict[_Socket, int] = {}
        self._peers: dict[_Socket, int] = {}
        self.sample()
        self._at_start = dict(self._sizes)

    def sample(self) -> None:
        readings = _read_all()
        for socket, reading in readings.items():
            if reading.pid == self._pid:
                self._sizes[socket] = reading.size
                if other_end := readings.get(_Socket(socket.peer, socket.local)):
                    self._peers[socket] = other_end.pid

    def by_peer(self) -> Counter[int | None]:
        """Bytes in both directions, by the id of the process at the other end, if it is known."""
        totals: Counter[int | None] = Counter()
        for socket, size in self._sizes.items():
            totals[self._peers.get(socket)] += size - self._at_start.get(socket, 0)
        return totals


def _read_all() -> dict[_Socket, _Reading]:
    command = ["ss", "--tcp", "--info", "--numeric", "--processes", "--no-header", "--oneline"]
    readings = {}
    for line in subprocess.check_output(command, text=True).splitlines():
        if owner := re.search(r"\bpid=(\d+)", line):
            # A socket of IPv6 has another name for the same address of IPv4.
            local, peer = (re.sub(r"^\[::ffff:(.*)\]", r"\1", it) for it in line.split()[3:5])
            # Unlike `bytes_sent`, `bytes_acked` leaves retransmissions out.
            size = sum(map(int, re.findall(r"\bbytes_(?:acked|received):(\d+)", line)))
            readings[_Socket(local, peer)] = _Reading(int(owner[1]), size)
    return readings
