"""Wakes the runs whose state may have changed with no event of their own, so that the machine files them again.

A run whose tasks no live worker could take is waiting, so workers that come and go change the state of runs. So
does the pausing of a queue.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress

from headrace_broker.batch import PAUSED, Roll
from headrace_broker.flows import stored_flows
from headrace_broker.paging import pages
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.messages import Continue
from headrace_core.names import usual_subqueue
from headrace_core.packing import Unreadable, decoder, pack
from headrace_core.records import unpack_advert
from headrace_scheduler.machine.step import Step

_PAGE = 1000
_CROWD = 100
_GIVE_WAY_SECONDS = 1.0
"""Refiling gives way for up to this long to steps that have `_CROWD` other events.

When workers return to a backlog, most of its runs then end before anything has been spent on refiling them.
"""
NOTICE_SECONDS = 0.1
"""How long a worker that serves every queue has to notice a new one."""
_RESTART_SECONDS = 2.0
"""How long a subqueue's last worker may be gone, so that a restart refiles nothing."""

_unpack = decoder(frozenset[str], "A list of subqueues")


class Refiling:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._served: set[str] = set()
        self._unserved_from: dict[str, float] = {}
        """For each subqueue that has tasks and no worker: from when that counts."""
        self._goal: tuple[frozenset[str], frozenset[str]] = frozenset(), frozenset()
        """This scheduler's partitions, and the unserved subqueues by which their runs should be filed."""
        self._pages: Iterator[list[str]] | None = None
        self._outdated: set[str] = set()
        """The partitions whose runs `_pages` is for."""
        self._woken = 0
        self._paged_at = 0.0

    @property
    def is_busy(self) -> bool:
        return self._pages is not None

    def has_news(self, subqueues: Collection[str]) -> bool:
        """Whether tasks in these subqueues call for an early review, since it isn't known if they have workers."""
        if self._served.issuperset(subqueues):
            return False
        return any(name not in self._served and name not in self._goal[1] for name in map(usual_subqueue, subqueues))

    @property
    def is_unsure(self) -> bool:
        return len(self._unserved_from) > len(self._goal[1])

    def review(self, partitions: frozenset[str], roll: Roll) -> frozenset[str]:
        """Gives the unserved subqueues."""
        served_before, self._served = self._served, set()
        for member in roll.members:
            with suppress(Unreadable):
                self._served.update(unpack_advert(member.advert).subqueues if member.alive else ())
        waiting, paused, now = set(map(usual_subqueue, roll.subqueues)), roll.indexes[PAUSED], roll.now
        stopped = {name for name in waiting if names.queue_of(name) in paused}
        self._unserved_from = dict.fromkeys(stopped, now) | {
            name: self._unserved_from.get(name) or now + (_RESTART_SECONDS if name in served_before else NOTICE_SECONDS)
            for name in waiting - self._served - stopped
        }
        unserved = frozenset(name for name, since in self._unserved_from.items() if since <= now)
        if (partitions, unserved) != self._goal:
            self._begin(sorted(partitions), unserved)
            self._goal = partitions, unserved
        return unserved

    def go_on(self, step: Step, events: int) -> None:
        """A partition's field is absent until all of its runs have been woken, in case this scheduler dies."""
        others, self._woken = events - self._woken, 0
        if others >= _CROWD and step.now < self._paged_at + _GIVE_WAY_SECONDS:
            return
        self._paged_at = step.now
        page = next(self._pages, None) if self._pages else None
        done = pack(sorted(self._goal[1])) if page is None else None
        step.batch.puts[names.FILED].update(dict.fromkeys(sorted(self._outdated), done))
        for run in map(names.run_of, page or ()):
            if names.partition(run) in self._outdated:
                step.send(Continue(run, step.now))
                self._woken += 1
        if page is None:
            self._pages = None

    def _begin(self, partitions: list[str], unserved: frozenset[str]) -> None:
        stored = self._store.pick(names.FILED, partitions) if partitions else []
        filed: dict[str, frozenset[str] | None] = dict.fromkeys(partitions)
        for partition, data in zip(partitions, stored, strict=True):
            with suppress(Unreadable):
                filed[partition] = _unpack(data or b"")
        self._outdated = {partition for partition, old in filed.items() if old != unserved}
        indexes = [names.unserved(partition) for partition in sorted(self._outdated)]
        if any(old is None or unserved - old for old in filed.values()):
            indexes += [names.runs_index(flow, "running") for flow in stored_flows(self._store)]
        self._paged_at = 0.0  # The first page also marks the partitions as unfinished.
        self._pages = self._read(indexes) if self._outdated else None

    def _read(self, indexes: list[str]) -> Iterator[list[str]]:
        high = self._store.now()
        for index in [index for index, count in zip(indexes, self._store.count(indexes), strict=True) if count]:
            for page in pages(self._store, index, high, _PAGE):
                yield [record for record, _ in page]
