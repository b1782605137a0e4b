"""Which of a limit's waiters should get ready for their places: see `kinds/call/ahead.py`."""

from collections.abc import Iterable
from itertools import islice

from headrace_core.messages import MOST_AHEAD, Acquire

_HORIZON_SECONDS = 2.0
"""Those who should be let in within this time are invited. It covers a wait for Redis's next fsync."""
_HANDOVER_SECONDS = 0.005
"""Roughly what it takes to pass a place on."""
_EVERY_SECONDS = 0.1
_AGAIN_SECONDS = 3.0
"""An invitation is repeated after this time, in case its task has come back."""
_WEIGHT = 0.25


class Invitations:
    """None of this is stored, since a call ignores an invitation that it has no use for."""

    def __init__(self) -> None:
        self._use: float | None = None
        """A moving average of the seconds for which an attempt needs its place."""
        self._next_at = 0.0
        self._invited_at: dict[bytes, float] = {}

    def after_use(self, seconds: float, capacity: int, waiters: Iterable[Acquire], now: float) -> list[bytes]:
        """The tickets to invite, now that an attempt has needed its place for so long. `waiters` are in order."""
        self._use = seconds if self._use is None else self._use + (seconds - self._use) * _WEIGHT
        if 0 < self._next_at - now <= _EVERY_SECONDS:
            return []
        self._next_at = now + _EVERY_SECONDS
        reach = min(int(capacity * _HORIZON_SECONDS / (self._use + _HANDOVER_SECONDS)), MOST_AHEAD)
        recent = self._invited_at = {ticket: at for ticket, at in self._invited_at.items() if now - at < _AGAIN_SECONDS}
        near = [waiter.ticket for waiter in islice(waiters, reach) if waiter.subqueue.endswith("/irreversible")]
        new = [ticket for ticket in near if ticket not in recent]
        recent.update(dict.fromkeys(new, now))
        return new
