"""The consumers of one process take turns to hold suspects. `headrace_core.suspects` says what those are."""

import threading
import time
from collections.abc import Callable

from headrace_worker.tasks.suspects import SuspectGroup

_PLACE_SECONDS = 3.0
"""A consumer that stops asking loses its place in the line. Dramatiq drops consumers without closing them."""


class SuspectTurns:
    """Each consumer has its own lease, so the suspects of two would each seem to have died with none beside them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holder: SuspectGroup | None = None
        self._line: dict[SuspectGroup, float] = {}
        """In order of arrival, each with when it last asked."""

    def take(self, group: SuspectGroup, claim: Callable[[], None]) -> None:
        """Call `claim` if it is the turn of `group`. The holder gets no more while another waits, so none starves."""
        with self._lock:
            self._line[group] = now = time.monotonic()
            self._line = {each: asked for each, asked in self._line.items() if now - asked < _PLACE_SECONDS}
            is_free = self._holder is None or self._holder is group or self._holder.is_over
            if is_free and next(iter(self._line)) is group:
                del self._line[group]
                self._holder = group
                claim()
