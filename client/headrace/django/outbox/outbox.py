"""One process's outbox, with the thread that sweeps the tables.

A process that has kept something runs that thread until it is sent. Workers and schedulers always run it, for what
other processes have left behind.
"""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

from django.db import connections

from headrace.django.outbox.errors import first_line
from headrace.store.connection import Connection, briefly
from headrace.store.outages import is_away
from headrace.store.transactions import AwaitSent, Kept, NotKept, Written
from headrace_broker.shards.reaching import shard_down
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.logs import logger

if TYPE_CHECKING:
    from headrace.django.outbox.table import Table
    from headrace.django.outbox.written import CommitRows

RETRY_SECONDS = 0.5
LOOK_SECONDS = 10.0
_MOST_DOUBT_SECONDS = 3600.0
"""If sweeps get nowhere for this long, runs expire regardless. Otherwise the store would fill."""
_MOST_COMPLAINTS = 100
_MOST_CHORES = 10_000


class DatabaseOutbox:
    def __init__(self, app: str, connect: Callable[[], Connection]) -> None:
        """`connect` gives a new connection, which reaches the store only when it is first used."""
        self._app = app
        self._connect = connect
        self._begin()
        os.register_at_fork(after_in_child=self._begin)

    def _begin(self) -> None:
        self._changed = threading.Condition()
        self._is_running = self._is_watching = self._is_behind = False
        self._kept = self._sent = 0
        """How many times the thread has been given work, and how many of those times it has seen to."""
        self._chores: deque[Callable[[], None]] = deque()
        self._complaints: set[str] = set()
        self._unwritable: set[str] = set()
        self._clear_until, self._progressed = -math.inf, time.monotonic()

    @cached_property
    def _tables(self) -> "dict[str, Table]":
        """Models can be imported only once Django is set up, and only if their app is installed."""
        from headrace.django.outbox.table import Table

        return {alias: Table(self._app, alias) for alias in connections}

    @property
    def _home(self) -> "Table":
        return next(table for table in self._tables.values() if table.is_home)

    @cached_property
    def _new_rows(self) -> "Callable[[Table], CommitRows]":
        from headrace.django.outbox.written import CommitRows

        return partial(CommitRows, self)

    def why_unusable(self) -> str:
        """Empty if all is well. Only one database must have the table, since others may start no jobs."""
        table = None
        try:
            (table := self._home).rows.exists()
        except Exception as error:
            return table.explain(error) if table else f"the outbox gave {first_line(error)}"
        return ""

    def tables_in_use(self) -> "Iterator[Table]":
        return (table for table in self._tables.values() if table.may_have_rows())

    def is_behind(self, in_order: bool = False) -> bool:
        return self._is_behind or (in_order and self._kept > self._sent)

    def has_requests(self, schedule: str, writer: str = "", before: Mapping[str, int] = {}) -> bool:
        """For a request that has a row itself: the row's `writer`, and by its database, its id."""
        with suppress(Exception):  # Where the tables can't be used, a request goes straight to the store.
            for alias, table in self._tables.items():
                with suppress(Exception):
                    if table.may_have_rows() and table.has_requests(schedule, writer, before.get(alias)):
                        return True
        return False

    def write(self, pages: Iterable[Kept], database: str) -> Written | None:
        try:
            rows = self._new_rows(table := self._tables[database])
            why = "" if table.is_allowed else "a router keeps the app 'headrace' out of it"
        except Exception as error:
            why = first_line(error)
        if not why:
            if not (failure := rows.write_in_transaction(pages)):
                return rows
            why = f"{first_line(failure)}. If the table is missing, run `manage.py migrate --database {database}`."
        if database not in self._unwritable:
            self._unwritable.add(database)
            logger().warning("starts can't be committed with their transaction", database=database, why=why)
        return None

    def write_after(self, pages: Callable[[], Iterable[Kept]], age: float) -> Written:
        try:
            rows = self._new_rows(self._home)
        except Exception as error:
            raise NotKept(str(error)) from error
        rows.write_alone(pages, age)
        return rows

    def see_to(self, chore: Callable[[], None]) -> None:
        """Delete or release some rows: now, or else before the next sweep. Failing that, their lease runs out."""
        try:
            chore()
        except Exception:
            if len(self._chores) < _MOST_CHORES:
                self._chores.append(chore)
            self.send_later(0, None)

    def send_later(self, count: int, cause: HeadraceError | None) -> AwaitSent:
        with self._changed:
            is_first, self._kept = self._kept == self._sent, self._kept + 1
            # A full store, and one shard among several, refuse at once. The other shards are still of use.
            self._is_behind |= cause is not None and is_away(cause) and shard_down(cause) is None
            self._start_thread()
            await_sent = partial(self._await_sent, self._kept)
        if cause and is_first:
            logger().warning("starts are kept in the database until the store is back", count=count, error=str(cause))
        return await_sent

    def watch(self) -> None:
        """From now on, also send what other processes have left."""
        with self._changed:
            self._is_watching = True
            self._start_thread()

    def doubt_seconds(self) -> float:
        """For a process that watches: how far back a start may be that is in the store, and yet still has its row."""
        now = time.monotonic()
        return now - self._clear_until if now < self._progressed + _MOST_DOUBT_SECONDS else 0.0

    def _await_sent(self, number: int, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self._sent >= number, seconds)

    def _start_thread(self) -> None:
        if not self._is_running:
            threading.Thread(target=self._run, name="headrace-outbox", daemon=True).start()
            self._is_running = True
        self._changed.notify_all()

    def _run(self) -> None:
        while True:
            kept, began = self._kept, time.monotonic()
            with closing(self._connect()) as connection, briefly():
                is_done = self._sweep(connection)
            if not is_done:
                time.sleep(min(RETRY_SECONDS + time.monotonic() - began, LOOK_SECONDS))
                continue
            with self._changed:
                self._sent, self._is_behind = kept, False
                self._changed.notify_all()
                if self._kept == kept and not self._is_watching:
                    self._is_running = False
                    return
                self._changed.wait_for(lambda: self._kept > self._sent, LOOK_SECONDS)

    def _sweep(self, connection: Connection) -> bool:
        """Tells whether all that can be sent has been."""
        try:
            from headrace.django.outbox.sweep import Sweep

            while self._chores:
                self._chores[0]()
                self._chores.popleft()
            if self._kept > self._sent:
                connection.store.now()  # While the store is away, this spares the database.
            tables, are_all = self._tables_to_sweep()
            (sweep := Sweep(connection, self._complain)).run(tables)
            if are_all:
                self._note_clear(sweep.clear_until)
            return sweep.is_done and (are_all or self._kept == self._sent)
        except Exception as error:
            if is_away(error):
                self._progressed = time.monotonic()  # No run expires meanwhile.
            else:  # Later starts mustn't queue behind rows that aren't moving.
                self._is_behind = False
            if not is_outage(error):
                self._complain(first_line(error))
            elif isinstance(error, HeadraceError) and error.code == "store_full":
                self._note_clear(time.monotonic())  # The rows can't be sent until some runs have expired.
            return self._kept == self._sent and not is_outage(error)
        finally:
            connections.close_all()

    def _tables_to_sweep(self) -> "tuple[list[Table], bool]":
        """Those that answer, and whether they are all. One database that is down holds up no other's rows."""
        tables, are_all = [], True
        for table in self.tables_in_use():
            try:
                if foreign := table.reconnecting(table.under_other_keys):
                    self._complain(f"{foreign:,} rows need another SECRET_KEY. Add it to SECRET_KEY_FALLBACKS.")
                tables.append(table)
            except Exception as error:
                self._complain(table.explain(error))
                if not table.is_missing():
                    are_all = self._is_behind = False
        return tables, are_all

    def _note_clear(self, until: float) -> None:
        if until > self._clear_until + RETRY_SECONDS:  # The same row's time comes out a little different in each sweep.
            self._clear_until, self._progressed = until, time.monotonic()

    def _complain(self, why: str) -> None:
        """Each is said once, since every sweep would find it again."""
        if why not in self._complaints and len(self._complaints) < _MOST_COMPLAINTS:
            self._complaints.add(why)
            logger().warning("starts that are kept in the database can't be sent", why=why)
