"""Measures deterministic mode: its latency to Kafka, its two strategies, and what it costs."""

import argparse
import contextlib
import tempfile
from pathlib import Path
from typing import Any

from kit.kafka import Broker
from sponge_bench.common import arguments
from sponge_bench.order.measure import fill, latency, throughput, warm_up

_JITTER_SECONDS = 0.1
_STRATEGIES = ("buffer", "speculate")


def _checkpoints(broker: Any) -> None:
    for seconds in (0.05, 1, 10):
        flags = ["--deterministic", f"--checkpoint_interval={seconds}"]
        latency(broker, f"Deterministic, checkpoints every {seconds} s", flags)
    # The sink brings checkpoints forward to half the target.
    flags = ["--checkpoint_interval=1", "--latency_target=2"]
    latency(broker, "Transactional, checkpoints every 1 s", flags)


def _strategies(broker: Any) -> None:
    for jitter in (0, _JITTER_SECONDS):
        for name in _STRATEGIES:
            flags = [
                "--deterministic",
                f"--deterministic_strategy={name}",
                "--checkpoint_interval=1",
            ]
            latency(broker, f"{name}, delays of up to {jitter} s", flags, jitter)


def _throughput(broker: Any) -> None:
    backlog = fill(broker)
    flags = ["--checkpoint_interval=1"]
    off = throughput(broker, backlog, flags)
    for name in _STRATEGIES:
        mode = ["--deterministic", f"--deterministic_strategy={name}"]
        on = throughput(broker, backlog, flags + mode)
        print(f"Changes a second: {off:,.0f} without the mode, {on:,.0f} with {name}", flush=True)


_PARTS = {"throughput": _throughput, "checkpoints": _checkpoints, "strategies": _strategies}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_selection(parser, "--parts", _PARTS)
    parser.add_argument("--rounds", type=arguments.positive, default=3)


def run(args: argparse.Namespace) -> int:
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Broker(Path(folder))) as broker,
    ):
        warm_up(broker)
        for part in args.parts * args.rounds:
            _PARTS[part](broker)
    return 0
