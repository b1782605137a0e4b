"""The rows of one commit, from their `INSERT` until its hook has deleted them or left them to a sweep."""

from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from functools import partial
from secrets import token_hex
from typing import Any, Protocol

from django.db import connections, transaction
from django.db.models import F

from headrace.django.outbox.lease import Lease
from headrace.django.outbox.table import Table
from headrace.store.transactions import AwaitSent, Kept, NotKept
from headrace_core.errors import HeadraceError


class _Outbox(Protocol):
    def has_requests(self, schedule: str, writer: str, before: Mapping[str, int]) -> bool: ...

    def see_to(self, chore: Callable[[], None]) -> None: ...

    def send_later(self, count: int, cause: HeadraceError | None) -> AwaitSent: ...


class CommitRows:
    """Once the rows are committed, a failure of the database is never raised: a sweep will send them."""

    def __init__(self, outbox: _Outbox, table: Table) -> None:
        self._outbox = outbox
        self._table = table
        self._lease = Lease(table)
        self._writer = token_hex(8)
        self._ids: list[int] = []

    def write_in_transaction(self, pages: Iterable[Kept]) -> Exception | None:
        """A failure is undone, and returned. It is raised only if the database has already given the transaction up."""
        database: Any = connections[self._table.alias]
        savepoint = database.savepoint()
        try:
            self._insert(pages)
        except Exception as error:
            try:
                database.savepoint_rollback(savepoint)
            except Exception:
                raise error from None
            return error
        return None  # The commit that follows releases the savepoint.

    def write_alone(self, pages: Callable[[], Iterable[Kept]], age: float) -> None:
        table, written = self._table, self._table.rows.filter(writer=self._writer)

        def write() -> None:
            with transaction.atomic(table.alias, durable=True):
                if self._ids:  # An earlier try may have lost only the answer to its commit.
                    written.delete()
                self._insert(pages())
                written.filter(pk__gte=min(self._ids, default=0)).update(committed=F("committed") - timedelta(0, age))

        try:
            table.reconnecting(write)
        except Exception as error:
            raise NotKept(table.explain(error)) from error

    def _insert(self, pages: Iterable[Kept]) -> None:
        rows = [self._table.insert(page, self._writer) for page in pages]
        self._ids, self._lease.rows = [row.id for row in rows], {row.id: row for row in rows}

    def are_ours(self) -> bool:
        try:
            return self._lease.holds()
        except Exception:
            return False

    def is_behind(self, schedule: str, place: int) -> bool:
        return self._outbox.has_requests(schedule, self._writer, {self._table.alias: self._ids[place]})

    def remove(self, places: Iterable[int]) -> None:
        rows = [self._lease.rows.pop(self._ids[place]) for place in places]
        self._outbox.see_to(partial(self._lease.remove, rows))

    def keep(self, cause: HeadraceError | None) -> AwaitSent:
        rows = [*self._lease.rows.values()]
        try:
            self._table.reconnecting(partial(self._table.check_room, rows))
        except NotKept:
            raise
        except Exception:
            pass
        self._outbox.see_to(self._lease.release)
        return self._outbox.send_later(sum(row.events for row in rows), cause)
