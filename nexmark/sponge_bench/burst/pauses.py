"""Stops the processes of a VM now and then, as a stall or a garbage collector would."""

import contextlib
import threading
import time
from collections.abc import Iterator

import psutil

from sponge_bench.burst.plan import Pause


@contextlib.contextmanager
def repeated(pause: Pause, service: psutil.Process, start: float, end: float) -> Iterator[None]:
    """From `start` to `end`, in seconds since the epoch."""
    stopped = threading.Event()

    def run() -> None:
        at = start
        while at < end and not stopped.wait(at - time.time()):
            processes = service.children(recursive=True) + [service] * pause.whole_vm
            with contextlib.ExitStack() as suspended:
                for process in processes:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.suspend()
                        suspended.callback(process.resume)
                time.sleep(pause.seconds)
            at += pause.every

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
