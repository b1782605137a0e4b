"""Reading a list of runs in pages, with nothing kept between them but a cursor.

A run's place in the indexes changes as it waits and ends, so a cursor can't be only a place there. A reading fixes a
time when it begins, and has three parts. In each, a run's place never changes:

1. The runs that hadn't ended by that time, whether or not they have since, by id.
2. Those that had, by their end.
3. Those that have been retried since, by id. One may have left the second part before its turn.
"""

import base64
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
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


class Pager:
    def __init__(self, connection: Connection, search: Search, cursor: Cursor) -> None:
        self._connection = connection
        self._search = search
        self._cursor = cursor
        self._searches: list[Search] = []

    @property
    def stopped_early(self) -> bool:
        return any(search.stopped_early for search in self._searches)

    def page(self, limit: int) -> tuple[list[Summary], Cursor | None]:
        """The next runs and, if there are more, the cursor for those."""
        found = list(islice(self._remaining(), limit + 1))
        return [summary(*head) for _, head in found[:limit]], found[limit - 1][0] if found[limit:] else None

    def _remaining(self) -> Iterator[tuple[Cursor, RunHead]]:
        cursor = self._cursor
        parts = {_Part.UNSETTLED: self._unsettled, _Part.SETTLED: self._settled, _Part.RETRIED: self._retried}
        for part in (part for part in _Part if part >= cursor.part):
            last = (cursor.time, cursor.run) if part == cursor.part and cursor.run else (math.inf, "")
            places = (place for place in parts[part](last[0]) if place < last)
            for time, head in self._search.matching(self._connection, places):
                if self._belongs(head, part):
                    yield Cursor(cursor.settled_until, part, time, head.origin.run), head

    def _belongs(self, head: RunHead, part: _Part) -> bool:
        """The indexes were read before the run was, so they may have been out of date."""
        header, search = head.header, self._search
        if part is _Part.RETRIED and header and not search.since <= (header.ended or header.created) <= search.until:
            return False
        is_settled = bool(header and header.ended and header.ended <= self._cursor.settled_until)
        return is_settled == (part is _Part.SETTLED)

    def _unsettled(self, _: float) -> Iterable[tuple[float, str]]:
        """The finished ones are read second, so a run that ends meanwhile is in one or the other."""
        unfinished = self._between(-math.inf, math.inf).candidates(self._connection, _UNFINISHED)
        since = self._cursor.settled_until - _ROUNDING_SECONDS
        ended = self._between(since, math.inf).candidates(self._connection, _ENDED)
        return _by_id(run for candidates in (unfinished, ended) for _, run in candidates)

    def _settled(self, latest: float) -> Iterator[tuple[float, str]]:
        """A history database rounds times, and may order ids in its own way. A run's place mustn't depend on that."""
        until = min(latest, self._cursor.settled_until) + _ROUNDING_SECONDS
        candidates = self._between(-math.inf, until).candidates(self._connection, _ENDED)
        for time, tied in groupby(candidates, lambda each: datetime.fromtimestamp(each[0], UTC).timestamp()):
            yield from sorted(((time, run) for _, run in tied), reverse=True)

    def _retried(self, _: float) -> Iterable[tuple[float, str]]:
        return _by_id(self._connection.runs.retried(self._cursor.settled_until))

    def _between(self, since: float, until: float) -> Search:
        search = self._search
        self._searches.append(
            narrowed := replace(search, since=max(search.since, since), until=min(search.until, until))
        )
        return narrowed


def _by_id(runs: Iterable[str]) -> Iterator[tuple[float, str]]:
    """The ids that Headrace makes begin with the time, so this is newest first."""
    return ((0, run) for run in sorted(set(runs), reverse=True))
