"""Reading a list of runs in pages, which any process can go on with from a cursor.

A run's place in the indexes changes as it waits and ends, so a cursor can't be only a place there. A reading fixes a
time when it begins, and has three parts. In each, a run's place never changes:

1. The runs that hadn't ended by that time, whether or not they have since, by id.
2. Those that had, by their end.
3. Those that have been retried since, by id. One may have left the second part before its turn.

No index is by id, so the first and the third part must read all their ids and sort them. A process remembers those for
the reading's later pages. Any other process can read them again, since a part never gains a run that it has to give.
"""

import base64
import math
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple, replace
from datetime import UTC, datetime
from enum import IntEnum
from itertools import groupby, islice
from typing import Annotated, NamedTuple

import msgspec

from headrace.runs.listing import STATES
from headrace.runs.search import Search
from headrace.runs.snapshot import summary
from headrace.runs.status import Summary
from headrace.store.connection import Connection
from headrace.store.reader import RunHead
from headrace_core.messages import FINISHED

_ENDED = [state for state in STATES if state in FINISHED]
_UNFINISHED = [state for state in STATES if state not in FINISHED]
_ROUNDING_SECONDS = 0.001
_MOST_READINGS = 16
_MOST_IDS = 1_000_000
"""Of all the readings that are remembered, which is about 80 MB."""
_Time = Annotated[float, msgspec.Meta(ge=0, le=1e11)]


class _Part(IntEnum):
    UNSETTLED = 1
    SETTLED = 2
    RETRIED = 3


class Cursor(NamedTuple):
    settled_until: _Time
    part: _Part = _Part.UNSETTLED
    time: _Time = 0
    run: str = ""
    """The last that was given, if any was."""

    @staticmethod
    def first(connection: Connection) -> "Cursor":
        return Cursor(connection.runs.settled_until())

    @staticmethod
    def parse(text: str) -> "Cursor":
        """Raises `ValueError` unless `str` made the text."""
        try:
            return msgspec.json.decode(base64.urlsafe_b64decode(f"{text}=="), type=Cursor)
        except msgspec.DecodeError as error:
            raise ValueError(error) from None

    def __str__(self) -> str:
        return base64.urlsafe_b64encode(msgspec.json.encode(self)).decode().rstrip("=")


class _SortedIds(NamedTuple):
    runs: list[str]
    stopped_early: bool


class Readings:
    """The sorted ids of the latest readings that are under way. A process's threads share it."""

    def __init__(self) -> None:
        self._ids: dict[object, _SortedIds] = {}
        self._lock = threading.Lock()

    def take(self, reading: object) -> _SortedIds | None:
        with self._lock:
            return self._ids.pop(reading, None)

    def keep(self, reading: object, ids: _SortedIds) -> None:
        """Forgets the oldest to make room, but never this one."""
        with self._lock:
            room = max(_MOST_IDS - len(ids.runs), 0)
            while len(self._ids) >= _MOST_READINGS or sum(len(each.runs) for each in self._ids.values()) > room:
                del self._ids[next(iter(self._ids))]
            self._ids[reading] = ids


class Pager:
    """Reads one page."""

    def __init__(self, connection: Connection, search: Search, cursor: Cursor, readings: Readings) -> None:
        self._connection = connection
        self._search = search
        self._cursor = cursor
        self._readings = readings
        self._searches: list[Search] = []
        self._ids: dict[_Part, _SortedIds] = {}

    @property
    def stopped_early(self) -> bool:
        return any(each.stopped_early for each in self._searches) or any(
            each.stopped_early for each in self._ids.values()
        )

    def page(self, limit: int) -> tuple[list[Summary], Cursor | None]:
        """The next runs and, if there are more, the cursor for those."""
        found = list(islice(self._remaining(), limit + 1))
        following = found[limit - 1][0] if found[limit:] else None
        if following and following.part in self._ids:
            self._readings.keep(self._reading(following.part), self._ids[following.part])
        return [summary(*head) for _, head in found[:limit]], following

    def _remaining(self) -> Iterator[tuple[Cursor, RunHead]]:
        cursor = self._cursor
        for part in (part for part in _Part if part >= cursor.part):
            last = (cursor.time, cursor.run) if part == cursor.part and cursor.run else (math.inf, "")
            places: Iterator[tuple[float, str]]
            if part is _Part.SETTLED:
                places = (place for place in self._settled(last[0]) if place < last)
            else:
                places = self._by_id(part, self._unsettled if part is _Part.UNSETTLED else self._retried, last[1])
            for time, head in self._search.matching(self._connection, places):
                if self._belongs(head, part):
                    yield Cursor(cursor.settled_until, part, time, head.origin.run), head

    def _by_id(self, part: _Part, read: Callable[[], Iterable[str]], last: str) -> Iterator[tuple[float, str]]:
        """Those after `last`. The ids that Headrace makes begin with the time, so this is newest first."""
        ids = self._readings.take(self._reading(part)) if last else None
        ids = self._ids[part] = ids or _SortedIds(sorted(set(read())), self.stopped_early)
        for place in reversed(range(bisect_left(ids.runs, last) if last else len(ids.runs))):
            yield 0, ids.runs[place]

    def _reading(self, part: _Part) -> object:
        return self._cursor.settled_until, part, astuple(self._search)

    def _belongs(self, head: RunHead, part: _Part) -> bool:
        """The indexes were read before the run was, so they may have been out of date."""
        header, search = head.header, self._search
        if part is _Part.RETRIED and header and not search.since <= (header.ended or header.created) <= search.until:
            return False
        is_settled = bool(header and header.ended and header.ended <= self._cursor.settled_until)
        return is_settled == (part is _Part.SETTLED)

    def _unsettled(self) -> Iterable[str]:
        """The finished ones are read second, so a run that ends meanwhile is in one or the other."""
        unfinished = self._between(-math.inf, math.inf).candidates(self._connection, _UNFINISHED)
        since = self._cursor.settled_until - _ROUNDING_SECONDS
        ended = self._between(since, math.inf).candidates(self._connection, _ENDED)
        return (run for candidates in (unfinished, ended) for _, run in candidates)

    def _settled(self, latest: float) -> Iterator[tuple[float, str]]:
        """A history database rounds times, and may order ids in its own way. A run's place mustn't depend on that."""
        until = min(latest, self._cursor.settled_until) + _ROUNDING_SECONDS
        candidates = self._between(-math.inf, until).candidates(self._connection, _ENDED)
        for time, tied in groupby(candidates, lambda each: datetime.fromtimestamp(each[0], UTC).timestamp()):
            yield from sorted(((time, run) for _, run in tied), reverse=True)

    def _retried(self) -> Iterable[str]:
        return self._connection.runs.retried(self._cursor.settled_until)

    def _between(self, since: float, until: float) -> Search:
        search = self._search
        self._searches.append(
            narrowed := replace(search, since=max(search.since, since), until=min(search.until, until))
        )
        return narrowed
