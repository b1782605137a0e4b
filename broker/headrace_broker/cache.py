"""The result cache: entries by dispatch key, within a budget of bytes."""

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple
from zlib import crc32

from headrace_broker.batch import Batch
from headrace_broker.shards.content import Content
from headrace_broker.shards.store import await_relays
from headrace_broker.shards.view import place_of
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.packing import Packed, Unreadable, decoder, pack
from headrace_core.plan.hashing import hash_with
from headrace_core.plan.keys import dispatch_start
from headrace_core.records import CODE, HEADER, Code, unpack_header
from headrace_core.values import INLINE_BYTES

ENTRIES = names.CACHE
"""One record, with a field for each key, so that a page of look-ups is one read however many runs the store has."""
_OVERHEAD = 400
"""Roughly what the store spends on an entry, beyond its contents."""
_PAGE = 1000
_AUDIT_BYTES = 1 << 20
"""What one audit reads. An app's shards each have an audit of their own, and divide this between them."""

# Entries are listed by last use, in one index for each size class. The classes' lengths then give the total size,
# which can't drift as a counter would when several schedulers write and evict at once.
_STEPS_PER_DOUBLING = 2
_CLASSES = range(8 * _STEPS_PER_DOUBLING, 40 * _STEPS_PER_DOUBLING)
_INDEXES = {size_class: f"{names.CACHE_SIZES}{size_class}" for size_class in _CLASSES}

# Two more indexes by last use: the records that say what a fingerprint was made of, and the labels of the classes
# that entries depend on. Losing a member of either costs an explanation or a hit, and never gives a wrong result.
_CODES = "cached:codes"
_LABELS = names.CACHE_LABELS
_NOTES_KEPT = 5000
DESCRIBE_SECONDS = 3600.0
"""How often a process stores the parts of its fingerprints again, so that they aren't trimmed."""
_NOTE_SECONDS = 30 * 86400.0


class CacheEntry(Packed):
    action: str
    value: bytes
    changes: bytes
    blobs: tuple[str, ...]
    size: int
    """With its blobs."""
    created: float
    expires: float
    run: str
    """The run that computed it."""
    classes: dict[str, str]
    """As `Done.classes`. The entry is a hit only for workers that have the same fingerprints of them."""
    nondeterministic: bool = False
    private: bool = False
    """Its scope is one run, so it can go once that run is over."""
    outdated: tuple[str, ...] = ()
    """For `why`: the classes that had changed since the entry that it replaced."""
    observed: bytes | None = None
    """As `Done.observed`. If there are files, a worker must find them unchanged before each hit. Entries of format 1
    have `None`, and are never served."""

    def is_fresh(self, now: float, ttl: float = math.inf) -> bool:
        """The asker's `ttl` counts too, since it may have been shortened."""
        return now < self.expires and now < self.created + ttl


class Usage(NamedTuple):
    entries: int
    bytes: int
    """Each entry is rounded up, by at most 42%."""


_unpack = decoder(CacheEntry, "A cache entry")


class ResultCache:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._audited = (0, 0)
        """The size class, and the place in it, that the audit has reached."""

    def read(self, keys: Iterable[str]) -> dict[str, CacheEntry]:
        """The entries that are there and undamaged, fresh or not."""
        wanted = list(dict.fromkeys(keys))
        found = self._store.pick(ENTRIES, wanted) if wanted else []
        return _entries(zip(wanted, found, strict=True))

    def read_reachable(self, keys: Iterable[str]) -> tuple[dict[str, CacheEntry], set[str]]:
        """As `read`, and also the keys whose shards are down."""
        if not isinstance(self._store, Content):
            return self.read(keys), set()
        wanted = dict.fromkeys(keys)
        found = self._store.pick_cached(list(wanted))
        return _entries(found.items()), wanted.keys() - found.keys()

    def put(self, batch: Batch, key: str, entry: CacheEntry, replaced: CacheEntry | None = None) -> None:
        if replaced:
            batch.released_owners.add(_owner(key))
            batch.scores[_INDEXES[_size_class(replaced.size)]][_member(key, replaced)] = None
        data = pack(entry)
        batch.puts[ENTRIES][key] = crc32(data).to_bytes(4) + data
        if entry.blobs:
            batch.blob_refs[_owner(key)].update(entry.blobs)
        self.touch(batch, key, entry, entry.created)

    def touch(self, batch: Batch, key: str, entry: CacheEntry, now: float) -> None:
        batch.scores[_INDEXES[_size_class(entry.size)]][_member(key, entry)] = now
        for label in entry.classes:
            batch.scores[_LABELS][label] = now

    def trim(self, budget: int) -> bool:
        """Drop a page of entries that can't be served again and, if over budget, one of the least recently used.

        Tells whether another call would find much to do.
        """
        now = self._store.now()
        more = self._audit(now)
        for index in (_CODES, _LABELS):
            more |= self._forget_notes(index, now)
        return self._evict(budget) or more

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
            self._store.write(batch, confirm=True)
        return len(doomed)

    def _evict(self, budget: int) -> bool:
        counts = self._counts()
        excess = sum(count * _size(size_class) for size_class, count in counts.items()) - budget
        if excess <= 0:
            return False
        # An entry larger than the whole budget goes first. Otherwise every older one would be evicted for nothing.
        oldest = [
            [(_size(size_class) <= budget, used, size_class, member) for member, used in self._page(size_class, _PAGE)]
            for size_class in counts
        ]
        batch = Batch()
        for _, _, size_class, member in heapq.merge(*oldest):
            if excess <= 0 or len(batch.released_owners) >= _PAGE:
                break
            _drop(batch, size_class, member)
            excess -= _size(size_class)
        self._store.write(batch)
        return excess > 0

    def _audit(self, now: float) -> bool:
        """Read the next part of the indexes, and drop what has expired, is damaged, or was for a finished run."""
        listed = self._next_listed()
        entries = self.read(_key(member) for _, member in listed)
        over = self._runs_over({entry.run for entry in entries.values() if entry.private})
        batch, gone = Batch(), Counter[int]()
        for size_class, member in listed:
            entry = entries.get(_key(member))
            if entry is None or not entry.is_fresh(now) or (entry.private and entry.run in over):
                _drop(batch, size_class, member)
            elif _size_class(entry.size) != size_class:  # It replaced a damaged entry, which is still listed.
                batch.scores[_INDEXES[size_class]][member] = None
            else:
                continue
            gone[size_class] += 1
        if gone:
            self._store.write(batch)
        reached, place = self._audited
        self._audited = (reached, max(place - gone[reached], 0))
        return reached > 0 and 4 * gone.total() > len(listed)

    def _next_listed(self) -> list[tuple[int, str]]:
        (first, offset), room = self._audited, _AUDIT_BYTES // place_of(self._store)[1]
        listed: list[tuple[int, str]] = []
        self._audited = (0, 0)
        for size_class in (each for each in self._counts() if each >= first):
            cost = min(_size(size_class), INLINE_BYTES)
            limit, start = room // cost + 1, offset if size_class == first else 0
            page = self._page(size_class, limit, start)
            listed += [(size_class, member) for member, _ in page]
            if (room := room - len(page) * cost) < 0:
                self._audited = (size_class, start + len(page))
                break
        return listed

    def _runs_over(self, runs: set[str]) -> set[str]:
        """A run that didn't succeed may be retried, and so is over only once it has expired."""
        ordered = list(runs)
        headers = self._store.read([names.run_record(run) for run in ordered], HEADER) if runs else []
        return {run for run, header in zip(ordered, headers, strict=True) if not header or _has_succeeded(header)}

    def _forget_notes(self, index: str, now: float) -> bool:
        if not (count := self._store.count([index])[0]):
            return False
        surplus = min(count - _NOTES_KEPT, _PAGE)
        before, limit = (math.inf, surplus) if surplus > 0 else (now - _NOTE_SECONDS, _PAGE)
        doomed = [member for member, _ in self._store.scan(index, -math.inf, before, limit)]
        if doomed:
            batch = Batch(drops=set(doomed) if index == _CODES else set())
            batch.scores[index].update(dict.fromkeys(doomed))
            self._store.write(batch)
        return len(doomed) == _PAGE

    def _counts(self) -> dict[int, int]:
        counts = self._store.count(list(_INDEXES.values()))
        return {size_class: count for size_class, count in zip(_CLASSES, counts, strict=True) if count}

    def _page(self, size_class: int, limit: int, offset: int = 0) -> list[tuple[str, float]]:
        return self._store.scan(_INDEXES[size_class], -math.inf, math.inf, limit, offset=offset)

    def _members(self) -> Iterator[tuple[int, str]]:
        await_relays(self._store)
        for size_class, count in self._counts().items():
            for offset in range(0, count, 10 * _PAGE):
                for member, _ in self._page(size_class, 10 * _PAGE, offset):
                    yield size_class, member


def plain_key(fingerprint: str, arguments: bytes) -> str:
    """The key of a call that has no files, and whose scope is the app."""
    return hash_with(_plain_start(fingerprint), arguments)


@lru_cache(maxsize=1024)
def _plain_start(fingerprint: str) -> bytes:
    return dispatch_start(bytes.fromhex(fingerprint), (pack((None, None)),))


def describe(batch: Batch, codes: Iterable[Code], now: float) -> None:
    """Keep what fingerprints were made of, for `why`. A `Code` with no parts only renews the stored record."""
    for code in codes:
        if code.fingerprint:
            record = names.code_record(code.fingerprint)
            batch.scores[_CODES][record] = now
            if code.parts:
                batch.puts[record][CODE] = pack(code)


def class_labels(store: Store) -> list[str]:
    """The classes that entries depend on. Workers advertise their own fingerprints of them."""
    return [label for label, _ in store.scan(_LABELS, -math.inf, math.inf, _NOTES_KEPT, reverse=True)]


def _has_succeeded(header: bytes) -> bool:
    try:
        return unpack_header(header).state == "succeeded"
    except Unreadable:
        return False


def _entries(fields: Iterable[tuple[str, bytes | None]]) -> dict[str, CacheEntry]:
    return {key: entry for key, data in fields if data and (entry := _checked_entry(data))}


def _checked_entry(data: bytes) -> CacheEntry | None:
    body = data[4:]
    try:
        return _unpack(body) if crc32(body).to_bytes(4) == data[:4] else None
    except Unreadable:
        return None


def _drop(batch: Batch, size_class: int, member: str) -> None:
    batch.puts[ENTRIES][_key(member)] = None
    batch.released_owners.add(_owner(_key(member)))
    batch.scores[_INDEXES[size_class]][member] = None


def _owner(key: str) -> str:
    """The name under which an entry keeps its blobs alive."""
    return f"{ENTRIES}:{key}"


@lru_cache(maxsize=1024)
def _size_class(size: int) -> int:
    return min(math.ceil(math.log2(size + _OVERHEAD) * _STEPS_PER_DOUBLING), _CLASSES[-1])


def _size(size_class: int) -> int:
    return int(2 ** (size_class / _STEPS_PER_DOUBLING))


def _member(key: str, entry: CacheEntry) -> str:
    """The action is in the index too, so that `usage` and `clear` read no entry."""
    return f"{key} {entry.action}"


def _key(member: str) -> str:
    return member.partition(" ")[0]


def _action(member: str) -> str:
    return member.partition(" ")[2]
