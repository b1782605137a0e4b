"""Finding the tasks that other workers have declined, which wait in subqueues for one version of the code."""

from collections.abc import Callable, Mapping
from time import monotonic

from headrace_broker.fleet import live_members
from headrace_broker.store import Store
from headrace_core import deploys, names

_KEPT_SECONDS = 30.0
"""A worker goes on claiming from a subqueue for its own code this long after it last saw a task there."""


class HandedOn:
    """A worker serves those for its own code, and those whose code no live worker has any more.

    It will decline the latter's tasks again, which sends them to whatever fits now, or else towards their end.
    """

    def __init__(self, store: Store, signatures: Callable[[], Mapping[str, str]]) -> None:
        self._store = store
        self._signatures = signatures
        self._own: dict[str, float] = {}
        """Each with the time until which it is kept."""
        self._others: dict[str, bytes] = {}
        """Each with its first task at the last look."""
        self._orphans: set[str] = set()

    def look(self, waiting: Mapping[str, tuple[int, bytes]]) -> list[str]:
        """Gives the subqueues to serve until the next look. `waiting` is from `fleet.claimable`."""
        now, others = monotonic(), {}
        for name, (_, first) in waiting.items():
            if not (taker := deploys.taker_of(name)):
                continue
            if self._signatures().get(names.action_of(name)) == taker:
                self._own[name] = now + _KEPT_SECONDS
            else:
                others[name] = first
        self._own = {name: until for name, until in self._own.items() if until > now}
        # Reading the adverts is costly in a large fleet, and a subqueue that moves has a worker.
        doubtful = {name for name, first in others.items() if self._others.get(name) == first or name in self._orphans}
        self._others, self._orphans = others, self._unserved(doubtful) if doubtful else set()
        return sorted({*self._own, *self._orphans})

    def _unserved(self, subqueues: set[str]) -> set[str]:
        return subqueues - {
            deploys.subqueue(usual, advert.signatures.get(names.action_of(usual), ""))
            for advert in live_members(self._store).values()
            for usual in set(map(names.usual_subqueue, subqueues)).intersection(advert.subqueues)
        }
