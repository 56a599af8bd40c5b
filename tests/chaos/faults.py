"""The faults that chaos tests choose from. Each returns whether it has struck."""

import contextlib
import signal
import time

import psutil

from kit.cloud import call

# A VM that is silent for five seconds is lost, so some partitions heal in time and some do not.
LONGEST_PARTITION = 8
HARNESSES = {"beam_sponge.worker", "org.apache.beam.fn.harness.FnHarness"}


class Faults:
    """Against a `Cluster`. Some need its `network`, its local `cloud` or its store in `s3`."""

    def __init__(self, rng, cluster, network=None, cloud=None, s3=None):
        self._rng, self._cluster = rng, cluster
        self._network, self._cloud, self._s3 = network, cloud, s3

    def menu(self):
        """Those that can be made with what it has."""
        return [
            *(self.kill_service, self.kill_sdk),
            *([self.kill_function] if self._cloud else []),
            *(self.kill_worker, self.kill_a_leaving_worker, self.rescale),
            *([self.part_from_service, self.part_workers] if self._network else []),
            *([self.stall_store] if self._s3 else []),
        ]

    def kill_service(self):
        self._cluster.restart(slots=self._rng.randint(1, 2))
        time.sleep(self._rng.uniform(0, 3))
        return True

    def kill_sdk(self):
        theirs = [psutil.Process(worker.pid).children(True) for worker in self._cluster.workers]
        processes = sum(theirs, self._cluster.processes())
        for process in self._rng.sample(processes, len(processes)):
            with contextlib.suppress(psutil.NoSuchProcess):
                if HARNESSES.intersection(process.cmdline()) and process.status() != "stopped":
                    process.kill()
                    return True
        return False

    def kill_function(self):
        return call(self._cloud, "POST", "strike", {"kind": "kill"})["sandbox"] is not None

    def kill_worker(self):
        self._replace(self._any_worker(), signal.SIGKILL)
        return True

    def kill_a_leaving_worker(self):
        (worker := self._any_worker()).terminate()
        time.sleep(self._rng.uniform(0, 0.1))
        self._replace(worker, signal.SIGKILL)
        return True

    def rescale(self):
        """Counts as no fault."""
        self._replace(self._any_worker(), signal.SIGTERM)
        return False

    def part_from_service(self):
        return self._part(self._any_worker(), None)

    def part_workers(self):
        return self._part(*self._rng.sample(self._cluster.workers, 2))

    def stall_store(self):
        self._s3.process.send_signal(signal.SIGSTOP)
        time.sleep(self._rng.uniform(0.2, 1))
        self._s3.process.send_signal(signal.SIGCONT)
        return True

    def _any_worker(self):
        return self._rng.choice(self._cluster.workers)

    def _replace(self, worker, how):
        self._cluster.remove(worker, how)
        self._cluster.add()

    def _part(self, worker, other):
        self._network.part(worker, other, self._rng.uniform(1, LONGEST_PARTITION))
        return True
