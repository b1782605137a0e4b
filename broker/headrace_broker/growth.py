"""How fast a store's memory grows. One scheduler records samples of its size, called marks, which give a rate."""

from contextlib import suppress
from typing import NamedTuple

from headrace_broker.batch import Batch
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.packing import Unreadable, decoder, pack

_NOISE_BYTES = 1 << 20
"""A smaller change may be only the buffers of connections. It leaves no mark, so an idle store isn't written to."""
_MARK_SECONDS = 4.0
_RECENT_SECONDS = 120.0
_LEAST_SECONDS = 30.0
"""The marks must reach this far back, or one jump would pass for a rate."""
SETTLING_SECONDS = 30.0
"""A scheduler leaves no mark for this long. The store jumps when a fleet connects and catches up, as after a copy."""
_MOST_MARKS = 32
_FIELD = "m"


class Mark(NamedTuple):
    time: float
    used_bytes: int


_unpack = decoder(list[Mark], "The record of the store's growth")


class Marker:
    def __init__(self, store: Store, since: float = 0) -> None:
        """It ignores samples from before the time `since`."""
        self._store = store
        self._since = since
        self._marked: Mark | None = None
        self._seen: Mark | None = None

    def note(self, now: Mark, batch: Batch) -> None:
        if now.time < (self._seen.time + _MARK_SECONDS if self._seen else self._since):
            return
        before, self._seen = self._seen, now
        if self._marked and abs(now.used_bytes - self._marked.used_bytes) < _NOISE_BYTES:
            return
        # Mark the previous sample too. Otherwise this growth would seem spread over all the time since the last mark.
        marks = sorted({*_marks(self._store), before or now, now})[-_MOST_MARKS:]
        batch.puts[names.GROWTH][_FIELD], self._marked = pack(marks), now


def bytes_per_second(store: Store, now: Mark) -> float | None:
    """Over the last two minutes or, if little changed in them, over all the marks. `None` while they are too few."""
    marks = [mark for mark in _marks(store) if mark.time < now.time]
    if not marks or now.time - marks[0].time < _LEAST_SECONDS:
        return None
    first, last = marks[0], marks[-1]
    base = next((mark for mark in marks if mark.time > now.time - _RECENT_SECONDS), last)
    if abs(now.used_bytes - base.used_bytes) >= _NOISE_BYTES:
        return _slope(base, now)
    if base is first:
        return 0
    return min(_slope(first, last), _NOISE_BYTES / (now.time - base.time))  # any faster would have left a mark


def _slope(earlier: Mark, later: Mark) -> float:
    return (later.used_bytes - earlier.used_bytes) / max(later.time - earlier.time, 1)


def _marks(store: Store) -> list[Mark]:
    with suppress(Unreadable):
        return _unpack(store.read([names.GROWTH], _FIELD)[0] or b"")
    return []
