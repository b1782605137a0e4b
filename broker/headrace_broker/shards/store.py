"""An app's shards as one store, for clients and workers."""

import heapq
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain, islice
from typing import TypeVar

from headrace_broker.batch import ROUTES, Batch, Creation, Durability, Health, Member, Report
from headrace_broker.paging import highest
from headrace_broker.shards import sweeping
from headrace_broker.shards.claimer import ShardedClaimer
from headrace_broker.shards.content import Content
from headrace_broker.shards.layout import IN_EVERY_SHARD, grouped
from headrace_broker.shards.packets import oldest_packet
from headrace_broker.shards.reaching import Shards, scatter, shard_down
from headrace_broker.shards.shard import Shard
from headrace_broker.store import BlobRefs, Consumer, Meanwhile, Store, Subscription, TaskBlobRefs
from headrace_core import names
from headrace_core.backoff import Backoff
from headrace_core.errors import HeadraceError
from headrace_core.plan.text import some as listed_briefly

T = TypeVar("T")

_RENEWAL_SECONDS = 1.0
_PACKET_SECONDS = 3.0
"""The longest wait for packets. One that takes longer is held up by a shard or a scheduler that is down."""
_CLOCK_SECONDS = 0.002
_MOST_NAMED = 24
_ADVISORY = IN_EVERY_SHARD | {names.STUCK}
"""Indexes that may be read without the shards that are down. A list of runs may not, as it would look complete."""


class ShardedStore(Content):
    """See `headrace_broker.store.Store` for the contract. It differs in three ways.

    A write is atomic only within each shard. A request that needs a shard which is down raises `store_unavailable`,
    with `shard` in its data. What is read about the fleet and its queues leaves such a shard out.
    """

    def __init__(self, stores: Sequence[Shard]) -> None:
        super().__init__(Shards(stores), 0)
        self._untold: dict[str, set[int]] = {}
        """By member: the shards that missed its latest advert."""

    def now(self) -> float:
        return self.shards.any(lambda shard: shard.now())

    def now_at(self, record: str) -> float:
        return self._by_record([record], lambda shard, _: [shard.now()])[0]

    def health(self) -> Health:
        return self.shards.health()

    def durability(self) -> Durability:
        return self.shards.any(lambda shard: shard.durability())

    def close(self) -> None:
        self.shards.close()

    def create(
        self,
        creations: Sequence[Creation],
        blob_refs: BlobRefs | None = None,
        meanwhile: Meanwhile | None = None,
        past_limit: bool = False,
    ) -> list[bytes | None]:
        def create(number: int, some: list[Creation]) -> list[bytes | None]:
            needed = {owner: digests for owner, digests in (blob_refs or {}).items() if self._has(number, owner)}
            return self.shards.call(number, lambda shard: shard.create(some, needed, meanwhile, past_limit))

        return scatter(creations, self.layout.of_new_records([each.record for each in creations]), create)

    def read(self, records: Sequence[str], field: str) -> list[bytes | None]:
        if len(records) == 1 and records[0] in (ROUTES, names.HISTORY):  # Each shard's scheduler writes its own copy.
            return self.shards.any(lambda shard: shard.read(records, field))
        return super().read(records, field)

    def write(self, batch: Batch, *, confirm: bool = False) -> None:
        """The shards that are up get their parts, even if another is down."""
        parts = self.layout.split(batch)
        self._tell_all({number: partial(_write, part, confirm) for number, part in parts.items()})

    def scan(
        self, index: str, low: float, high: float, limit: int, *, reverse: bool = False, offset: int = 0
    ) -> list[tuple[str, float]]:
        pages = self._ask_all(
            index in _ADVISORY, lambda shard: shard.scan(index, low, high, offset + limit, reverse=reverse)
        )
        merged = heapq.merge(*pages, key=lambda entry: (entry[1], entry[0].encode()), reverse=reverse)
        return list(islice(_distinct(merged), offset, offset + limit))

    def top(self, indexes: Sequence[str], low: float, high: float, limit: int) -> list[tuple[str, float]]:
        return highest(self._ask_all(False, lambda shard: shard.top(indexes, low, high, limit)), limit)

    def count(self, indexes: Sequence[str], low: float = -math.inf, high: float = math.inf) -> list[int]:
        counts = self._ask_all(_ADVISORY.issuperset(indexes), lambda shard: shard.count(indexes, low, high))
        return [
            max(each) if index in IN_EVERY_SHARD else sum(each)
            for index, each in zip(indexes, zip(*counts, strict=True), strict=True)
        ]

    def renew(self, member: str, ttl: float, advert: bytes | None = None) -> bool:
        """A member has a lease in each shard. One that doesn't answer mustn't make the lease end in the others."""
        shards, numbers = self.shards, self.shards.numbers
        is_routine = advert is None and all(map(shards.is_well, numbers))
        listed = shards.stores[0].renew_promptly(shards.stores, member, ttl) if is_routine else {}
        if len(listed) < len(numbers):
            listed = shards.together(lambda _, shard: shard.renew(member, ttl, advert), numbers, _RENEWAL_SECONDS)
        if advert is not None:
            self._untold[member] = set(numbers) - listed.keys()
        untold = self._untold.get(member, set()) if ttl > 0 else self._untold.pop(member, set())
        return all(listed.values()) and untold.isdisjoint(listed)

    def members(self, margin: float = 0) -> list[Member]:
        """Every member is listed in every shard, so one shard's list will do."""
        return self.shards.any(lambda shard: shard.members(margin))

    def leave(self, member: str) -> None:
        self._ask_all(True, lambda shard: shard.leave(member))

    def consumer(self, member: str) -> Consumer:
        """Of the shard that has what names no shard. A scheduler takes each shard's through a `ShardView`."""
        return self.shards.stores[self.home].consumer(member)

    def claimer(self, member: str, subqueues: Sequence[str]) -> ShardedClaimer:
        return ShardedClaimer(self.shards, member, subqueues)

    def pause(self, queue: str, paused: bool) -> bool:
        """It takes effect in the shards that are up, even if it raises. It doesn't wait for one that is being moved."""
        down: list[int] = []
        changes = list(
            self.shards.answers(lambda _, shard: shard.pause(queue, paused), self.shards.numbers, down.extend)
        )
        if down:
            message = (
                f"The queue {queue} is {'paused' if paused else 'resumed'} in {len(changes)} of {self.layout.count} "
                f"shards. There was no answer from {shard_names(down)}. Repeat this once every shard is back."
            )
            raise HeadraceError("store_unavailable", message, {"shard": down[0], "shards_down": down})
        self.shards.each(lambda shard: shard.confirm())  # A shard that lost this would disagree with the rest for good.
        return any(changes)

    def report(
        self, member: str, reports: Sequence[Report], blob_refs: TaskBlobRefs | None = None, *, confirm: bool = False
    ) -> list[bool]:
        def report(number: int, some: list[Report]) -> list[bool]:
            return self.shards.call_briefly(
                number, lambda shard: shard.report(member, some, blob_refs, confirm=confirm)
            )

        return scatter(reports, self.layout.of_tasks([each.id for each in reports]), report)

    def confirm_intents(self, member: str, intents: Mapping[bytes, bytes]) -> set[bytes]:
        """Those in a shard that is down are left out, unless all are."""
        groups = grouped(intents, self.layout.of_task)

        def confirm(number: int, shard: Shard) -> set[bytes]:
            return shard.confirm_intents(member, {id: intents[id] for id in groups[number]})

        return set().union(*self.shards.together(confirm, groups).values())

    def report_lost(self, member: str, reports: Sequence[Report]) -> None:
        groups = grouped(reports, lambda each: self.layout.of_task(each.id))
        self._tell_all({number: partial(_report_lost, member, some) for number, some in groups.items()})

    def claims(self, member: str) -> dict[bytes, bytes]:
        """Each pool of an idle worker asks every few seconds, so the shards that have none are ruled out together."""
        shards = self.shards
        is_routine = all(map(shards.is_well, shards.numbers))
        empty = shards.stores[0].unclaimed_promptly(shards.stores, member) if is_routine else set()
        found = shards.each_up(lambda number, shard: {} if number in empty else shard.claims(member))
        return {id: task for claims in found for id, task in claims.items()}

    def aborted(self, member: str, ids: Sequence[bytes]) -> list[bytes]:
        groups = grouped(ids, self.layout.of_task)
        found = set(chain(*self.shards.each_up(lambda number, shard: shard.aborted(member, groups[number]), groups)))
        return [id for id in ids if id in found]

    def subqueues(self) -> dict[str, tuple[int, bytes]]:
        """The task that counts as next is the oldest of the shards' next ones."""
        merged: dict[str, tuple[int, bytes]] = {}
        for subqueues in self._ask_all(True, lambda shard: shard.subqueues()):
            for subqueue, (waiting, first) in subqueues.items():
                before, other = merged.get(subqueue, (0, first))
                merged[subqueue] = before + waiting, min(first, other, key=names.task_order)
        return merged

    def inbox_ages(self, inboxes: Sequence[str]) -> dict[str, float]:
        return ages_everywhere(self.shards, inboxes)

    def subscribe(self, channel: str) -> Subscription:
        first, *others = self.shards.stores
        return first.subscribe_with(others, channel)

    def sweep_blobs(self, grace: float, limit: int, index: str = "") -> list[str]:
        swept: list[str] = []
        for number in self.shards.numbers:
            swept += sweeping.sweep(self.shards, number, grace, limit - len(swept), index)
        return swept

    def _has(self, number: int, owner: str) -> bool:
        return self.layout.of_owner(owner) in (None, number)

    def _ask_all(self, those_up: bool, operation: Callable[[Shard], T]) -> list[T]:
        return list(self.shards.each_up(lambda _, shard: operation(shard))) if those_up else self.shards.each(operation)

    def _tell_all(self, operations: Mapping[int, Callable[[Shard], None]]) -> None:
        outage = None
        for number, operation in operations.items():
            try:
                self.shards.call(number, operation)
            except HeadraceError as error:
                if shard_down(error) is None:
                    raise
                outage = error
        if outage:
            raise outage


class LeftOut:
    """Make it before reading figures. It then tells the same thread which shards they lack, even if those are back."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._since = time.monotonic()

    def numbers(self) -> list[int]:
        return self._store.shards.left_out_since(self._since) if isinstance(self._store, ShardedStore) else []

    def count(self) -> int:
        return len(self.numbers())

    def warning(self) -> str:
        """Empty if the figures are whole."""
        if not (down := self.numbers()):
            return ""
        return (
            f"{len(down)} of {len(shards_of(self._store))} shards didn't answer. This leaves out {shard_names(down)}."
        )


def shard_names(numbers: Sequence[int]) -> str:
    return f"shard{'s' * (len(numbers) > 1)} {listed_briefly([*map(str, numbers)], _MOST_NAMED)}"


def shards_of(store: Store) -> Sequence[Store]:
    """The stores that make up an app's: its shards, or only itself."""
    return store.shards.stores if isinstance(store, ShardedStore) else [store]


def time_at(store: Store, record: str) -> float:
    """The clock of the shard that has a record. The times in that record are by the same clock."""
    return store.now_at(record) if isinstance(store, ShardedStore) else store.now()


def ask_shard_of(store: Store, name: str, operation: Callable[[Store], T]) -> T:
    """Ask only the shard that a name is placed in, so that no other need be up."""
    return store.shards.call(store.layout.of_name(name), operation) if isinstance(store, Content) else operation(store)


def by_shard(store: Store, items: Sequence[T], name: Callable[[T], str]) -> list[Sequence[T]]:
    """Items in groups that are each for one shard, given the name of the run that each is about."""
    if not isinstance(store, Content):
        return [items]
    numbers = store.layout.of_names(list(map(name, items)))
    if len(set(numbers)) == 1:
        return [items]
    return [[items[at] for at in places] for places in grouped(range(len(items)), numbers.__getitem__).values()]


def ask_those_up(store: Store, operation: Callable[[Store], T]) -> Iterator[T]:
    """Ask each shard that is up, one after another as the answers are taken."""
    if isinstance(store, ShardedStore):
        return store.shards.each_up(lambda _, shard: operation(shard))
    return map(operation, [store])


def in_full(store: Store, numbers: Sequence[int] | None = None) -> AbstractContextManager[None]:
    """For reads that may go without no shard, or that are to cover exactly some. See `Shards.among`."""
    return store.shards.among(numbers) if isinstance(store, ShardedStore) else nullcontext()


def impatient(store: Store) -> AbstractContextManager[object]:
    """Meanwhile, this thread takes one of several shards for down while it is being moved, and doesn't wait for it."""
    return store.shards.stores[0].impatient() if isinstance(store, ShardedStore) else nullcontext()


def shards_down(store: Store) -> set[int]:
    """It asks each now. That alone leaves none out."""
    if not isinstance(store, ShardedStore):
        return set()

    def answer(number: int, shard: Shard) -> int:
        shard.count([names.STUCK])
        return number

    return set(store.shards.numbers).difference(store.shards.answers(answer, store.shards.numbers))


def in_shards_up(store: Store, runs: Sequence[str]) -> Sequence[str]:
    if not isinstance(store, ShardedStore):
        return runs
    down = shards_down(store)
    store.shards.leave_out(down.intersection(store.layout.of_names(runs)))
    return [run for run in runs if store.layout.of_name(run) not in down]


def await_relays(store: Store) -> None:
    """Wait a moment for what shards have sent each other so far, such as the cache entry of a run that has just ended.

    It is for a caller who may have seen an outcome, and is about to depend on the rest of that commit.
    """
    if not isinstance(store, ShardedStore):
        return
    began, backoff = time.monotonic(), Backoff(0.002, 0.05)
    while (waited := time.monotonic() - began) < _PACKET_SECONDS:
        ages = store.shards.answers(lambda _, shard: oldest_packet(shard, store.layout.count), store.shards.numbers)
        if not any(age is not None and waited - _CLOCK_SECONDS <= age < waited + _PACKET_SECONDS for age in ages):
            return
        time.sleep(backoff.next())


def ages_everywhere(shards: Shards, inboxes: Sequence[str]) -> dict[str, float]:
    """`Store.inbox_ages` over the shards that are up. What is on its way between shards may be for any inbox."""
    found: list[dict[str, float]] = []
    for age in shards.each_up(lambda _, shard: oldest_packet(shard, len(shards.stores))):
        found += [] if age is None else [dict.fromkeys(inboxes, age)]
    found += shards.each_up(lambda _, shard: shard.inbox_ages(inboxes))
    return {inbox: max(ages) for inbox in inboxes if (ages := [each[inbox] for each in found if inbox in each])}


def _write(batch: Batch, confirm: bool, shard: Shard) -> None:
    shard.write(batch, confirm=confirm)


def _report_lost(member: str, reports: Sequence[Report], shard: Shard) -> None:
    shard.report_lost(member, reports)


def _distinct(entries: Iterable[tuple[str, float]]) -> Iterator[tuple[str, float]]:
    seen = set()
    for entry in entries:
        if entry[0] not in seen:
            seen.add(entry[0])
            yield entry
