"""Reading inboxes, and committing behind a fence."""

import secrets
from collections import defaultdict
from collections.abc import Sequence

from headrace_broker import refusals
from headrace_broker.batch import Batch, Delivery
from headrace_broker.bundles import Interleaver
from headrace_broker.sqlite.tables import Sql, Tables, singly
from headrace_broker.sqlite.writes import apply
from headrace_broker.store import Deposed

_OLDEST = """$assignments h CROSS JOIN $bundles p
    ON p.seq IN (SELECT seq FROM $bundles WHERE inbox = h.inbox ORDER BY seq LIMIT ?) WHERE h.member = ?"""


def end_consumer(sql: Sql, member: str) -> None:
    sql.run("DELETE FROM $consumers WHERE member = ?", member)
    sql.run("DELETE FROM $assignments WHERE member = ?", member)


class SqliteConsumer:
    """A fixed token is enough for a fence here: SQLite never loses a synced commit, or leaves one in doubt."""

    def __init__(self, tables: Tables, member: str) -> None:
        self._tables = tables
        self._member = member
        self._token = secrets.token_hex(12)
        self._inboxes: frozenset[str] = frozenset()
        self._interleaver = Interleaver()
        self._delivered: list[int] = []
        self._committed: Batch | None = None
        """The batch of an exchange that failed after its commit."""
        self._woken = False
        with tables.transaction("write") as sql:
            end_consumer(sql, member)
            sql.run("INSERT INTO $consumers VALUES (?, ?)", member, self._token)

    @property
    def inboxes(self) -> frozenset[str]:
        return self._inboxes

    def rebalance(self, candidates: Sequence[str], share: int) -> None:
        if self._delivered:
            raise refusals.uncommitted_delivery()
        with self._tables.transaction("write") as sql:
            self._check(sql)
            assignees = {
                inbox.decode(): member.decode() for inbox, member in sql.gather("inbox, member", "$assignments")
            }
            alive = {member for (member,) in sql.rows("SELECT member FROM $members WHERE lease_ends > ?", sql.now)}
            alive.add(self._member)
            kept = [inbox for inbox in candidates if assignees.get(inbox) == self._member][:share]
            taken = [inbox for inbox in candidates if assignees.get(inbox) not in alive][: share - len(kept)]
            for dead in {assignees[inbox] for inbox in taken if inbox in assignees}:
                end_consumer(sql, dead)
            sql.run_over("DELETE FROM $assignments WHERE inbox IN (@rows)", singly(set(self._inboxes).difference(kept)))
            sql.run_over("INSERT INTO $assignments @rows", [(inbox, self._member) for inbox in taken])
        self._inboxes = frozenset(kept + taken)

    def exchange(self, batch: Batch | None, limit: int, timeout: float, *, ahead: bool = False) -> Delivery:
        if batch is not None and batch != self._committed:
            with self._tables.transaction("sync") as sql:
                self._check(sql)
                sql.run_over("DELETE FROM $bundles WHERE seq IN (@rows)", singly(self._delivered))
                apply(sql, batch)
            self._committed = batch
        self._delivered = []
        database = self._tables.database
        messages = database.wait_for("inboxes", lambda: self._read(limit), timeout, lambda: self._woken or limit <= 0)
        self._committed, self._woken = None, False
        return Delivery(messages, self._tables.clock())

    def confirm(self) -> None:
        """No commit outlasts `exchange` here."""

    def wake(self) -> None:
        self._woken = True
        self._tables.database.notify("inboxes")

    def close(self) -> None:
        self._inboxes = frozenset()
        with self._tables.transaction("write") as sql:
            if self._stands(sql):
                end_consumer(sql, self._member)

    def _read(self, limit: int) -> list[bytes]:
        with self._tables.transaction("read") as sql:
            found = sql.gather(
                "p.inbox, seq, bundle", _OLDEST, max(min(self._interleaver.depth, limit), 0), self._member
            )
            self._check(sql)
        inboxes = defaultdict(list)
        for inbox, seq, bundle in found:
            inboxes[inbox].append((int(seq), bundle))
        messages, self._delivered = self._interleaver.take(sorted(map(sorted, inboxes.values())), limit)
        return messages

    def _stands(self, sql: Sql) -> bool:
        return bool(sql.value("SELECT token FROM $consumers WHERE member = ?", self._member) == self._token)

    def _check(self, sql: Sql) -> None:
        if not self._stands(sql):
            raise Deposed(self._member)
