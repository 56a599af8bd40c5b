"""The benchmarks' inputs, and their expected outputs worked out without Beam."""

import itertools
import random
import string
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TextIO

import apache_beam as beam

from sponge_bench.batch import pipelines


@dataclass(frozen=True)
class Workload:
    """A pipeline, and how to write `lines` lines of input for it and get the expected output."""

    pipeline: Callable[[beam.PCollection], beam.PCollection]
    generate: Callable[[TextIO, int, random.Random], list[str]]
    lines: int


def _prose(file: TextIO, lines: int, rng: random.Random) -> list[str]:
    """Lines of ten words, whose frequencies follow Zipf's law."""
    words = [
        "".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9))) for _ in range(50_000)
    ]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    counts: Counter[str] = Counter()
    for _ in range(lines):
        line = rng.choices(words, cum_weights=weights, k=10)
        counts.update(line)
        file.write(" ".join(line) + "\n")
    return [f"{word},{count}" for word, count in counts.items()]


def _records(file: TextIO, lines: int, rng: random.Random) -> list[str]:
    """Records of 100 bytes, about 20 to a key."""
    counts: Counter[str] = Counter()
    checksums: Counter[str] = Counter()
    for _ in range(lines):
        key, record = f"key{rng.randrange(lines // 20 + 1)}", rng.randbytes(50).hex()
        counts[key] += 1
        checksums[key] += zlib.crc32(record.encode())
        file.write(f"{key},{record}\n")
    return [f"{key},{count},{checksums[key]}" for key, count in counts.items()]


def _purchases(file: TextIO, lines: int, rng: random.Random) -> list[str]:
    """Purchases out of time order, about 50 to a user over four hours."""
    gap = pipelines.SESSION_GAP_SECONDS
    by_user: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
    for _ in range(lines):
        user = f"user{rng.randrange(lines // 50 + 1)}"
        seconds, amount = rng.randrange(0, 4 * 3600, 2), rng.randrange(100)
        by_user[user].append((seconds, amount))
        file.write(f"{user},{seconds},{amount}\n")

    expected = []
    for user, purchases in by_user.items():
        purchases.sort()
        start, end, total = purchases[0][0], purchases[0][0] + gap, 0
        for seconds, amount in purchases:
            if seconds >= end:
                expected.append(f"{user},{start},{end},{total}")
                start, total = seconds, 0
            end, total = seconds + gap, total + amount
        expected.append(f"{user},{start},{end},{total}")
    return expected


def _payments(file: TextIO, lines: int, rng: random.Random) -> list[str]:
    """Payments, about 200 to an account."""
    counts: Counter[str] = Counter()
    balances: Counter[str] = Counter()
    for _ in range(lines):
        account, amount = f"account{rng.randrange(lines // 200 + 1)}", rng.randrange(1000)
        counts[account] += 1
        balances[account] += amount
        file.write(f"{account},{amount}\n")
    step = pipelines.MILESTONE
    return [f"{account},balance,{balance}" for account, balance in balances.items()] + [
        f"{account},milestone,{seen}"
        for account, count in counts.items()
        for seen in range(step, count + 1, step)
    ]


# Sized so that the best peer takes about 20 seconds on two cores.
WORKLOADS = {
    "wordcount": Workload(pipelines.word_count, _prose, lines=1_000_000),
    "groupbykey": Workload(pipelines.group_by_key, _records, lines=1_400_000),
    "sessions": Workload(pipelines.sessions, _purchases, lines=270_000),
    "stateful": Workload(pipelines.stateful, _payments, lines=300_000),
}
