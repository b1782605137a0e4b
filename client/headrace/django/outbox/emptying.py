"""One pass over the outbox's table, which sends each row and then deletes it."""

from collections.abc import Callable
from functools import cached_property

from headrace.django.models import Unsent
from headrace.django.outbox.table import Table
from headrace.starts.kept import Due, KeptSender, read_kept
from headrace.store.connection import Connection
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.logs import logger
from headrace_core.packing import Unreadable


class Pass:
    def __init__(self, table: Table, connection: Connection, complain: Callable[[str], None]) -> None:
        self._table = table
        self._connection = connection
        self._sender = KeptSender(connection)
        self._complain = complain
        self._sent = 0

    def run(self) -> bool:
        """Tells whether it is done. It isn't if a shard is down, or another process is at it. An outage is raised."""
        last, is_done = 0, True
        try:
            while ids := self._table.page_after(last):
                with self._table.locked(ids) as rows:
                    if len(rows) < len(ids):  # Going on could overtake the rows that the other process has.
                        return False
                    page = self._read(rows)
                    reachable = self._sender.reachable(page)
                    self._send(reachable)
                last, is_done = ids[-1], is_done and len(reachable) == len(page)
        finally:
            if self._sent:
                logger().info("kept starts were sent", count=self._sent)
        return is_done

    @cached_property
    def _store_is_ahead(self) -> float:
        """By how much the store's clock is ahead of the database's. It is read once, so that rows keep their order."""
        store_time = self._connection.store.now()
        return store_time - self._table.now().timestamp()

    def _read(self, rows: list[Unsent]) -> dict[int, Due]:
        """A row that can't be read stays, for a newer release or for a person."""
        page = {}
        for row in rows:
            try:
                page[row.id] = read_kept(self._table.open(row), row.committed.timestamp() + self._store_is_ahead)
            except Unreadable as error:
                self._complain(error.message)
        return page

    def _send(self, page: dict[int, Due]) -> None:
        """A row that the store refuses stays too, and holds up no other."""
        try:
            self._sender.send([*page.values()])
        except HeadraceError as error:
            if is_outage(error):
                raise
            if len(page) <= 1:
                self._complain(str(error))
                return
            for id, due in page.items():
                self._send({id: due})
        else:
            self._table.remove(page)
            self._sent += sum(len(due.kept.events) for due in page.values())
