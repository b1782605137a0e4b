"""The outbox's rows. Any argument may be a secret, so all but the names of flows and schedules is encrypted."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import datetime, timedelta
from typing import TypeVar

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, InterfaceError, OperationalError, connections, router, transaction
from django.db.models import Count, Max, QuerySet, Sum
from django.db.models.functions import Now
from django.utils.crypto import salted_hmac

from headrace.django.models import Unsent
from headrace.starts.sender import PAGE
from headrace.store.transactions import Kept, NotKept
from headrace_broker.history.sealing import key_id, seal, unseal
from headrace_core.packing import pack

T = TypeVar("T")

MOST_ROWS = 1_000_000
MOST_BYTES = 2**30
_PAGE_BYTES = 4 * 2**20
_MEASURE_SECONDS = 5.0
"""Measuring the table means reading it, so in between a process counts only what it adds itself."""
_MOST_RECONNECTIONS = 10
"""A pool may hand out several connections that were dropped together."""


class Table:
    def __init__(self, app: str) -> None:
        self._app = app
        secrets = [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]
        keys = [salted_hmac("headrace.outbox", "", secret, algorithm="sha256").digest() for secret in secrets]
        self._keys = {key_id(key).hex(): key for key in keys}
        self._row_count = self._bytes = 0
        self._measured = -math.inf

    @property
    def _alias(self) -> str:
        return router.db_for_write(Unsent)

    @property
    def _rows(self) -> QuerySet[Unsent]:
        """Never those of a replica, which may be behind."""
        return Unsent.objects.using(self._alias).filter(app=self._app)

    @property
    def _readable(self) -> QuerySet[Unsent]:
        return self._rows.filter(key_id__in=self._keys)

    def reconnecting(self, operation: Callable[[], T]) -> T:
        """Call an operation, and repeat it on a new connection if its own was dropped. It must be safe to repeat.

        Inside the caller's transaction it isn't repeated, since that transaction was lost with the connection.
        """
        database = connections[self._alias]
        for _ in range(_MOST_RECONNECTIONS):
            if not database.get_autocommit():  # This connects, so a database that is down is tried only once.
                break
            used = database.connection
            try:
                return operation()
            except (OperationalError, InterfaceError):
                # A block that fails to roll back replaces the connection by itself.
                if database.connection is used and database.is_usable():
                    raise
                database.close()
        return operation()

    def now(self) -> datetime:
        now: datetime = self._rows.filter(pk=0).aggregate(now=Max(Now(), default=Now()))["now"]
        return now

    def add(self, kept: Iterable[Kept], age: float) -> int:
        """Gives the number of starts and requests. They are committed when it returns, or it raises `NotKept`."""
        committed = time.monotonic() - age
        try:
            now = self.reconnecting(self.now)
            rows = self._sealed(kept, now - timedelta(seconds=time.monotonic() - committed))
            self.reconnecting(lambda: self._make_room(rows))
            self.reconnecting(lambda: self._insert(rows))
        except NotKept:
            raise
        except Exception as error:
            raise NotKept(self.explain(error)) from error
        return sum(row.count for row in rows)

    def explain(self, error: Exception) -> str:
        """The database's own message may quote a row, so only its first line is given."""
        alias, table = self._alias, Unsent._meta.db_table
        try:
            is_missing = table not in connections[alias].introspection.table_names()
        except Exception:
            is_missing = False
        if is_missing:
            command = "migrate" if alias == DEFAULT_DB_ALIAS else f"migrate --database {alias}"
            return f"the database {alias!r} has no table {table}. Run `manage.py {command}`."
        return f"the database {alias!r} gave {type(error).__name__}: {str(error).partition(chr(10))[0]}"

    def has_requests(self, schedule: str) -> bool:
        def look() -> bool:
            with transaction.atomic(self._alias):  # A failure must not break the caller's transaction.
                return self._readable.filter(schedule=schedule).exists()

        return self.reconnecting(look)

    def under_other_keys(self) -> int:
        return self._rows.exclude(key_id__in=self._keys).count()

    def page_after(self, id: int) -> list[int]:
        rows = self._readable.filter(pk__gt=id).order_by("pk").only("count", "size")[:PAGE]
        return [row.id for row in next(_pages(rows), [])]

    @contextmanager
    def locked(self, ids: list[int]) -> Iterator[list[Unsent]]:
        """Those of the rows that no other process is sending. If this one dies, the database frees them."""
        # SQLite could only lock the whole database. There, two processes may both send a row, which does no harm.
        can_lock = connections[self._alias].features.has_select_for_update
        with transaction.atomic(self._alias) if can_lock else nullcontext():
            yield list(self._rows.filter(pk__in=ids).order_by("pk").select_for_update(skip_locked=True))

    def open(self, row: Unsent) -> bytes:
        return unseal(self._keys[row.key_id], bytes(row.sealed), f"Row {row.id} of {Unsent._meta.db_table}")

    def remove(self, ids: Iterable[int]) -> None:
        self._rows.filter(pk__in=ids).delete()

    def _sealed(self, kept: Iterable[Kept], committed: datetime) -> list[Unsent]:
        (id, key), rows = next(iter(self._keys.items())), []
        for each in kept:
            sealed, count = seal(key, pack(each)), len(each.events)
            names = {"app": self._app, "flow": each.flow, "schedule": each.schedule}
            rows.append(Unsent(**names, count=count, committed=committed, size=len(sealed), key_id=id, sealed=sealed))
            committed += timedelta(microseconds=count)  # Each start gets a time of its own, which is its order.
        return rows

    def _insert(self, rows: list[Unsent]) -> None:
        """Rows have ids if an earlier try got that far, and it may have lost only the answer to its commit.

        If its rows have been sent and deleted since, they are sent twice, as when a sender dies before it deletes them.
        """
        if rows and rows[0].pk and self._rows.filter(pk=rows[0].pk, committed=rows[0].committed).exists():
            return
        for row in rows:
            row.pk = None
        with transaction.atomic(self._alias, durable=True):
            for page in _pages(rows):
                self._rows.bulk_create(page)

    def _make_room(self, rows: list[Unsent]) -> None:
        if time.monotonic() > self._measured + _MEASURE_SECONDS:
            found = self._rows.aggregate(rows=Count("pk"), bytes=Sum("size", default=0))
            self._row_count, self._bytes, self._measured = found["rows"], found["bytes"], time.monotonic()
        count, size = self._row_count + len(rows), self._bytes + sum(row.size for row in rows)
        if count > MOST_ROWS or size > MOST_BYTES:
            limit = f"{MOST_ROWS:,} rows or {MOST_BYTES // 2**20:,} MiB"
            raise NotKept(f"the table {Unsent._meta.db_table} holds at most {limit}. Bring the store back.")
        self._row_count, self._bytes = count, size


def _pages(rows: Iterable[Unsent]) -> Iterator[list[Unsent]]:
    page, count, size = list[Unsent](), 0, 0
    for row in rows:
        page.append(row)
        count, size = count + row.count, size + row.size
        if count >= PAGE or size >= _PAGE_BYTES:
            yield page
            page, count, size = [], 0, 0
    if page:
        yield page
