"""One pass over the outbox's tables, which sends the rows that no commit hook is seeing to, and then deletes them."""

import heapq
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from headrace.django.models import Unsent
from headrace.django.outbox.lease import Lease, lapsed_before
from headrace.django.outbox.table import Table
from headrace.starts.kept import Due, KeptSender, read_kept
from headrace.starts.sender import PAGE
from headrace.store.connection import Connection
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.logs import logger
from headrace_core.packing import Unreadable

_PAGE_BYTES = 4 * 2**20


class _Found(NamedTuple):
    committed: float
    """By `time.monotonic`."""
    table: Table
    now: datetime
    """The time in its database when the sweep began."""
    row: Unsent

    @property
    def is_leased(self) -> bool:
        return self.row.leased is not None and self.row.leased > lapsed_before(self.now)


class _Taken(Exception):
    """Another process is sweeping. Going on could overtake the rows that it has."""


class Sweep:
    def __init__(self, connection: Connection, complain: Callable[[str], None]) -> None:
        self._connection = connection
        self._sender = KeptSender(connection)
        self._complain = complain
        self.clear_until = time.monotonic()
        """Once it has run: no row from before this time is left, except those that are unreadable or refused."""
        self.is_done = True
        """It isn't if a row has to wait for a shard that is down, or for another process."""
        self._sent = 0
        self._latest = 0.0
        self._waiting: dict[str, bool] = {}
        """The schedules that have a row left, which later requests must not overtake, and whether it will soon go."""
        self._delayed: set[str] = set()
        """The keys that have a message in a row that waits for a shard, which may be another than the key's own."""

    def run(self, tables: Iterable[Table]) -> None:
        """An outage is raised."""
        page, count, size, schedules = list[_Found](), 0, 0, set[str]()
        found = heapq.merge(*map(self._scan, tables), key=lambda each: each.committed)
        try:
            for each in found:
                # A page is repeated whole after a crash. That is harmless for one request to a schedule, but not two.
                is_full = count >= PAGE or size >= _PAGE_BYTES or each.row.schedule in schedules
                if page and (is_full or each.table is not page[0].table):
                    self._send_page(page)
                    page, count, size, schedules = [], 0, 0, set()
                if self._is_next(each):
                    page.append(each)
                    count, size = count + each.row.count, size + each.row.size
                    schedules.update(filter(None, [each.row.schedule]))
            if page:
                self._send_page(page)
        except _Taken:
            self._leave(page[0] if page else each)
        finally:
            if self._sent:
                logger().info("kept starts were sent", count=self._sent)

    def _scan(self, table: Table) -> Iterator[_Found]:
        """Rows that come during the sweep are left to the next, or they could overtake those that it has passed."""
        now, began, writers = table.reconnecting(table.now), time.monotonic(), set[str]()
        for row in table.scan():
            if row.committed > now:
                continue
            found = _Found(began - (now - row.committed).total_seconds(), table, now, row)
            if row.writer in writers or (found.is_leased and not row.sweeper):
                writers.add(row.writer)
                row.leased, row.sweeper = now, ""  # Its hook may have let go since the commit's first row was read.
            yield found

    def _is_next(self, found: _Found) -> bool:
        if found.is_leased and found.row.sweeper:
            raise _Taken
        if found.is_leased:
            self._leave(found, is_awaited=False)
        elif found.row.schedule in self._waiting:
            self._leave(found, is_awaited=self._waiting[found.row.schedule])
        else:
            return True
        return False

    def _leave(self, found: _Found, is_awaited: bool = True) -> None:
        """Unless it `is_awaited`, the sweep can be done without it."""
        self.clear_until = min(self.clear_until, found.committed)
        self.is_done &= not is_awaited
        if found.row.schedule:
            self._waiting.setdefault(found.row.schedule, True)

    @cached_property
    def _store_is_ahead(self) -> float:
        """By how much the store's clock is ahead of `time.monotonic`. It is read once, so rows keep their order."""
        return self._connection.store.now() - time.monotonic()

    def _send_page(self, page: list[_Found]) -> None:
        found = {each.row.id: each for each in page}
        lease, rows = Lease.take(page[0].table, [*found], page[0].now)
        try:
            if rows is None:
                raise _Taken
            reachable = self._reachable(self._read(rows, found), found)
            for id in self._sender.needing_scheduler(reachable):
                self._waiting[reachable.pop(id).kept.schedule] = False
                self._leave(found[id], is_awaited=False)
            self._send(lease, reachable)
        finally:
            lease.release()

    def _reachable(self, page: dict[int, Due], found: dict[int, _Found]) -> dict[int, Due]:
        """Leave the rows that need a shard that is down, and those whose messages would overtake theirs."""
        reachable = self._sender.reachable(page)
        for id, due in page.items():
            if id not in reachable or not self._delayed.isdisjoint(due.recipients):
                reachable.pop(id, None)
                self._delayed |= due.recipients
                self._leave(found[id])
        return reachable

    def _read(self, rows: list[Unsent], found: dict[int, _Found]) -> dict[int, Due]:
        """A row that can't be read stays, for a newer release or for a person."""
        page = {}
        for row in rows:
            # Each start gets a microsecond of its own, which is its order. A database's clock may be coarser.
            committed = max(found[row.id].committed + self._store_is_ahead, self._latest)
            self._latest = committed + (row.count + 1) / 1e6
            try:
                page[row.id] = read_kept(found[row.id].table.open(row), committed)
            except Unreadable as error:
                self._complain(error.message)
        return page

    def _send(self, lease: Lease, page: dict[int, Due]) -> None:
        """A row that the store refuses stays too, and holds up no other."""
        try:
            self._sender.prepare(page.values())
            if not lease.holds():
                raise _Taken
            staying = self._sender.send(page)
        except HeadraceError as error:
            if is_outage(error):
                raise
            if len(page) <= 1:
                self._complain(str(error))
                return
            for id, due in page.items():
                self._send(lease, {id: due})
        else:
            for why in staying.values():
                self._complain(why)
            sent = [lease.rows[id] for id in page if id not in staying]
            lease.remove(sent)
            for row in sent:
                self._sent += lease.rows.pop(row.id).events
