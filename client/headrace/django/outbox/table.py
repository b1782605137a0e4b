"""The outbox's rows in one database. Any argument may be a secret, so all but names is encrypted."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, InterfaceError, OperationalError, connections, router, transaction
from django.db.models import Count, Max, Min, QuerySet, Sum
from django.db.models.functions import Now
from django.utils.crypto import salted_hmac

from headrace.django.models import Unsent
from headrace.django.outbox.errors import first_line
from headrace.starts.sender import PAGE
from headrace.store.transactions import Kept, NotKept
from headrace_broker.history.sealing import key_id, seal, unseal
from headrace_core.packing import pack

T = TypeVar("T")

MOST_ROWS = 1_000_000
MOST_BYTES = 2**30
_PART_BYTES = 2**20
"""A database drops the connection that sends it too long a statement, and the caller's transaction with it."""
_MEASURE_SECONDS = 5.0
"""Measuring the table means reading it, so in between a process counts only what it adds itself."""
_PROBE_SECONDS = 60.0
_MOST_RECONNECTIONS = 10
"""A pool may hand out several connections that were dropped together."""
_NAME = Unsent._meta.db_table
_GIVEN = ("app", "flow", "schedule", "count", "writer", "sweeper", "size", "key_id", "sealed", "parts")


class Row(NamedTuple):
    id: int
    parts: Sequence[int]
    events: int
    size: int

    @classmethod
    def of(cls, row: Unsent) -> "Row":
        return cls(row.id, [*map(int, row.parts.split())], row.count, row.size)


class Table:
    """Every commit inserts a row and deletes it. Those statements are plain SQL, which is quicker than the ORM."""

    def __init__(self, app: str, alias: str) -> None:
        self._app = app
        self.alias = alias
        secrets = [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]
        keys = [salted_hmac("headrace.outbox", "", secret, algorithm="sha256").digest() for secret in secrets]
        self._keys = {key_id(key).hex(): key for key in keys}
        self._row_count = self._bytes = 0
        self._measured = self._probed = -math.inf
        self._is_writable = False

    @property
    def is_home(self) -> bool:
        """Whether it takes the rows that couldn't be written in their own transaction."""
        return self.alias == router.db_for_write(Unsent)

    @property
    def is_allowed(self) -> bool:
        return self.is_home or router.allow_migrate_model(self.alias, Unsent)

    def may_have_rows(self) -> bool:
        """A replica has the table too, and a database may never have been migrated. A write tells those apart."""
        if self._is_writable or self.is_home:
            return True
        if self.is_allowed and time.monotonic() > self._probed + _PROBE_SECONDS:
            with suppress(Exception), transaction.atomic(self.alias):
                self.remove([Row(0, (), 0, 0)])
                self._is_writable = True
            self._probed = time.monotonic()
        return self._is_writable

    @property
    def rows(self) -> QuerySet[Unsent]:
        return Unsent.objects.using(self.alias).filter(app=self._app)

    @property
    def _readable(self) -> QuerySet[Unsent]:
        return self.rows.filter(key_id__in=self._keys, count__gt=0)

    def reconnecting(self, operation: Callable[[], T]) -> T:
        """Call an operation, and repeat it on a new connection if its own was dropped. It must be safe to repeat.

        Inside the caller's transaction it isn't repeated, since that transaction was lost with the connection.
        """
        database = connections[self.alias]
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
        now: datetime = self.rows.filter(pk=0).aggregate(now=Max(Now(), default=Now()))["now"]
        return now

    def insert(self, kept: Kept, writer: str) -> Row:
        """The row is leased to its writer."""
        id, key = next(iter(self._keys.items()))
        sealed = seal(key, pack(kept))
        database: Any = connections[self.alias]

        def insert(flow: str, schedule: str, count: int, size: int, start: int, parts: str) -> int:
            part = database.Database.Binary(sealed[start : start + _PART_BYTES])
            with database.cursor() as cursor:
                cursor.execute(self._insert_sql, [self._app, flow, schedule, count, writer, "", size, id, part, parts])
                return int(cursor.fetchone()[0] if cursor.description else cursor.lastrowid)

        parts = [insert("", "", 0, 0, start, "") for start in range(_PART_BYTES, len(sealed), _PART_BYTES)]
        first = insert(kept.flow, kept.schedule, len(kept.events), len(sealed), 0, " ".join(map(str, parts)))
        self._is_writable = True
        return Row(first, parts, len(kept.events), len(sealed))

    @cached_property
    def _insert_sql(self) -> str:
        database: Any = connections[self.alias]
        quote, (now, _) = database.ops.quote_name, self.rows.query.get_compiler(self.alias).compile(Now())
        columns = ", ".join(map(quote, (*_GIVEN, "committed", "leased")))
        returning = " RETURNING id" if database.features.can_return_columns_from_insert else ""
        return f"INSERT INTO {quote(_NAME)} ({columns}) VALUES ({'%s, ' * len(_GIVEN)}{now}, {now}){returning}"

    def remove(self, rows: Sequence[Row]) -> None:
        database = connections[self.alias]
        ids = ", ".join(str(id) for row in rows for id in (row.id, *row.parts))
        with database.cursor() as cursor:
            cursor.execute(f"DELETE FROM {database.ops.quote_name(_NAME)} WHERE id IN ({ids})")

    def is_missing(self) -> bool:
        try:
            return _NAME not in connections[self.alias].introspection.table_names()
        except Exception:
            return False

    def explain(self, error: Exception) -> str:
        alias = self.alias
        if self.is_missing():
            command = "migrate" if alias == DEFAULT_DB_ALIAS else f"migrate --database {alias}"
            return f"the database {alias!r} has no table {_NAME}. Run `manage.py {command}`."
        return f"the database {alias!r} gave {first_line(error)}"

    def has_requests(self, schedule: str, writer: str = "", before: int | None = None) -> bool:
        """Other than `writer`'s own, unless those are `before` a row."""

        def look() -> bool:
            rows = self._readable.filter(schedule=schedule)
            with transaction.atomic(self.alias):  # A failure must not break the caller's transaction.
                return (rows.exclude(writer=writer) if before is None else rows.filter(pk__lt=before)).exists()

        return self.reconnecting(look)

    def backlog(self) -> tuple[int, float]:
        """How many starts and requests wait, and the age of the oldest in seconds."""
        found = self.rows.aggregate(events=Sum("count", default=0), oldest=Min("committed"))
        return found["events"], (self.now() - found["oldest"]).total_seconds() if found["oldest"] else 0.0

    def under_other_keys(self) -> int:
        return self.rows.filter(count__gt=0).exclude(key_id__in=self._keys).count()

    def scan(self) -> Iterator[Unsent]:
        """The rows that this process can decrypt, oldest first and without their contents."""

        def page_after(id: int) -> list[Unsent]:
            return self.reconnecting(lambda: [*self._readable.filter(pk__gt=id).order_by("pk").defer("sealed")[:PAGE]])

        page = page_after(0)
        while page:
            yield from page
            page = page_after(page[-1].id) if len(page) == PAGE else []

    def open(self, row: Unsent) -> bytes:
        parts = (self.rows.filter(pk=id).values_list("sealed", flat=True).first() for id in Row.of(row).parts)
        sealed = b"".join([row.sealed, *filter(None, parts)])
        return unseal(self._keys[row.key_id], sealed, f"Row {row.id} of {_NAME}")

    def check_room(self, rows: Sequence[Row]) -> None:
        """Raise `NotKept` if these rows, which are in the table, can't stay there."""
        count, size = self._row_count + len(rows), self._bytes + sum(row.size for row in rows)
        if time.monotonic() > self._measured + _MEASURE_SECONDS:
            found = self.rows.filter(count__gt=0).aggregate(rows=Count("pk"), bytes=Sum("size", default=0))
            self._row_count, self._bytes = count, size = found["rows"], found["bytes"]
            self._measured = time.monotonic()
        if count > MOST_ROWS or size > MOST_BYTES:
            limit = f"{MOST_ROWS:,} rows or {MOST_BYTES // 2**20:,} MiB"
            raise NotKept(f"the table {_NAME} holds at most {limit}. Bring the store back.")
        self._row_count, self._bytes = count, size
