"""The result cache: entries by dispatch key, within a budget of bytes."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from zlib import crc32

import msgspec

from headrace_broker.batch import Batch
from headrace_broker.blobs import Blobs
from headrace_broker.store import Store
from headrace_core.packing import Packed, pack

_FIELD = "e"
_OVERHEAD = 400
"""Roughly what the store spends on an entry, beyond its contents."""
_PAGE = 1000

# Entries are listed by last use, in one index for each size class. The classes' lengths then give the total size,
# which can't drift as a counter would when several schedulers write and evict at once.
_STEPS_PER_DOUBLING = 2
_CLASSES = range(8 * _STEPS_PER_DOUBLING, 40 * _STEPS_PER_DOUBLING)


class Entry(Packed):
    action: str
    value: bytes
    changes: bytes
    blobs: tuple[str, ...]
    size: int
    """With its blobs."""
    expires: float
    nondeterministic: bool = False


class Usage(NamedTuple):
    entries: int
    bytes: int
    """Each entry is rounded up, by at most 42%."""


_unpack = msgspec.msgpack.Decoder(Entry).decode


class ResultCache:
    def __init__(self, store: Store, blobs: Blobs) -> None:
        self._store = store
        self._blobs = blobs

    def fetch(self, keys: Sequence[str], now: float) -> list[Entry | None]:
        """An entry that is damaged, has expired or has lost a blob is a miss."""
        entries = [_open(data) for data in self._store.read([_record(key) for key in keys], _FIELD)]
        return [
            entry if entry and now < entry.expires and (not entry.blobs or self._blobs.present(entry.blobs)) else None
            for entry in entries
        ]

    def put(self, batch: Batch, key: str, entry: Entry, now: float) -> None:
        data = pack(entry)
        batch.puts[_record(key)][_FIELD] = crc32(data).to_bytes(4) + data
        if entry.blobs:
            batch.holds[_record(key)].update(entry.blobs)
        self.touch(batch, key, entry, now)

    def touch(self, batch: Batch, key: str, entry: Entry, now: float) -> None:
        size_class = math.ceil(math.log2(entry.size + _OVERHEAD) * _STEPS_PER_DOUBLING)
        batch.scores[_index(min(size_class, _CLASSES[-1]))][f"{key} {entry.action}"] = now

    def trim(self, budget: int) -> bool:
        """Drop a page of the least recently used entries, if over budget. Tells whether it still is."""
        counts = self._counts()
        excess = sum(count * _size(size_class) for size_class, count in counts.items()) - budget
        if excess <= 0:
            return False
        oldest = [
            [(used, size_class, member) for member, used in self._store.scan(_index(size_class), 0, math.inf, _PAGE)]
            for size_class in counts
        ]
        batch = Batch()
        for _, size_class, member in heapq.merge(*oldest):
            if excess <= 0 or len(batch.drops) >= _PAGE:
                break
            _drop(batch, size_class, member)
            excess -= _size(size_class)
        self._store.write(batch)
        return excess > 0

    def usage(self) -> dict[str, Usage]:
        """By action."""
        entries, sizes = Counter[str](), Counter[str]()
        for size_class, member in self._members():
            entries[_action(member)] += 1
            sizes[_action(member)] += _size(size_class)
        return {action: Usage(entries[action], sizes[action]) for action in sorted(entries)}

    def clear(self, action: str | None = None) -> int:
        doomed = [(size_class, member) for size_class, member in self._members() if action in (None, _action(member))]
        for start in range(0, len(doomed), _PAGE):
            batch = Batch()
            for size_class, member in doomed[start : start + _PAGE]:
                _drop(batch, size_class, member)
            self._store.write(batch)
        return len(doomed)

    def _counts(self) -> dict[int, int]:
        counts = self._store.count([_index(size_class) for size_class in _CLASSES])
        return {size_class: count for size_class, count in zip(_CLASSES, counts, strict=True) if count}

    def _members(self) -> Iterator[tuple[int, str]]:
        for size_class, count in self._counts().items():
            for offset in range(0, count, 10 * _PAGE):
                for member, _ in self._store.scan(_index(size_class), 0, math.inf, 10 * _PAGE, offset=offset):
                    yield size_class, member


def _open(data: bytes | None) -> Entry | None:
    return _unpack(data[4:]) if data and crc32(data[4:]).to_bytes(4) == data[:4] else None


def _drop(batch: Batch, size_class: int, member: str) -> None:
    record = _record(member.partition(" ")[0])
    batch.drops.add(record)
    batch.releases.add(record)
    batch.scores[_index(size_class)][member] = None


def _record(key: str) -> str:
    return "cache:" + key


def _index(size_class: int) -> str:
    return f"cached:{size_class}"


def _size(size_class: int) -> int:
    return int(2 ** (size_class / _STEPS_PER_DOUBLING))


def _action(member: str) -> str:
    return member.partition(" ")[2]
