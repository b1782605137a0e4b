"""Interrupts a user's function that has kept the scheduler's thread too long."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from headrace_core.beacon import HANG_SECONDS, Beacon


class Hung(BaseException):
    """Not an `Exception`, so that the function's own handlers let it through."""


@contextmanager
def watched(beacon: Beacon, limit: float = HANG_SECONDS) -> Iterator[None]:
    """Watch the calling thread. Code that is stuck outside the interpreter is left to the supervisor."""
    thread, ended = threading.get_ident(), threading.Event()

    def watch() -> None:
        last, since = None, 0.0
        while not ended.wait(limit / 20):
            visit = beacon.read()
            # Time is counted in looks, so a process that was paused or starved isn't blamed on the function.
            last, since = visit, since + limit / 20 if visit and visit == last else 0
            if since >= limit:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(Hung))

    watcher = threading.Thread(target=watch, name="headrace-watchdog", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
