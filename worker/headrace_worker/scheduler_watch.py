"""Warns when no scheduler is alive, since the worker would otherwise sit idle without a word."""

from typing import TYPE_CHECKING

from headrace_broker import fleet
from headrace_broker.store import Store

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

_LOOK_SECONDS = 5.0
_SECONDS_PER_MEMBER = 0.5
"""A look reads the whole list of members, so a large fleet looks less often: twice a second between them."""
_ABSENT_SECONDS = 10.0
"""Longer than a scheduler usually takes to start."""


class SchedulerWatch:
    def __init__(self, store: Store, log: "FilteringBoundLogger", now: float) -> None:
        self._store = store
        self._log = log
        self._look_at = now + _LOOK_SECONDS
        self._absent_since: float | None = now
        self._warned = False

    def look(self, now: float) -> None:
        """It raises if the store is away. The count then starts again, as schedulers need time to come back too."""
        if now < self._look_at:
            return
        since = now if self._absent_since is None else self._absent_since
        self._look_at, self._absent_since = now + _LOOK_SECONDS, None
        members = self._store.members()
        self._look_at = now + max(_LOOK_SECONDS, len(members) * _SECONDS_PER_MEMBER)
        if any(member.alive and fleet.has_role(member.id, "scheduler") for member in members):
            self._warned = False
            return
        self._absent_since = since
        if not self._warned and now - since >= _ABSENT_SECONDS:
            self._warned = True
            fix = "Start `headrace scheduler`, with the same app and URL."
            self._log.warning("no scheduler is running, so runs and messages may wait", fix=fix)
