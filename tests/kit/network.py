"""A network between workers, which a test can partition."""

import contextlib
import ipaddress
import os
import subprocess
import time


def _ip(words, within=None):
    enter = ["nsenter", f"--net=/proc/{within.pid}/ns/net"] if within else []
    subprocess.run([*enter, "ip", *words.split()], check=True)


class Network:
    """A bridge that joins the namespace of each worker to that of the test, and nothing else."""

    def __init__(self):
        assert os.environ.get("SPONGE_OFFLINE"), "partitions need the namespace of ci/offline"
        self._free = ipaddress.ip_network("192.0.2.0/24").hosts()
        self.gateway, self._addresses = next(self._free), {}

    def __enter__(self):
        # A bridge would otherwise change its address with its ports.
        _ip("link add name sponge up address 02:00:00:00:00:01 type bridge")
        _ip(f"address add {self.gateway}/24 dev sponge")
        return self

    def __exit__(self, *_):
        _ip("link delete dev sponge")

    def plug(self, worker):
        self._addresses[worker] = next(self._free)
        peer = f"peer name eth0 netns {worker.pid}"
        _ip(f"link add name port{worker.pid} up master sponge type veth {peer}")
        _ip(f"address add {self._addresses[worker]}/24 dev eth0", worker)
        for device in ("lo", "eth0"):
            _ip(f"link set dev {device} up", worker)

    def part(self, worker, other, seconds):
        """For that long, `worker` cannot reach `other`, or the service if that is None."""
        route = f"blackhole {self._addresses.get(other, self.gateway)}"
        with contextlib.ExitStack() as stack:
            _ip(f"route add {route}", worker)
            stack.callback(_ip, f"route delete {route}", worker)
            time.sleep(seconds)
