"""The suspects that one process runs together. `headrace_core.suspects` says what they are."""

import threading
from collections.abc import Callable

from headrace_core.suspects import group_size
from headrace_worker.attempts.attempt import Attempt
from headrace_worker.tasks.claims import Claims


class SuspectGroup:
    """It never grows past the size that any of its members allows. All the pools for suspects share one."""

    def __init__(self, claims: Claims) -> None:
        self._claims = claims
        self._members: set[Attempt] = set()
        self._emptying = False
        """A suspect was turned away, so the group takes no more until it is empty. Otherwise it would starve."""
        self._claiming = threading.Lock()

    @property
    def members(self) -> set[Attempt]:
        return self._members & self._claims.attempts

    @property
    def is_over(self) -> bool:
        """Whether all have ended and been reported. A worker that has stopped claiming may never report them."""
        return all(member.ended and not self._claims.open for member in self.members)

    @property
    def room(self) -> int:
        members = self.members
        if not members:
            return 1  # The first tells how many may follow.
        return 0 if self._emptying else _size(members) - len(members)

    def claim(self, fetch: Callable[[int], list[Attempt]], limit: int) -> list[Attempt]:
        """One pool claims at a time, because whatever is claimed when the process dies shares the blame."""
        with self._claiming:
            members = self.members
            self._emptying = self._emptying and bool(members)
            kept, surplus = [], []
            size = _size(members)
            for attempt in fetch(min(limit, room)) if (room := self.room) > 0 else []:
                if len(members) < (smaller := min(size, group_size(attempt.task.losses))):
                    members.add(attempt)
                    kept.append(attempt)
                    size = smaller
                else:
                    surplus.append(attempt)
            self._members = members
            if surplus:
                self._emptying = True
                self._claims.hand_back(surplus)
            return kept


def _size(members: set[Attempt]) -> int:
    return group_size(max((member.task.losses for member in members), default=0))
