"""Waiting on a condition rather than for a length of time."""

import time


def eventually(predicate, timeout=20):
    """The first true value that `predicate` gives. Fails the test if there is none within `timeout` seconds."""
    deadline = time.monotonic() + timeout
    pause = 0.001
    while not (value := predicate()):
        if time.monotonic() > deadline:
            raise AssertionError(f"{predicate!r} still gave {value!r} after {timeout} s")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value
