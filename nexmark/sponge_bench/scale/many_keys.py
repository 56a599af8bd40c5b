"""Streams with a session or a timer for each of many keys, in Java, since Python is too slow."""

import re

from sponge_bench.common import java
from sponge_bench.common.cluster import Cluster
from sponge_bench.scale.outcome import Outcome, check


def sessions(cluster: Cluster, keys: int) -> Outcome:
    return _run(cluster, "SESSIONS", keys)


def timers(cluster: Cluster, keys: int) -> Outcome:
    return _run(cluster, "TIMERS", keys)


def _run(cluster: Cluster, kind: str, keys: int) -> Outcome:
    java.build()
    jars = [java.RUNNER, *java.libraries("runner")]
    command = java.command("sponge.scale.ManyKeys", jars, java.CLIENT_FLAGS)
    flags = [f"--jobEndpoint={cluster.endpoint}", f"--kind={kind}", f"--keys={keys}"]
    # The JVM prints its own warnings there too.
    lines = re.findall(r"(?m)^(\w+) (\d+)$", java.output_of([*command, *flags]))
    printed = {name: int(number) for name, number in lines}
    check("the number of results", printed.get("results", 0), keys)
    check("the sum of the results", printed.get("sum", 0), keys * (keys - 1) // 2)
    return Outcome(
        seconds=printed["milliseconds"] / 1e3,
        spilled_bytes=printed.get("spilled_bytes", 0),
        checkpoints=printed.get("checkpoints", 0),
    )
