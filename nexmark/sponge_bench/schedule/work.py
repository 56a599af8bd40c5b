"""Work of a fixed amount, however long it takes beside other work."""

import time
import timeit

_SAMPLE = 20_000


def compute(steps: int) -> int:
    return sum(n * n for n in range(steps))


def steps_in(millis: float) -> int:
    """The steps that take so long on this machine, undisturbed."""
    seconds = timeit.repeat(lambda: compute(_SAMPLE), timer=time.process_time, repeat=50, number=1)
    return round(_SAMPLE * millis / 1e3 / min(seconds))
