"""One process's outbox, with the thread that empties the table.

A process that has kept something runs that thread until it is sent. A worker always runs it, for what other processes
have left behind.
"""

import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import cached_property, partial
from typing import TYPE_CHECKING

from django.db import connections

from headrace.store.connection import Connection, briefly
from headrace.store.outages import is_away
from headrace.store.transactions import AwaitSent, Kept, NotKept
from headrace_broker.shards.reaching import shard_down
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.logs import logger

if TYPE_CHECKING:
    from headrace.django.outbox.table import Table

RETRY_SECONDS = 0.5
LOOK_SECONDS = 10.0
_MOST_COMPLAINTS = 100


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
        """How many times `keep` has been called, and how many of those calls' rows have been sent."""
        self._complaints: set[str] = set()

    @cached_property
    def _table(self) -> "Table":
        """Models can be imported only once Django is set up, and only if their app is installed."""
        from headrace.django.outbox.table import Table

        return Table(self._app)

    def is_behind(self) -> bool:
        return self._is_behind

    def has_requests(self, schedule: str) -> bool:
        try:
            return self._table.has_requests(schedule)
        except Exception:  # Where the table can't be used, a request goes straight to the store.
            return False

    def keep(self, kept: Iterable[Kept], age: float, cause: HeadraceError | None) -> AwaitSent:
        try:
            table = self._table
        except Exception as error:
            raise NotKept(str(error)) from error
        count = table.add(kept, age)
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
        """From now on, also send what other processes have kept."""
        with self._changed:
            self._is_watching = True
            self._start_thread()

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
                is_done = self._empty(connection)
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

    def _empty(self, connection: Connection) -> bool:
        """Tells whether all that can be sent has been."""
        try:
            from headrace.django.outbox.emptying import Pass

            if self._kept > self._sent:
                connection.store.now()  # While the store is away, this spares the database.
            elif foreign := self._table.reconnecting(self._table.under_other_keys):
                self._complain(f"{foreign:,} rows need another SECRET_KEY. Add it to SECRET_KEY_FALLBACKS.")
            return self._table.reconnecting(Pass(self._table, connection, self._complain).run)
        except Exception as error:
            if not is_away(error):  # Later starts mustn't queue behind rows that aren't moving.
                self._is_behind = False
            if not is_outage(error):
                self._complain(self._explain(error))
            return self._kept == self._sent and not is_outage(error)
        finally:
            connections.close_all()

    def _explain(self, error: Exception) -> str:
        has_table = "_table" in vars(self) and not isinstance(error, HeadraceError)
        return self._table.explain(error) if has_table else str(error)

    def _complain(self, why: str) -> None:
        """Each is said once, since every pass would find it again."""
        if why not in self._complaints and len(self._complaints) < _MOST_COMPLAINTS:
            self._complaints.add(why)
            logger().warning("starts that are kept in an outage can't be sent", why=why)
