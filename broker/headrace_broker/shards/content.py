"""Records and blobs, which clients, workers and schedulers alike reach in whichever shard has them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import methodcaller
from typing import TypeVar

from headrace_broker import refusals
from headrace_broker.blobs import RESERVE_SECONDS
from headrace_broker.shards.layout import grouped, may_be_anywhere
from headrace_broker.shards.reaching import Shards, scatter, unless_a_shard_is_down
from headrace_broker.shards.shard import Shard
from headrace_core import names

T = TypeVar("T")
R = TypeVar("R")

_ANYWHERE = -1
_MOST_AT_ONCE = 4096
"""Cache keys. That bounds a request, and more of them are worth a round trip for each shard."""


class Content:
    """The part of `Store` that `ShardedStore` and `ShardView` share. What names no shard is in shard `home`."""

    def __init__(self, shards: Shards, home: int) -> None:
        self.shards = shards
        self.layout = shards.layout
        self.home = home

    @property
    def address(self) -> str:
        return self.shards.address

    def read(self, records: Sequence[str], field: str) -> list[bytes | None]:
        return self._by_record(records, lambda shard, some: shard.read(some, field))

    def read_fields(self, records: Sequence[str], fields: Sequence[str]) -> list[Sequence[bytes | None]]:
        return self._by_record(records, lambda shard, some: shard.read_fields(some, fields))

    def pick(self, record: str, fields: Sequence[str]) -> list[bytes | None]:
        shard_of = self.layout.of_cache_key if record == names.CACHE else lambda _: self._shard_of(record)
        return self._ask(fields, shard_of, lambda shard, some: shard.pick(record, some))

    def pick_cached(self, keys: Sequence[str]) -> dict[str, bytes | None]:
        """The cache's fields for these keys, but for those whose shards are down."""
        shards, groups = self.shards, grouped(keys, self.layout.of_cache_key)
        found: dict[int, list[bytes | None]] = {}
        if len(groups) > 1 and len(keys) <= _MOST_AT_ONCE:
            up = {number: some for number, some in groups.items() if shards.is_well(number)}
            found = shards.stores[self.home].pick_promptly(shards.stores, names.CACHE, up)
        for number, some in groups.items():
            if number not in found:
                with unless_a_shard_is_down():
                    found[number] = self._call(number, methodcaller("pick", names.CACHE, some))
        return {key: data for number, values in found.items() for key, data in zip(groups[number], values, strict=True)}

    def load(self, records: Sequence[str]) -> list[dict[str, bytes]]:
        return self._by_record(records, lambda shard, some: shard.load(some))

    def reserve_blobs(self, digests: Sequence[str], ttl: float) -> list[bool]:
        def reserve(shard: Shard, some: list[str]) -> list[bool]:
            present = shard.reserve_blobs(some, ttl)
            if ttl >= RESERVE_SECONDS:  # This writer will rely on another's copy, which may be very new.
                _confirm(shard, [digest for digest, there in zip(some, present, strict=True) if there])
            return present

        return self._ask(digests, self.layout.of_digest, reserve)

    def put_blob(self, digest: str, chunks: Iterable[bytes], settling: bool = False) -> None:
        def put(shard: Shard) -> None:
            shard.put_blob(digest, chunks, settling)
            _confirm(shard, [digest])

        self.shards.call(self.layout.of_digest(digest), put)

    def put_blobs(self, contents: Mapping[str, bytes], settling: bool = False, ttl: float = 0) -> None:
        groups = grouped(contents, self.layout.of_digest)
        for number, digests in groups.items():
            some = {digest: contents[digest] for digest in digests}
            self.shards.call(number, lambda shard: shard.put_blobs(some, settling, ttl))  # noqa: B023
        for number, digests in groups.items():
            self.shards.call(number, partial(_confirm, digests=digests))

    def get_blob(self, digest: str) -> Iterator[bytes]:
        return self.shards.call(self.layout.of_digest(digest), lambda shard: shard.get_blob(digest))

    def send_blobs(self, contents: Mapping[str, bytes], settling: bool, ttl: float) -> None:
        self.put_blobs(contents, settling, ttl)

    def get_blobs(self, digests: Sequence[str]) -> list[bytes | None]:
        return self._ask(digests, self.layout.of_digest, lambda shard, some: shard.get_blobs(some))

    def drop_blob(self, digest: str) -> None:
        self.shards.call(self.layout.of_digest(digest), lambda shard: shard.drop_blob(digest))

    def shard_of_blob(self, digest: str) -> Shard:
        return self.shards.stores[self.layout.of_digest(digest)]

    def _call(self, number: int, operation: Callable[[Shard], R]) -> R:
        return self.shards.call(number, operation)

    def _shard_of(self, record: str) -> int:
        number = self.layout.of_record(record)
        return (_ANYWHERE if may_be_anywhere(record) else self.home) if number is None else number

    def _by_record(self, records: Sequence[str], ask: Callable[[Shard, list[str]], Sequence[R]]) -> list[R]:
        return self._ask(records, self._shard_of, ask)

    def _ask(
        self, items: Sequence[T], shard_of: Callable[[T], int], ask: Callable[[Shard, list[T]], Sequence[R]]
    ) -> list[R]:
        def ask_one(number: int, some: list[T]) -> Sequence[R]:
            if number != _ANYWHERE:
                return self._call(number, lambda shard: ask(shard, some))
            missed: list[int] = []
            answers = self.shards.answers(lambda _, shard: ask(shard, some), self.shards.numbers, missed.extend)
            found = next(answers)
            with suppress(StopIteration):
                while not all(found):
                    found = [old or new for old, new in zip(found, next(answers), strict=True)]
            self.shards.leave_out(() if all(found) else missed)
            return found

        return scatter(items, list(map(shard_of, items)), ask_one)


def _confirm(shard: Shard, digests: list[str]) -> None:
    """A run in another shard is about to refer to these blobs, so a failover of this one must not lose them."""
    if digests:
        shard.confirm()
        if not all(shard.has_blobs(digests)):
            raise refusals.unavailable(shard.address, "a failover lost a blob that had just been stored")
