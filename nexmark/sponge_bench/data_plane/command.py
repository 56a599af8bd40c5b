"""Measures the bytes through the service's sockets, while worker processes shuffle a stream.

The job makes no checkpoints. A service has at least one slot, whose share is shown apart.
"""

import argparse
import logging
import os
import time
from dataclasses import dataclass

from beam_sponge import SpongeResult
from sponge_bench.common import arguments, tables
from sponge_bench.common.cluster import Cluster
from sponge_bench.common.jobs import value, wait_for
from sponge_bench.data_plane import pipeline
from sponge_bench.data_plane.sockets import Traffic
from sponge_bench.generator import origin
from sponge_bench.generator.schedule import Profile, Schedule
from sponge_bench.generator.source import WAITING, Generate

_TARGET = 0.05
_RESTRICTIONS_OF_SLOT = 2
# The job outlives its events, and so do its sockets.
_PAUSE_SECONDS = 3600
# Partitions have been placed when none has moved for this long.
_SETTLING_SECONDS = 3


@dataclass(frozen=True)
class _Measured:
    """In bytes, apart from the numbers of hosts that have had a part in each stage."""

    data: int
    with_workers: int
    own_slot: int
    with_own_sdk: int
    with_client: int
    reading_hosts: int
    grouping_hosts: int


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, positive = parser.add_argument, arguments.positive
    add("--workers", type=positive, default=16, help="processes, of one slot each")
    add("--rate", type=positive, default=5000, help="in events/s")
    add("--seconds", type=positive, default=20, help="for which events are due")
    add("--value-bytes", type=positive, default=1000, help="of each event")


def run(args: argparse.Namespace) -> int:
    logging.getLogger().setLevel(logging.ERROR)
    with Cluster(takes_workers=True) as cluster:
        measured = _measure(cluster, args)
    expected = args.rate * args.seconds * args.value_bytes
    if measured.data != expected:
        print(f"WRONG OUTPUT: the groups have {measured.data:,} bytes, not {expected:,}.")
        return 1
    _print(measured, args.workers)
    if measured.grouping_hosts < args.workers:
        print("That says little, since some workers have had no part in the shuffle.")
        return 1
    return 0


def _measure(cluster: Cluster, args: argparse.Namespace) -> _Measured:
    for number in range(args.workers):
        cluster.add_worker({pipeline.HOST: str(number)})
    slots, origin_file = args.workers + 1, cluster.folder / "origin"
    schedule = Schedule(Profile.with_pause(args.rate, args.seconds, _PAUSE_SECONDS))
    restrictions = _RESTRICTIONS_OF_SLOT * slots
    source = Generate(schedule, origin.Origin(origin_file), restrictions)
    stream = cluster.pipeline("--streaming", "--checkpoint_interval=0")
    pipeline.build(stream, source, args.value_bytes)
    result = stream.run()
    cluster.callback(result.cancel)
    wait_for(result, lambda: value(result, "workers") == args.workers and value(result, WAITING))
    wait_for(result, lambda: _has_settled(result))

    start = origin.upcoming()
    origin.announce(origin_file, start)
    time.sleep(max(start - time.time() - 0.5, 0))
    traffic = Traffic(cluster.service.pid)

    def is_done() -> bool:
        time.sleep(1)
        # Asking for metrics may itself cause traffic, so that waits for the last event.
        is_due = time.time() > start + args.seconds
        grouped = value(result, pipeline.GROUPED_BYTES) if is_due else 0
        traffic.sample()
        return bool(grouped >= args.rate * args.seconds * args.value_bytes)

    wait_for(result, is_done)
    by_peer = traffic.by_peer()
    with_own_sdk = sum(by_peer[it.pid] for it in cluster.service.children(recursive=True))
    with_client = by_peer[os.getpid()]
    names = {it.key.metric.name for it in result.metrics().query()["counters"] if it.committed}
    return _Measured(
        data=value(result, pipeline.GROUPED_BYTES),
        # A peer that is not known counts as a worker.
        with_workers=by_peer.total() - with_own_sdk - with_client,
        own_slot=value(result, pipeline.OWN_SLOT_BYTES),
        with_own_sdk=with_own_sdk,
        with_client=with_client,
        reading_hosts=sum(name.startswith(pipeline.READ_ON) for name in names),
        grouping_hosts=sum(name.startswith(pipeline.GROUPED_ON) for name in names),
    )


def _has_settled(result: SpongeResult) -> bool:
    moved = value(result, "lanes_moved")
    time.sleep(_SETTLING_SECONDS)
    return value(result, "lanes_moved") == moved


def _print(measured: _Measured, workers: int) -> None:
    print(
        f"{measured.data / 1e6:.1f} MB of values. Of the service and its {workers} workers, "
        f"{measured.reading_hosts} have read some and {measured.grouping_hosts} grouped some.\n"
    )
    rest = measured.with_workers - measured.own_slot
    sizes = {
        "its own slot's SDK": measured.with_own_sdk,
        "the client": measured.with_client,
        "workers": measured.with_workers,
        "workers: values that its own slot sends or is sent": measured.own_slot,
        "workers: the rest": rest,
    }
    rows = ((it, f"{size / 1e6:.2f}", f"{size / measured.data:.1%}") for it, size in sizes.items())
    print(tables.table(("the service's sockets to", "MB, both ways", "of the data"), rows))
    share = rest / measured.data
    verdict = "met" if share < _TARGET else "MISSED"
    print(f"\nApart from its own slot: {share:.1%}. The target of {_TARGET:.0%} is {verdict}.")
