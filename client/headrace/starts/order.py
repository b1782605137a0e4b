"""Numbering one sender's starts, so that they begin in the order in which they were made."""

from collections.abc import Sequence

from headrace.store.connection import Connection
from headrace_core.messages import Submission

STREAK_MICROS = 10_000
"""Starts closer together than this, with no wait between, are a streak. Schedulers and workers linger to batch it."""


class StartOrder:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._next = self._streak = 0

    def stamp(self, submissions: Sequence[Submission], channel: str = "", has_waited: bool = False) -> None:
        """Give each its `order`, `streak` and `channel`. A wait for a result ends a streak, as a bulk start does."""
        order = int(self._connection.store_time() * 1e6)
        unbroken = not has_waited and order - self._next < STREAK_MICROS and len(submissions) == 1
        self._streak = streak = self._streak + 1 if unbroken else 0
        if order < self._next:
            order = self._next
        self._next = order + len(submissions)
        for submission in submissions:
            submission.channel, submission.order, submission.streak = channel, order, streak
            order += 1
