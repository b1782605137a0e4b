"""The time that an attempt has spent waiting for its worker's store, which doesn't count towards its timeout."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class StoreWaits:
    """Several of the action's threads may wait at once. That time counts once."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._waiters = 0
        self._finished = 0.0
        self._changed_at = 0.0
        """When the present wait began, or the last one ended."""

    @contextmanager
    def waiting(self, since: float) -> Iterator[None]:
        """`since` is when the call that found the store away was made, on the monotonic clock."""
        with self._lock:
            if not self._waiters:
                self._changed_at = max(since, self._changed_at)
            self._waiters += 1
        try:
            yield
        finally:
            with self._lock:
                self._waiters -= 1
                if not self._waiters:
                    now = time.monotonic()
                    self._finished, self._changed_at = self._finished + now - self._changed_at, now

    def state(self) -> tuple[bool, float]:
        """Whether it is waiting now, and the seconds of the waits that are over."""
        with self._lock:
            return bool(self._waiters), self._finished

    def seconds(self, now: float) -> float:
        with self._lock:
            return self._finished + (now - self._changed_at if self._waiters else 0)
