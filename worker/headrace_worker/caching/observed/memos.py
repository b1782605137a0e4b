"""The files behind one memoised function, and whether it may hold old contents of them."""

import gc
import os
import time
from collections.abc import Iterator
from functools import partial
from itertools import islice, takewhile
from typing import Any, NamedTuple

from headrace_core import LOADED_AT
from headrace_core.fingerprint import fingerprint
from headrace_worker.caching.observed.digests import Stamp
from headrace_worker.caching.observed.exclusions import is_excluded
from headrace_worker.caching.observed.naming import paths_among
from headrace_worker.caching.observed.recording import Recording
from headrace_worker.caching.observed.states import MAX_FILES, Input, Kind, file_state, stamp_of

_CALLS_IN_FLIGHT = 64
"""A call counts as a miss when it starts, but has a key only once it ends. So this many older keys are read again."""


class Read(NamedTuple):
    """How a file was when a function read it. With neither a state nor a stamp, that isn't known."""

    state: bytes | None
    stamp: Stamp | None = None
    given: bool = False
    """An argument of the attempt named it."""
    app: int = 0
    """The address of the attempt's app."""

    def is_current(self, kind: Kind, path: str) -> bool:
        if self.stamp and self.stamp == stamp_of(path):
            return True
        return self.state is not None and self.state == file_state(kind, path)


class Reads(dict[Input, Read]):
    """The first read of each file, by absolute path. A later one doesn't prove that the first was let go."""

    overflowed = False

    def copy(self) -> "Reads":
        copy = Reads(self)
        copy.overflowed = self.overflowed
        return copy

    def note(self, input: Input, read: Read) -> None:
        if len(self) < MAX_FILES:
            self.setdefault(input, read)
        elif input not in self:
            # To make room, one that an argument named may go: an attempt that names it again checks it anyway.
            if self[oldest := next(iter(self))].given:
                del self[oldest]
                self[input] = read
            else:
                self.overflowed = True


class Counts(NamedTuple):
    hits: int
    misses: int
    size: int


class LruCache:
    """What is known of an `lru_cache` since it was last cleared. It holds no reference to the wrapper."""

    def __init__(self) -> None:
        self.reads = Reads()
        self.constants: list[str] | None = None
        """The paths that its code names, once they have been looked for."""
        self.inner: tuple[Any, ...] = ()
        """The other `lru_cache` wrappers that it may call."""
        self.may_read_files = False
        self.preloaded: bytes | list[object] = b""
        """What it held when first seen, if no read accounts for that. It becomes a digest once one is needed."""
        self._counts = self._searched = Counts(0, 0, 0)
        self._searched_at = LOADED_AT

    def update(self, wrapper: Any) -> Counts:
        """Forget its files if it has been cleared, which is the only time that its counts fall."""
        hits, misses, _, size = wrapper.cache_info()
        counts = Counts(hits, misses, size)
        if any(now < before for now, before in zip(counts, self._counts, strict=True)):
            self.reads, self._searched, self.preloaded = Reads(), Counts(0, 0, 0), b""
        self._counts = counts
        return counts

    def preloaded_digest(self) -> bytes:
        if isinstance(values := self.preloaded, bytes):
            return values
        try:
            self.preloaded = fingerprint(partial(tuple, values)).digest.encode()
        except Exception:  # The values have no identity, so results made from them are good in this process only.
            self.preloaded = os.urandom(16)
        return self.preloaded

    def search(self, wrapper: Any, recording: Recording, *, after_call: bool) -> bool:
        """Add the files that its keys and constants name, and tell whether it has been filled since the last search.

        It may have read those in native code, or before the hooks were installed. What it holds of such a file is
        known only if the file hasn't changed since the last search.
        """
        since, self._searched_at = self._searched_at, time.time_ns()
        counts, searched = self.update(wrapper), self._searched
        if not counts.size or counts[1:] == searched[1:]:
            return False
        self._searched = counts
        arguments = _newest_arguments(wrapper, counts.size, counts.misses - searched.misses + _CALLS_IN_FLIGHT)
        for path in map(recording.location.absolute, [*paths_among(arguments), *(self.constants or ())]):
            if (stamp := stamp_of(path)) and not is_excluded(os.path.realpath(path)):
                state = recording.state_of(Kind.CONTENTS, path) if after_call else None
                read = Read(state, stamp if stamp.is_before(since) else None)
                if read.state or read.stamp or searched.size or not self.preloaded:  # or else its values stand for it
                    self.reads.note(Input(Kind.CONTENTS, path), read)
        return True


def held_by(wrapper: Any) -> list[object]:
    """Its results. With a `maxsize`, the garbage collector lists those with their keys, before the wrapper's parts."""
    tables = _tables(wrapper, 1)
    if wrapper.cache_info().maxsize is None:
        return [value for table in tables for value in table.values()]
    parts = {id(wrapper.__wrapped__), *map(id, tables)}
    links = takewhile(lambda each: id(each) not in parts, gc.get_referents(wrapper))
    return [each for each in links if type(each) is not type]


def _tables(wrapper: Any, size: int) -> list[dict[object, object]]:
    """An `lru_cache` has no way to list its keys, but the garbage collector can see the dict that holds them."""
    tables = [each for each in gc.get_referents(wrapper) if type(each) is dict and each is not vars(wrapper)]
    return [each for each in tables if len(each) >= size][-1:]


def _newest_arguments(wrapper: Any, size: int, count: int) -> Iterator[object]:
    for table in _tables(wrapper, size):
        for key in [*islice(reversed(table), count)]:
            yield from key if isinstance(key, tuple) else (key,)
