"""An app as the scheduler of one shard sees it."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from headrace_broker.batch import Batch, Creation, Delivery, Durability, Health, Member, Report, Roll
from headrace_broker.shards import sweeping
from headrace_broker.shards.content import Content
from headrace_broker.shards.packets import with_outgoing
from headrace_broker.shards.reaching import Shards
from headrace_broker.shards.shard import Shard
from headrace_broker.shards.store import ages_everywhere
from headrace_broker.store import BlobRefs, Claimer, Consumer, Meanwhile, Store, Subscription, TaskBlobRefs

R = TypeVar("R")

LEAST_GRACE_SECONDS = 10.0
"""A failover may bring back references that a shard has just dropped, so a blob outlasts them by this much."""


class ShardView(Content):
    """A `Store` whose indexes, leases, inboxes and queues are those of shard `home`.

    Records and blobs are read from any shard. Only an outage of another shard has `shard` in its data. A write is
    atomic here, and its parts for other shards follow through the relay.
    """

    def __init__(self, shards: Shards, home: int) -> None:
        super().__init__(shards, home)
        self._own = shards.stores[home]

    def now(self) -> float:
        return self._own.now()

    def health(self) -> Health:
        return self.shards.health()

    def durability(self) -> Durability:
        return self._own.durability()

    def close(self) -> None:
        """The connections belong to the whole store."""

    def create(
        self,
        creations: Sequence[Creation],
        blob_refs: BlobRefs | None = None,
        meanwhile: Meanwhile | None = None,
        past_limit: bool = False,
    ) -> list[bytes | None]:
        return self._own.create(creations, blob_refs, None, past_limit)

    def write(self, batch: Batch, *, confirm: bool = False) -> None:
        self._own.write(self.own_part(batch), confirm=confirm)

    def own_part(self, batch: Batch) -> Batch:
        return with_outgoing(self.home, self.layout.split_from(self.home, batch))

    def scan(
        self, index: str, low: float, high: float, limit: int, *, reverse: bool = False, offset: int = 0
    ) -> list[tuple[str, float]]:
        return self._own.scan(index, low, high, limit, reverse=reverse, offset=offset)

    def top(self, indexes: Sequence[str], low: float, high: float, limit: int) -> list[tuple[str, float]]:
        return self._own.top(indexes, low, high, limit)

    def count(self, indexes: Sequence[str], low: float = -math.inf, high: float = math.inf) -> list[int]:
        return self._own.count(indexes, low, high)

    def renew(self, member: str, ttl: float, advert: bytes | None = None) -> bool:
        return self._own.renew(member, ttl, advert)

    def members(self, margin: float = 0) -> list[Member]:
        return self._own.members(margin)

    def roll_promptly(self, indexes: Sequence[str], limit: int) -> Roll | None:
        return self._own.roll_promptly(indexes, limit)

    def leave(self, member: str) -> None:
        self._own.leave(member)

    def consumer(self, member: str) -> Consumer:
        return _RelayingConsumer(self._own.consumer(member), self.own_part)

    def claimer(self, member: str, subqueues: Sequence[str]) -> Claimer:
        return self._own.claimer(member, subqueues)

    def pause(self, queue: str, paused: bool) -> bool:
        return self._own.pause(queue, paused)

    def report(
        self, member: str, reports: Sequence[Report], blob_refs: TaskBlobRefs | None = None, *, confirm: bool = False
    ) -> list[bool]:
        return self._own.report(member, reports, blob_refs, confirm=confirm)

    def confirm_intents(self, member: str, intents: Mapping[bytes, bytes]) -> set[bytes]:
        return self._own.confirm_intents(member, intents)

    def report_lost(self, member: str, reports: Sequence[Report]) -> None:
        self._own.report_lost(member, reports)

    def claims(self, member: str) -> dict[bytes, bytes]:
        return self._own.claims(member)

    def aborted(self, member: str, ids: Sequence[bytes]) -> list[bytes]:
        return self._own.aborted(member, ids)

    def subqueues(self) -> dict[str, tuple[int, bytes]]:
        return self._own.subqueues()

    def inbox_ages(self, inboxes: Sequence[str]) -> dict[str, float]:
        """In any shard, since a scheduler asks whether something that it has sent may still be unread."""
        return ages_everywhere(self.shards, inboxes)

    def subscribe(self, channel: str) -> Subscription:
        return self._own.subscribe(channel)

    def sweep_blobs(self, grace: float, limit: int, index: str = "") -> list[str]:
        with self._own.impatient():
            return sweeping.sweep(self.shards, self.home, max(grace, LEAST_GRACE_SECONDS), limit, index)

    def _shard_of(self, record: str) -> int:
        number = self.layout.of_record(record)
        return self.home if number is None else number

    def _call(self, number: int, operation: Callable[[Shard], R]) -> R:
        return operation(self._own) if number == self.home else self.shards.call_briefly(number, operation)


class _RelayingConsumer:
    def __init__(self, consumer: Consumer, own_part: Callable[[Batch], Batch]) -> None:
        self._consumer = consumer
        self._own_part = own_part

    @property
    def inboxes(self) -> frozenset[str]:
        return self._consumer.inboxes

    def rebalance(self, candidates: Sequence[str], share: int) -> None:
        self._consumer.rebalance(candidates, share)

    def exchange(self, batch: Batch | None, limit: int, timeout: float, *, ahead: bool = False) -> Delivery:
        return self._consumer.exchange(None if batch is None else self._own_part(batch), limit, timeout, ahead=ahead)

    def confirm(self) -> None:
        self._consumer.confirm()

    def wake(self) -> None:
        self._consumer.wake()

    def close(self) -> None:
        self._consumer.close()


def place_of(store: Store) -> tuple[int, int]:
    """Which shard a scheduler's store is, and how many the app has."""
    return (store.home, store.layout.count) if isinstance(store, ShardView) else (0, 1)


def own_shard(store: Store) -> Store:
    """For reading what is known to be in a scheduler's own shard. That saves working out where each record is."""
    return store.shards.stores[store.home] if isinstance(store, ShardView) else store


def lives_in(store: Store, name: str) -> bool:
    """Whether the run, coordinator or schedule with this name is in a scheduler's own shard."""
    return not isinstance(store, ShardView) or store.layout.of_name(name) == store.home
