"""Who is alive, how busy they are, and what becomes of a dead worker's tasks."""

import math
import os
import socket
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple, Self

from headrace_broker import refusals
from headrace_broker.batch import PAUSED, Report
from headrace_broker.shards.store import shards_of
from headrace_broker.store import Store
from headrace_core import names, suspects
from headrace_core.errors import HeadraceError
from headrace_core.flow.declarations.action import Action
from headrace_core.messages import Lost, Task, unpack_task
from headrace_core.packing import Unreadable, pack
from headrace_core.records import Advert, Pool, unpack_advert

LEASE_SECONDS = 6.0
"""A process that goes unheard for this long is taken for dead."""
RENEW_SECONDS = 1.0
SILENT_SECONDS = 1.5
"""A process that goes unheard for this long has missed a renewal."""

DRAMATIQ_POOL = "dramatiq"
"""The one pool of a consumer in Dramatiq's own worker. Such a process lists a member for each of its queues."""

Role = Literal["scheduler", "worker"]


def new_member(role: Role) -> str:
    return f"{role}-{os.urandom(6).hex()}"


def has_role(member: str, role: Role) -> bool:
    return member.startswith(f"{role}-")


@cache
def _version() -> str:
    from importlib.metadata import version  # slow to import, and only services need it

    return version("headrace")


def advertise(role: Role, **fields: Any) -> bytes:
    return pack(Advert(role, socket.gethostname(), os.getpid(), _version(), **fields))


class Lease:
    """Keeps a member listed and alive from a thread, and lists it again if it was ever taken for dead."""

    def __init__(self, store: Store, member: str, advert: bytes, on_beat: Callable[[], object] = lambda: None) -> None:
        """`on_beat` is called before each renewal, whether or not the store answers."""
        self._store = store
        self._on_beat = on_beat
        self._member = member
        self._advert = advert
        self._told = False
        self._telling = threading.Lock()
        self._ended = threading.Event()
        self.thread = threading.Thread(target=self._keep, name="headrace-lease", daemon=True)

    def __enter__(self) -> Self:
        self.advertise(self._advert)
        self._on_beat()
        self.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self.thread.join()
        with suppress(HeadraceError):  # the lease will run out by itself
            self._store.renew(self._member, 0)
            bury(self._store, self._member)

    def advertise(self, advert: bytes) -> None:
        """If the store is away this raises, and the advert goes with a later renewal."""
        self._advert = advert
        self._tell()

    def _tell(self) -> None:
        with self._telling:
            self._told = False
            self._store.renew(self._member, LEASE_SECONDS, self._advert)
            self._told = True

    def _keep(self) -> None:
        while not self._ended.wait(RENEW_SECONDS):
            self._on_beat()
            with suppress(HeadraceError):  # the member's own loop reports an outage
                if not (self._told and self._store.renew(self._member, LEASE_SECONDS)):
                    self._tell()


class Members(NamedTuple):
    """The live ones, at one moment."""

    adverts: dict[str, Advert]
    unreadable: list[str]
    """The ids of those whose advert is damaged, or from a newer release."""


def read_members(store: Store) -> Members:
    found = Members({}, [])
    for member in (each for each in store.members() if each.alive):
        try:
            found.adverts[member.id] = unpack_advert(member.advert)
        except Unreadable:
            found.unreadable.append(member.id)
    return found


def live_members(store: Store) -> dict[str, Advert]:
    """Without any whose advert can't be read."""
    return read_members(store).adverts


def _silent(store: Store) -> set[str]:
    return {member.id for member in store.members(LEASE_SECONDS - SILENT_SECONDS) if not member.alive}


def still_renewing(store: Store, live: Mapping[str, Advert]) -> dict[str, Advert]:
    """Without those that have missed a renewal, as one that was killed has for the rest of its lease."""
    silent = _silent(store)
    return {id: advert for id, advert in live.items() if id not in silent}


def has_silent_scheduler(store: Store) -> bool:
    """Whether a scheduler has stopped renewing its lease. No other takes its partitions until that has run out."""
    silent = _silent(store)
    return bool(silent) and any(
        id in silent and advert.role == "scheduler" for id, advert in live_members(store).items()
    )


def paused_queues(store: Store) -> dict[str, float]:
    """With the time at which each was paused."""
    return dict(store.scan(PAUSED, -math.inf, math.inf, 100_000))


def claimable(store: Store) -> dict[str, tuple[int, bytes]]:
    """`Store.subqueues`, without those of paused queues."""
    waiting = store.subqueues()
    paused = paused_queues(store) if waiting else {}
    return {subqueue: backlog for subqueue, backlog in waiting.items() if names.queue_of(subqueue) not in paused}


def bury(store: Store, member: str) -> int:
    """Report each task of a member whose lease has ended as lost, and unlist it. Tells how many there were."""
    claims = store.claims(member)
    alone = sum(suspects.is_suspect(task.losses) for task in _readable(claims)) == 1
    lost = [Lost(names.task_run(task), task, alone) for task in claims]
    if lost:
        store.report_lost(member, [Report(event.task, names.partition(event.run), pack(event)) for event in lost])
    store.leave(member)
    return len(lost)


def check_durable(store: Store, actions: Iterable[Action[..., Any]] = (), shards: int = 0) -> None:
    """Refuse to serve from a store that may forget runs, or forget that one of a worker's `actions` has started.

    Give `shards`, their number, if `store` is only one of them.
    """
    if hazards := store.health().hazards:
        raise refusals.unsafe(store.address, f"may lose runs. {' '.join(hazards)}")
    if (shards or len(shards_of(store))) > 1 and (problem := store.durability().problem):
        raise refusals.unsafe(store.address, f"can't confirm what one shard sends to another. {problem}")
    irreversible = [
        action.name for action in actions if action.implementation and action.usage.op.tier == "irreversible"
    ]
    if irreversible and (problem := store.durability().problem):
        danger = f"may forget that the irreversible action {irreversible[0]!r} has started."
        raise refusals.unsafe(store.address, f"{danger} {problem}")


@dataclass(frozen=True)
class Load:
    """Of one pool of slots: in one worker, or in all those that serve a queue."""

    pool: str
    slots: int
    claimed: int


@dataclass(frozen=True)
class QueueLoad:
    pools: list[Load]
    needed: float
    """How many worker processes would have a slot for each of its tasks. The fullest pool decides."""


def _readable(claims: Mapping[bytes, bytes]) -> Iterator[Task]:
    for data in claims.values():
        with suppress(Unreadable):  # the worker reports a damaged task
            yield unpack_task(data)


def claims_by_pool(advert: Advert, claims: Mapping[bytes, bytes]) -> list[list[bytes]]:
    """The ids of a worker's claims, for each of its pools in turn."""
    tasks = list(_readable(claims))
    return [[task.id for task in tasks if names.served_as(task.action) in pool.actions] for pool in advert.pools]


def loads(advert: Advert, claims: Mapping[bytes, bytes]) -> list[Load]:
    pools = zip(advert.pools, claims_by_pool(advert, claims), strict=True)
    return [Load(pool.name, pool.slots, len(ids)) for pool, ids in pools]


def subqueue_pools(advert: Advert) -> dict[str, Pool]:
    """The slots that each of a worker's subqueues may use."""
    pools = {action: pool for pool in advert.pools for action in pool.actions}
    return {subqueue: pools[action] for subqueue in advert.subqueues if (action := names.action_of(subqueue)) in pools}


def queue_loads(
    store: Store, live: Mapping[str, Advert], depths: Mapping[str, int], ahead: Mapping[str, int]
) -> dict[str, QueueLoad]:
    """Slots that serve several queues count for each, as do the tasks in them.

    `depths` and `ahead` are by subqueue. Tasks that are `ahead`, claimed or not, wait for a limit and need no slot.
    """
    offers: defaultdict[str, defaultdict[str, list[Load]]] = defaultdict(lambda: defaultdict(list))
    pool_of: dict[str, str] = {}
    for member, advert in live.items():
        own = {load.pool: load for load in loads(advert, store.claims(member) if advert.pools else {})}
        served = {subqueue: pool.name for subqueue, pool in subqueue_pools(advert).items()}
        pool_of |= served
        for queue, pool in {(names.queue_of(subqueue), pool) for subqueue, pool in served.items()}:
            offers[queue][pool].append(own[pool])
    waiting, idle = Counter[tuple[str, str | None]](), Counter[str | None]()
    for subqueue in {*depths, *ahead}:
        left, its_pool = depths.get(subqueue, 0) - ahead.get(subqueue, 0), pool_of.get(names.usual_subqueue(subqueue))
        waiting[names.queue_of(subqueue), its_pool] += max(left, 0)
        idle[its_pool] += max(-left, 0)
    found = {}
    for queue in {*offers, *(queue for queue, _ in waiting)}:
        pools, needed = [], float(waiting[queue, None] > 0)  # Until a worker is up, nobody knows its slots.
        for pool, workers in sorted(offers[queue].items()):
            pools.append(total := Load(pool, sum(w.slots for w in workers), sum(w.claimed for w in workers)))
            tasks = waiting[queue, pool] + max(total.claimed - idle[pool], 0)
            needed = max(needed, tasks * len(workers) / total.slots)
        found[queue] = QueueLoad(pools, needed)
    return found
