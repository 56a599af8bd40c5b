"""Starts SDK processes as forks of the launching process, which has already imported Beam.

That saves each of them seconds of imports. Forking is safe only before gRPC is first used, so a
*fork server* splits off then and forks the workers when they are asked for.
"""

import atexit
import contextlib
import gc
import json
import logging
import os
import signal
import socket
import sys
import threading
import traceback
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

from beam_sponge import worker

# Arrow's allocator keeps this thread, and prepares for forks itself.
_HARMLESS_THREAD = "jemalloc_bg_thd"
_ORDER_BYTES = 1 << 16


class Fork:
    """A worker of the fork server, which reports its process id and later its exit status."""

    def __init__(self, reports: socket.socket) -> None:
        with reports:
            self._reports = reports.makefile()
        if not (line := self._reports.readline()):
            self._reports.close()
            raise OSError("the fork server has gone")
        self.pid = int(line)

    def wait(self) -> int:
        with self._reports:
            return int(self._reports.readline() or -signal.SIGKILL)

    def kill(self) -> None:
        if not self._reports.closed:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


class ForkServer:
    """A copy of this process that does nothing but fork. It exits when this process does."""

    def __init__(self, pid: int, orders: socket.socket) -> None:
        self._pid = pid
        self._orders = orders

    @classmethod
    def start(cls) -> "ForkServer | None":
        """A server, or None if this process holds threads or files that a copy must not share."""
        if sys.platform != "linux" or threading.active_count() > 1:
            return None
        try:
            if _has_open_files() or _thread_names() - {_own_thread_name()}:
                return None
        except OSError:
            return None
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            if stream:
                stream.flush()
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This process .* is multi-threaded")
            if (pid := os.fork()) == 0:
                ours.close()
                _run_server(theirs)
        server = cls(pid, ours)
        # A pool of nameless threads that is ready for forks, like NumPy's, has just shut down.
        # One that is still there, like OpenMP's, would hang the first worker that used it.
        if _thread_names():
            server.close()
            return None
        return server

    def fork(self, provision_endpoint: str, env: Mapping[str, str]) -> Fork:
        """Starts a worker, in a group of its own, with `env` added to its environment."""
        ours, theirs = socket.socketpair()
        with theirs:
            order = json.dumps([provision_endpoint, dict(env)]).encode()
            socket.send_fds(self._orders, [order], [theirs.fileno()])
        return Fork(ours)

    def close(self) -> None:
        """Ends the server. Its workers must have been waited for."""
        if self._orders.fileno() < 0:
            return  # By now its id may be another process's.
        self._orders.close()
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)


def _has_open_files() -> bool:
    """Whether this process has opened a file or a connection; what it inherited is no matter."""
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):  # The listing's own descriptor is closed by now.
            if not os.get_inheritable(int(name)):
                return True
    return False


def _own_thread_name() -> str:
    return Path("/proc/thread-self/comm").read_text().strip()


def _thread_names() -> set[str]:
    """The names of the other threads, native ones included."""
    names = set()
    for task in Path("/proc/self/task").iterdir():
        if int(task.name) != threading.get_native_id():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                names.add((task / "comm").read_text().strip())
    return names - {_HARMLESS_THREAD}


def _run_server(orders: socket.socket) -> NoReturn:
    """Never returns, in the server or in a worker, so the launching code is not run twice."""
    try:
        _detach()
        if order := _fork_on_demand(orders):
            provision_endpoint, env = order
            os.setsid()
            os.environ.update(env)
            if numpy_random := sys.modules.get("numpy.random"):
                numpy_random.seed()  # Python reseeds only its own generator.
            worker.run_forked(provision_endpoint)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _detach() -> None:
    """Drops what belongs to the launching process alone."""
    gc.freeze()
    os.setsid()
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    atexit._clear()
    logging.getLogger().handlers.clear()
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


def _fork_on_demand(orders: socket.socket) -> tuple[str, dict[str, str]] | None:
    """Returns its order in each new worker, and None in the server once the orders end."""
    children: dict[int, socket.socket] = {}

    def report_exits(*_: object) -> None:
        for pid in list(children):
            with contextlib.suppress(OSError):
                ended, status = os.waitpid(pid, os.WNOHANG)
                if ended:
                    with children.pop(pid) as reports:
                        reports.sendall(b"%d\n" % os.waitstatus_to_exitcode(status))

    signal.signal(signal.SIGCHLD, report_exits)
    while True:
        order, descriptors, _, _ = socket.recv_fds(orders, _ORDER_BYTES, 1)
        if not order:
            return None
        reports = socket.socket(fileno=descriptors[0])
        if (pid := os.fork()) == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for inherited in (orders, reports, *children.values()):
                inherited.close()
            provision_endpoint, env = json.loads(order)
            return provision_endpoint, env
        reports.sendall(b"%d\n" % pid)
        children[pid] = reports
        report_exits()  # It may have ended before it was listed.
