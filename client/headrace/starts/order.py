"""Numbering one sender's starts, so that they begin in the order in which they were made."""

from collections.abc import Sequence

from headrace.store.connection import Connection
from headrace.store.listener import Waits
from headrace_core.messages import Submission

STREAK_MICROS = 10_000
"""Starts closer together than this, with no wait between, are a streak. Schedulers and workers linger to batch it."""
_SURVIVING_STREAK = 32


class StartOrder:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._next = self._streak = 0

    def stamp(self, submissions: Sequence[Submission], channel: str = "", waits: Waits | None = None) -> None:
        """Give each its `order`, `streak` and `channel`."""
        order = int(self._connection.store_time() * 1e6)
        streak = self._streak + 1 if order - self._next < STREAK_MICROS and len(submissions) == 1 else 0
        self._streak = streak = _after_waits(streak, waits) if waits else streak
        if order < self._next:
            order = self._next
        self._next = order + len(submissions)
        for submission in submissions:
            submission.channel, submission.order, submission.streak = channel, order, streak
            order += 1


def _after_waits(streak: int, waits: Waits) -> int:
    """A wait for a result ends a streak, but a long one is only halved by each wait of another thread.

    So when some threads of a pool have made their starts and wait, the starts of the rest are still batched.
    """
    halved = streak >> waits.begun
    return 0 if waits.by_asker or halved < _SURVIVING_STREAK else halved
