"""Waiting for what must happen."""

import time

# How long a test waits for something that must happen, so that a stall fails it.
PATIENCE = 60


def wait_for(condition, what):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value
