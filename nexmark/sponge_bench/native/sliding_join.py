"""What a new row costs a sliding join, by the number of rows that it keeps."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from beam_sponge.transforms import Join, Split
from sponge_bench.native.replay import Recording, new_stream, play

_KEPT = (100_000, 1_000_000, 10_000_000)
_NEW_ROWS = 10_000_000
_BATCH_ROWS = 50_000
_ROWS_OF_A_KEY = 4


def _batches(kept: int, new: int) -> Iterator[pa.RecordBatch]:
    """A row in each millisecond. Left rows fill the window, and then the sides take turns.

    The left rows go round the keys, and each right row has a key at random.
    """
    random, keys = np.random.default_rng(0), kept // _ROWS_OF_A_KEY
    for first in range(0, kept + new, _BATCH_ROWS):
        times = np.arange(first, first + _BATCH_ROWS)
        is_left = (times < kept) | (times % 2 == 0)
        lefts_before = np.where(times < kept, times, (kept + times + 1) // 2)
        key = np.where(is_left, lefts_before % keys, random.integers(keys, size=_BATCH_ROWS))
        yield pa.record_batch({"time": times, "is_left": is_left, "key": key, "n": lefts_before})


def _expected(kept: int, new: int) -> tuple[int, int]:
    """A right row meets the last left rows of its key, whose numbers follow from its own."""
    keys, count, total = kept // _ROWS_OF_A_KEY, 0, 0
    for batch in _batches(kept, new):
        is_right = ~batch["is_left"].to_numpy(zero_copy_only=False)
        key, before = (batch[name].to_numpy()[is_right] for name in ("key", "n"))
        last = before - 1 - (before - 1 - key) % keys
        count += _ROWS_OF_A_KEY * len(last)
        total += sum(int((last - back * keys).sum()) for back in range(_ROWS_OF_A_KEY))
    return count, total


def measure(folder: Path, scale: float) -> bool:
    def whole_batches(rows: int) -> int:
        return max(1, round(rows * scale / _BATCH_ROWS)) * _BATCH_ROWS

    new, agree = whole_batches(_NEW_ROWS), True
    for kept in sorted(set(map(whole_batches, _KEPT))):
        recording = Recording(folder / "rows", _batches(kept, new))
        sides = recording.read(new_stream()) | Split({"left": "is_left"}, otherwise="right")
        pairs = (sides["left"], sides["right"]) | Join(
            "key", left_count=_ROWS_OF_A_KEY, select="left.n"
        )
        played = play(pairs, "n", folder / "totals")
        seconds = played.ended_at - recording.played_at(kept // _BATCH_ROWS)
        shutil.rmtree(folder / "rows")
        is_equal = (played.count, played.total) == _expected(kept, new)
        agree &= is_equal
        print(
            f"A sliding join that keeps {kept:,} rows: {1e9 * seconds / new:,.0f} ns for each of "
            f"{new:,} new ones; {played.checkpoints} checkpoints; "
            f"{'equal results' if is_equal else 'DIFFERENT RESULTS'}",
            flush=True,
        )
    return agree
