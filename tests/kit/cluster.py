"""A service that takes workers, and their processes."""

import os
import signal
import subprocess
import time

from beam_sponge.program import find_program
from kit.jobs import gauge
from kit.programs import free_port
from kit.services import DurableService
from kit.waiting import PATIENCE, wait_for

RELAYED = "state files go through the service"


def _worker_environment(more=None):
    return {**os.environ, "SPONGE_PYTHON_MAIN": "beam_sponge.worker", **(more or {})}


class Cluster(DurableService):
    """A service, and workers of one slot that outlast its restarts."""

    def __init__(self, folder, *flags, env=None, network=None):
        folder.mkdir(exist_ok=True)
        self.key, self.workers, self._network = folder / "key", [], network
        self.coordinator = f"{network.gateway if network else '127.0.0.1'}:{free_port()}"
        ours = [f"--worker-listen={self.coordinator}", f"--cluster-key={self.key}"]
        super().__init__(folder, *ours, *flags, env=env)

    def __exit__(self, *_):
        for worker in list(self.workers):
            self.remove(worker, signal.SIGKILL)
        super().__exit__()

    def worker_command(self, *flags):
        ours = [f"--coordinator={self.coordinator}", f"--cluster-key={self.key}"]
        return [find_program(), "worker", *ours, f"--data-dir={self.folder / 'workers'}", *flags]

    def add(self, *flags, env=None, prefix=()):
        """Returns the worker's process, once it has joined the service. `prefix` starts that."""
        command, env = (
            [*prefix, *self.worker_command("--slots=1", *flags)],
            _worker_environment(env),
        )
        if self._network:
            command = ["unshare", "--net", "sh", "-c", 'echo; read _; exec "$@"', "sh", *command]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        worker = subprocess.Popen(command, text=True, env=env, **pipes)
        self.workers.append(worker)
        if self._network:
            worker.stdout.readline()
            self._network.plug(worker)
            print(file=worker.stdin, flush=True)
        assert any(line.startswith("Joined") for line in worker.stdout)
        return worker

    def add_logged(self, log):
        """As `add`, for a worker that prints everything into the file `log`."""
        with log.open("w") as file:
            command, env = self.worker_command("--slots=1"), _worker_environment()
            worker = subprocess.Popen(command, stdout=file, stderr=file, env=env)
        self.workers.append(worker)
        wait_for(lambda: "Joined" in log.read_text(), "the worker to join")
        return worker

    def remove(self, worker, how):
        """Returns its exit status."""
        self.workers.remove(worker)
        worker.send_signal(how)
        with worker:
            return worker.wait(2 * PATIENCE)


def settle(run, workers):
    """Waits until the job has that many workers, and has given them work if it still has any."""
    wait_for(lambda: gauge(run, "workers") == workers, f"the job to have {workers} workers")
    # On a slow machine, a source may have run dry by now.
    enough, deadline = run.count("worker_steps") + 20, time.monotonic() + 10
    while workers and run.count("worker_steps") < enough and time.monotonic() < deadline:
        time.sleep(0.05)
