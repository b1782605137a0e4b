"""A worker that wakes for each direct start never batches. This says how long to let tasks gather first."""

from contextlib import suppress
from time import monotonic

from headrace_broker.store import Claimer
from headrace_core.errors import HeadraceError
from headrace_core.messages import LONG_STREAK
from headrace_worker.attempts.attempt import Attempt

_SECONDS_PER_TASK = 0.0004
_LONGEST_WATCHFUL_SECONDS = 0.05
"""Where a linger can end early, it may be this long for tiny tasks. For slower ones, of which a claim has few, less."""
_SECONDS_PER_START = 0.00004
"""A part of what a start takes its sender, so that a short streak isn't kept waiting for long."""
_LONGEST_SECONDS = 0.016
_CONSIDERATE_SECONDS = 0.004
"""The longest wait if other tasks have come within `_LATELY_SECONDS`, since someone may be waiting for those."""
_LATELY_SECONDS = 0.05
_POURING_SECONDS = 0.001
"""Starts that are further apart than this are few enough to take one by one."""


class Linger:
    def __init__(self) -> None:
        self.seconds = 0.0
        """How long to wait before the next claim, on a store that can't end the wait early."""
        self._newest = self._considerate_until = 0.0
        self._streak = 0

    def wait(self, claimer: Claimer, wanted: int) -> None:
        """`wanted` is how many tasks are worth claiming at once."""
        with suppress(HeadraceError):  # The claim that follows meets the same outage.
            claimer.linger(self.seconds, min(wanted * _SECONDS_PER_TASK, _LONGEST_WATCHFUL_SECONDS))

    def note(self, claimed: list[Attempt], limit: int) -> None:
        """It is worth waiting if a claim has caught up with a sender who starts runs quickly and waits for none."""
        self.seconds = 0
        poured = [direct for attempt in claimed if (direct := attempt.task.direct) and direct.streak]
        if len(poured) < len(claimed):
            self._considerate_until = monotonic() + _LATELY_SECONDS
        if poured:
            last = poured[-1]
            # Other workers may have taken most of what came since the last claim, but the streak has counted those too.
            starts = max(len(poured), last.streak - self._streak)
            gap = (last.created - self._newest) / starts
            self._newest, self._streak = last.created, last.streak
            if len(claimed) < limit and last.streak >= LONG_STREAK and gap < _POURING_SECONDS:
                longest = _CONSIDERATE_SECONDS if monotonic() < self._considerate_until else _LONGEST_SECONDS
                self.seconds = min(last.streak * _SECONDS_PER_START, longest)
