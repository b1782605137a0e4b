"""The sole right to send some rows.

A lock would need a transaction to stay open while the store is waited for, and on SQLite that stops every other writer.
A lease works alike in all databases, and a row's writer gets the first with its `INSERT`.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import partial
from secrets import token_hex

from django.db.models import Q, QuerySet
from django.db.models.functions import Now

from headrace.django.models import Unsent
from headrace.django.outbox.table import Row, Table
from headrace.starts.sender import PAGE

LEASE_SECONDS = 10.0
_RENEWAL_SHARE = 0.25


def lapsed_before(now: datetime) -> datetime:
    return now - timedelta(seconds=LEASE_SECONDS)


class Lease:
    def __init__(self, table: Table, sweeper: str = "") -> None:
        """Make it before the rows are inserted or taken, since it counts its time from now."""
        self.table = table
        self.rows: dict[int, Row] = {}
        self._sweeper = sweeper
        self._renewed = time.monotonic()

    @classmethod
    def take(cls, table: Table, ids: Sequence[int], now: datetime) -> "tuple[Lease, list[Unsent] | None]":
        """Gives those of the rows that still exist, or `None` if another process has any. Release it in either case."""
        lease, wanted = cls(table, token_hex(8)), table.rows.filter(pk__in=ids)
        free = wanted.filter(Q(leased=None) | Q(leased__lte=lapsed_before(now)))
        table.reconnecting(lambda: free.update(sweeper=lease._sweeper, leased=Now()))
        found = table.reconnecting(lambda: [*wanted.order_by("pk")])
        lease.rows = {row.id: Row.of(row) for row in found if row.sweeper == lease._sweeper}
        return lease, found if len(found) == len(lease.rows) else None

    def holds(self) -> bool:
        """Whether there is time to send a row. Ask just before each send."""
        if (now := time.monotonic()) > self._renewed + LEASE_SECONDS * _RENEWAL_SHARE:
            if self._set_leased(Now()) < len(self.rows):
                return False
            self._renewed = now
        return True

    def release(self) -> None:
        self._set_leased(None)

    def remove(self, rows: Iterable[Row]) -> None:
        for page in _pages(rows):
            self.table.reconnecting(partial(self.table.remove, page))

    def _set_leased(self, leased: Now | None) -> int:
        return sum(self.table.reconnecting(partial(rows.update, leased=leased)) for rows in self._ours())

    def _ours(self) -> Iterator[QuerySet[Unsent]]:
        for page in _pages(self.rows.values()):
            yield self.table.rows.filter(pk__in=[row.id for row in page], sweeper=self._sweeper)


def _pages(rows: Iterable[Row]) -> Iterator[list[Row]]:
    listed = [*rows]
    return (listed[start : start + PAGE] for start in range(0, len(listed), PAGE))
