"""Numbering one sender's starts, so that they begin in the order in which they were made."""

from collections.abc import Sequence

from headrace.store.connection import Connection
from headrace.store.listener import Waits
from headrace_core.messages import LONG_STREAK, Submission

STREAK_MICROS = 10_000
"""Starts closer together than this, with no wait between, are a streak. Schedulers and workers linger to batch it."""


class StartOrder:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._next = self._streak = 0

    def stamp(
        self, submissions: Sequence[Submission], channel: str = "", waits: Waits | None = None, one_by_one: bool = True
    ) -> None:
        """Give each its `order`, `streak` and `channel`. Only starts that were made one by one are a streak."""
        order = int(self._connection.store_time() * 1e6)
        streak = self._streak + len(submissions) if one_by_one else 0
        if (pause := order - self._next) >= STREAK_MICROS:
            streak = _halved(streak, pause // STREAK_MICROS)
        if waits:  # A long streak goes on when some threads of a pool have made their starts, and wait.
            streak = 0 if waits.by_asker or streak < LONG_STREAK else max(streak >> waits.begun, LONG_STREAK)
        self._streak = streak
        if order < self._next:
            order = self._next
        self._next = order + len(submissions)
        for submission in submissions:
            submission.channel, submission.order, submission.streak = channel, order, streak
            order += 1


def _halved(streak: int, times: int) -> int:
    """A pause ends a short streak, but only wears a long one down, as its sender may just have lost the processor."""
    halved = streak >> times
    return halved if halved >= LONG_STREAK else 0
