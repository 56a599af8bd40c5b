"""A stream with ten gigabytes of state on three workers, and what can be done to it."""

import contextlib
import math
import subprocess
import time
from collections.abc import Callable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms import userstate

from beam_sponge import SpongeResult
from beam_sponge.program import find_program
from sponge_bench.common.cluster import Cluster
from sponge_bench.common.jobs import value, wait_for, wait_for_checkpoint
from sponge_bench.common.notes import Notes
from sponge_bench.scale.noise import noise
from sponge_bench.scale.numbers import PARTITIONS, Numbers
from sponge_bench.scale.outcome import check

INTERVAL_SECONDS, CHANGED_BYTES = 5, 10_000
_KEYS, _KEPT_BYTES = 100_000, 90_000
_WORKERS, _MEMORY = 3, "--memory=1G"
_NUMBER_BYTES, _READ_EVERY = 8, 25
_CLOSELY_SECONDS = 0.05


class _Keep(beam.DoFn):
    """Fills a key's state with its first element, and rewrites a tenth of it with each.

    Some elements first check that the state is what the key's last one has left.
    """

    KEPT = userstate.BagStateSpec("kept", beam.coders.BytesCoder())
    LATEST = userstate.ReadModifyWriteStateSpec("latest", beam.coders.BytesCoder())

    def __init__(self, keys: int, output: Notes) -> None:
        self._keys, self._output = keys, output

    def start_bundle(self) -> None:
        self._earliest, self._count = float("inf"), 0

    def process(
        self,
        element: tuple[int, int],
        due: Any = beam.DoFn.TimestampParam,
        kept: Any = beam.DoFn.StateParam(KEPT),
        latest: Any = beam.DoFn.StateParam(LATEST),
    ) -> None:
        _, n = element
        if n < self._keys:
            kept.add(noise(_KEPT_BYTES))
        elif n % _READ_EVERY == 0:
            follows = (latest.read() or b"").startswith(
                (n - self._keys).to_bytes(_NUMBER_BYTES, "big")
            )
            if not follows or sum(map(len, kept.read())) != _KEPT_BYTES:
                beam.metrics.Metrics.counter("state", "wrong_reads").inc()
        latest.write(n.to_bytes(_NUMBER_BYTES, "big") + noise(CHANGED_BYTES - _NUMBER_BYTES))
        self._earliest, self._count = min(self._earliest, float(due)), self._count + 1

    def finish_bundle(self) -> None:
        if self._count:
            beam.metrics.Metrics.counter("state", "elements").inc(self._count)
            self._output.add(self._earliest, self._count)


def _keyed(n: int, keys: int) -> tuple[int, int]:
    return n % keys, n


class KeptState:
    """Once it is made, its state is full and in a checkpoint, and `source` waits to begin."""

    def __init__(self, cluster: Cluster, scale: float, interval: int = INTERVAL_SECONDS) -> None:
        self._cluster, self._interval = cluster, interval
        # The elements of a key come from one partition of the source, and so in order.
        self._keys = max(1, round(_KEYS * scale / PARTITIONS)) * PARTITIONS
        self._uploaded_earlier = 0
        self._workers = [cluster.add_worker(flags=[_MEMORY]) for _ in range(_WORKERS)]
        self.source = Numbers(cluster.folder)
        self.output = Notes(cluster.folder / "output")
        self._result = self._submit()
        self._wait_for_workers()
        self.source.begin(rate=math.inf, until=self._keys)
        self.wait_for(lambda: self.value("elements") >= self._keys)
        if interval:
            self.wait_for_checkpoint()

    def value(self, name: str) -> int:
        return value(self._result, name)

    def wait_for(self, condition: Callable[[], object]) -> None:
        wait_for(self._result, condition)

    def wait_for_checkpoint(self) -> None:
        wait_for_checkpoint(self._result)

    def check(self) -> None:
        check("the number of wrong reads", self.value("wrong_reads"), 0)

    def uploaded_bytes(self) -> int:
        """Unlike the counter, it goes on through an update and a return to a checkpoint."""
        return self._uploaded_earlier + self.value("checkpoint_uploaded_bytes")

    def take_savepoint(self) -> None:
        """Removes it too, so that it holds on to no files."""
        jobs = [find_program(), "jobs", f"--endpoint={self._cluster.endpoint}"]
        path = subprocess.check_output([*jobs, "savepoint", self._result.job_id], text=True).strip()
        subprocess.check_output([*jobs, "savepoints", "--remove", path])

    def update(self) -> None:
        self.check()
        old, self._result = self._result, self._submit("--update")
        old.wait_until_finish()
        self._uploaded_earlier += value(old, "checkpoint_uploaded_bytes")
        self._wait_for_workers()

    def add_worker(self) -> None:
        self._workers.append(self._cluster.add_worker(flags=[_MEMORY]))
        self._wait_for_workers()

    def dismiss_worker(self) -> None:
        self._workers.pop(0).terminate()
        self._wait_for_workers()

    def kill_worker(self) -> float:
        """Returns the seconds from when the job goes back until it has committed elements again."""
        uploaded, rollbacks = self.uploaded_bytes(), self.value("rollbacks")
        self._workers.pop(0).kill()
        wait_for(self._result, lambda: self.value("rollbacks") > rollbacks, _CLOSELY_SECONDS)
        noticed, elements = time.monotonic(), self.value("elements")
        self._uploaded_earlier += uploaded - self.uploaded_bytes()
        wait_for(self._result, lambda: self.value("elements") > elements, _CLOSELY_SECONDS)
        return time.monotonic() - noticed

    def _wait_for_workers(self) -> None:
        self.wait_for(lambda: self.value("workers") == len(self._workers))

    def _submit(self, *flags: str) -> SpongeResult:
        pipeline = self._cluster.pipeline(
            "--streaming",
            "--job_name=kept-state",
            f"--checkpoint_interval={self._interval}",
            f"--max_slots={_WORKERS}",
            # Elements are small, and the SDK holds all that a bundle writes.
            "--max_bundle_size=250",
            *flags,
        )
        pairs = pipeline | self.source.read() | beam.Map(_keyed, self._keys)
        pairs | beam.ParDo(_Keep(self._keys, self.output))
        result: SpongeResult = pipeline.run()
        self._cluster.callback(result.cancel)
        return result


@contextlib.contextmanager
def running(scale: float, interval: int = INTERVAL_SECONDS) -> Iterator[KeptState]:
    with Cluster(_MEMORY, takes_workers=True) as cluster:
        job = KeptState(cluster, scale, interval)
        yield job
        job.check()
