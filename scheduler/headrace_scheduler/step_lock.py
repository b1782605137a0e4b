"""Lets one of a process's schedulers make a step at a time."""

import threading
import time
from collections import deque

_MOST_SECONDS = 0.3
"""A scheduler that has had it this long is probably waiting for a shard that is down, so the next goes ahead."""


class StepLock:
    """Steps that ran at once would fight over the GIL. All would be slower, and quick user code would be timed as slow.

    Waiters get it in order. It belongs to a scheduler and not to a thread, since another thread may finish the step.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._line: deque[tuple[threading.Event, float]] = deque()
        self._holder: object = None
        self._since = self._asked_at = 0.0
        """When the holder got it, and when it asked."""

    @property
    def backlog(self) -> float:
        """The seconds since the step that is under way was ready to begin, or 0 if there is none."""
        return time.monotonic() - self._asked_at if self._holder or self._line else 0

    def acquire(self, scheduler: object) -> float:
        """Gives the seconds that it waited."""
        with self._lock:
            if self._holder is scheduler:
                return 0
            self._line.append((called := threading.Event(), time.monotonic()))
        while True:
            with self._lock:
                overdue = time.monotonic() - self._since >= _MOST_SECONDS
                if self._line[0][0] is called and (self._holder is None or overdue):
                    _, self._asked_at = self._line.popleft()
                    self._holder, self._since = scheduler, time.monotonic()
                    return self._since - self._asked_at
                called.clear()
            called.wait(_MOST_SECONDS)

    def release(self, scheduler: object) -> None:
        with self._lock:
            if self._holder is scheduler:
                self._holder = None
                if self._line:
                    self._line[0][0].set()
