"""Wakes the runs whose state may have changed with no event of their own, so that the machine files them again.

A run whose tasks no live worker could take is waiting, so workers that come and go change the state of runs.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

from headrace_broker.batch import Member
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.messages import Continue
from headrace_core.packing import Unreadable, decoder, pack
from headrace_core.records import unpack_advert
from headrace_core.suspects import usual_subqueue
from headrace_scheduler.machine.step import Step

_PAGE = 1000
_MOST = 100_000

_unpack = decoder(frozenset[str], "A list of subqueues")


class Refiling:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._without_worker: frozenset[str] = frozenset()
        """The subqueues that had tasks and no worker at the last review."""
        self._goal: tuple[frozenset[str], frozenset[str]] = frozenset(), frozenset()
        """This scheduler's partitions, and the unserved subqueues by which their runs should be filed."""
        self._pages: Iterator[list[str]] | None = None
        self._outdated: set[str] = set()
        """The partitions whose runs `_pages` is for."""

    @property
    def is_busy(self) -> bool:
        return self._pages is not None

    def review(self, partitions: frozenset[str], members: Sequence[Member]) -> frozenset[str]:
        """Gives the unserved subqueues. One must be seen so twice, so that a worker's restart refiles nothing."""
        without_worker = frozenset(map(usual_subqueue, self._store.subqueues()))
        for member in members if without_worker else ():
            with suppress(Unreadable):
                without_worker -= set(unpack_advert(member.advert).subqueues if member.alive else ())
        unserved, self._without_worker = without_worker & self._without_worker, without_worker
        if (partitions, unserved) != self._goal:
            self._begin(sorted(partitions), unserved)
            self._goal = partitions, unserved
        return unserved

    def go_on(self, step: Step) -> None:
        """A partition's field is absent until all of its runs have been woken, in case this scheduler dies."""
        page = next(self._pages, None) if self._pages else None
        done = pack(sorted(self._goal[1])) if page is None else None
        step.batch.puts[names.FILED].update(dict.fromkeys(sorted(self._outdated), done))
        for run in map(names.run_of, page or ()):
            if names.partition(run) in self._outdated:
                step.send(Continue(run, step.now))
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
            flows = self._store.scan(names.FLOWS, -math.inf, math.inf, _MOST)
            indexes += [names.runs_index(flow, "running") for flow, _ in flows]
        self._pages = self._read(indexes) if self._outdated else None

    def _read(self, indexes: list[str]) -> Iterator[list[str]]:
        """Members leave the indexes meanwhile, so pages go by score, and each ends with all those of its last score."""
        high = self._store.now()
        for index in [index for index, count in zip(indexes, self._store.count(indexes), strict=True) if count]:
            low = -math.inf
            while page := self._store.scan(index, low, high, _PAGE):
                last = page[-1][1]
                ties = self._store.scan(index, last, last, _MOST) if len(page) == _PAGE else []
                yield list(dict(page + ties))
                low = math.nextafter(last, math.inf)
