"""Interrupts a user's function that has kept the scheduler's thread too long."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from headrace_core.current_run import HANG_SECONDS, CurrentRun

_LOOK_SECONDS = HANG_SECONDS / 20


class Hung(BaseException):
    """Not an `Exception`, so that the function's own handlers let it through."""


@contextmanager
def watched(beacon: CurrentRun) -> Iterator[None]:
    """Watch the calling thread. Code that is stuck outside the interpreter is left to the supervisor."""
    thread, ended = threading.get_ident(), threading.Event()

    def watch() -> None:
        last, since = None, 0.0
        while not ended.wait(_LOOK_SECONDS):
            visit = beacon.read()
            # Time is counted in looks, so a process that was paused or starved isn't blamed on the function.
            last, since = visit, since + _LOOK_SECONDS if visit and visit == last else 0
            if since >= HANG_SECONDS:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(Hung))

    watcher = threading.Thread(target=watch, name="headrace-watchdog", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
