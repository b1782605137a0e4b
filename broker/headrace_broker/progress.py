"""Whether work is moving, judged from the store. A live lease says only that a process exists."""

import math
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import compress, islice
from typing import NamedTuple

from headrace_broker import fleet
from headrace_broker.shards.store import ask_those_up
from headrace_broker.store import Store
from headrace_core import names

STALL_SECONDS = 10.0
"""Work that could move, and hasn't for this long, has stalled."""
_CLOCK_SECONDS = 0.002
"""A store tells the age of an event in whole milliseconds."""
_OVERDUE_SECONDS = 86400
"""An offer that is this late is of a run whose record was damaged, so that no scheduler could unlist its calls."""


class Held(NamedTuple):
    """The calls of one subqueue that wait at a limit or a lock, and so have no task yet."""

    calls: int
    since: float


class Lines(NamedTuple):
    """The calls that wait at a limit or a lock, by subqueue."""

    held: dict[str, Held]
    ahead: dict[str, int]
    """Those that have a task already. They don't count as held."""


def calls_in_lines(store: Store) -> Lines:
    """In the shards that are up. The cost doesn't depend on how many calls or keys there are."""
    held, ahead = dict[str, Held](), Counter[str]()
    for found in ask_those_up(store, _held_in_shard):
        for name, (calls, since) in found.items():
            if name.endswith(names.AHEAD):
                ahead[name.removesuffix(names.AHEAD)] += calls
            else:
                other = held.get(name, Held(0, math.inf))
                held[name] = Held(other.calls + calls, min(other.since, since))
    return Lines(held, ahead)


def _held_in_shard(store: Store) -> dict[str, Held]:
    subqueues = _holding(store)
    return {
        subqueue: Held(count, since)
        for subqueue, count in zip(subqueues, store.count([*map(names.held, subqueues)]), strict=True)
        if count
        for _, since in store.scan(names.held(subqueue), -math.inf, math.inf, 1)
    }


def declined_calls(store: Store) -> Counter[str]:
    """By subqueue, the calls that were handed back and wait for their next offer, in the shards that are up."""

    def in_shard(shard: Store) -> Counter[str]:
        subqueues = _holding(shard)
        counts = shard.count([*map(names.declined, subqueues)], shard.now() - _OVERDUE_SECONDS) if subqueues else []
        return Counter(dict(zip(subqueues, counts, strict=True)))

    return sum(ask_those_up(store, in_shard), Counter())


def overdue_declines(shard: Store, now: float, most: int) -> list[tuple[str, str]]:
    """Some of the entries that `declined_calls` no longer counts, each after its index."""
    indexes, until = [*map(names.declined, _holding(shard))], now - _OVERDUE_SECONDS
    counts = shard.count(indexes, -math.inf, until) if indexes else []
    pages = ((index, shard.scan(index, -math.inf, until, most)) for index in compress(indexes, counts))
    return list(islice(((index, member) for index, page in pages for member, _ in page), most))


def _holding(store: Store) -> list[str]:
    return [subqueue for subqueue, _ in store.scan(names.HOLDING, -math.inf, math.inf, 100_000)]


class Unread(NamedTuple):
    """The oldest event of an inbox that no scheduler has dealt with."""

    age: float
    earliest: float
    latest: float
    """It arrived between these two times."""

    def is_still(self, before: "Unread") -> bool:
        return self.earliest <= before.latest + _CLOCK_SECONDS


def unread_events(store: Store, inboxes: Sequence[str] = names.PARTITIONS) -> dict[str, Unread]:
    """By inbox."""
    began, ages, ended = store.now(), store.inbox_ages(inboxes), store.now()
    return {inbox: Unread(age, began - age, ended - age) for inbox, age in ages.items()}


class FreePool(NamedTuple):
    """A worker's pool that has a free slot while tasks wait for it. It equals an earlier one if nothing has moved."""

    member: str
    pool: str
    waiting: frozenset[tuple[str, bytes]]
    """Each of its subqueues that has tasks, with the next of them."""
    claimed: frozenset[bytes]


def next_tasks(store: Store) -> dict[str, bytes]:
    """By subqueue. Suspects and declined tasks are left out, since not every free slot may take them."""
    return {name: task for name, (_, task) in fleet.claimable(store).items() if names.usual_subqueue(name) == name}


def free_pools(store: Store, first: Mapping[str, bytes], members: Collection[str] | None = None) -> set[FreePool]:
    """`first` is what `next_tasks` gave."""
    found = set()
    for member, advert in fleet.live_members(store).items() if first else ():
        if (members is not None and member not in members) or first.keys().isdisjoint(advert.subqueues):
            continue
        claims, pools = store.claims(member), fleet.subqueue_pools(advert)
        for pool, own in zip(advert.pools, fleet.claims_by_pool(advert, claims), strict=True):
            waiting = frozenset(each for each in first.items() if pools.get(each[0]) is pool)
            if waiting and len(own) < pool.slots:
                found.add(FreePool(member, pool.name, waiting, frozenset(own)))
    return found


def untaken_tasks(store: Store, watch: float) -> dict[str, float]:
    """By subqueue, the age of the next task, if a free slot could take it and in `watch` seconds hasn't.

    One look wouldn't do: a busy worker has a free slot for a moment after each task.
    """
    if not (before := free_pools(store, next_tasks(store))):
        return {}
    time.sleep(watch)
    idle, now = before & free_pools(store, next_tasks(store)), store.now()
    return {subqueue: max(now - names.task_time(task), 0) for pool in idle for subqueue, task in pool.waiting}
