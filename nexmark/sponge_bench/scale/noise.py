"""Bytes that do not compress, at the cost of a copy."""

import functools
import os
import random

# Far more than any compressor looks back.
_POOL_BYTES = 32 << 20


@functools.cache
def _pool() -> bytes:
    return os.urandom(_POOL_BYTES)


def noise(size: int) -> bytes:
    start = random.randrange(_POOL_BYTES - size)
    return _pool()[start : start + size]
