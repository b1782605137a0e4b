"""Notices: a row for each subscriber, until it reads them or is given up for dead."""

import secrets
import time
from collections.abc import Mapping
from contextlib import suppress

from headrace_broker import refusals
from headrace_broker.sqlite.tables import Sql, Tables
from headrace_core.errors import HeadraceError

UNREAD_SECONDS = 60.0
"""A subscriber that leaves a notice for this long is dropped. It is real time: a test's clock may leap."""
_PROBE_SECONDS = 3600.0


def publish(sql: Sql, notices: Mapping[str, bytes]) -> None:
    now = time.time()
    _drop_the_dead(sql, now)
    sql.run_over(
        "INSERT INTO $notices (token, sent, data)"
        " SELECT token, ?, column2 FROM (@rows) CROSS JOIN $subscribers ON channel = column1",
        list(notices.items()),
        now,
    )
    sql.notify("notices")


class SqliteSubscription:
    def __init__(self, tables: Tables, channel: str) -> None:
        self._tables = tables
        self._token = secrets.token_hex(12)
        self._closed = False
        now = time.time()
        with tables.transaction("write") as sql:
            _drop_the_dead(sql, now)
            # Dead subscribers are found by their unread notices. Send an empty one, in case a channel has had none.
            due = now - _PROBE_SECONDS
            sql.run("INSERT INTO $notices (token, sent) SELECT token, ? FROM $subscribers WHERE probed < ?", now, due)
            sql.run("UPDATE $subscribers SET probed = ? WHERE probed < ?", now, due)
            sql.run("INSERT INTO $subscribers VALUES (?, ?, ?)", self._token, channel, now)
            sql.notify("notices")

    def receive(self, timeout: float) -> list[bytes]:
        return self._tables.database.wait_for("notices", self._take, timeout, lambda: self._closed)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._tables.database.notify("notices")
            # If the store is shut or busy, the subscriber is dropped later, as a dead one.
            with suppress(HeadraceError), self._tables.transaction("write") as sql:
                _unsubscribe(sql, self._token)

    def _take(self) -> list[bytes]:
        with self._tables.transaction("read") as sql:
            if not self._has_unread(sql):
                return []
        with self._tables.transaction("write") as sql:
            self._has_unread(sql)  # raises if the subscriber was dropped between the two transactions
            unread = sql.gather("seq, data", "$notices WHERE token = ? AND data IS NOT NULL", self._token)
            sql.run("DELETE FROM $notices WHERE token = ?", self._token)
        return [data for _, data in sorted(unread, key=lambda notice: int(notice[0]))]

    def _has_unread(self, sql: Sql) -> bool:
        query = "SELECT EXISTS (SELECT 1 FROM $notices WHERE token = s.token) FROM $subscribers s WHERE token = ?"
        unread = None if self._closed else sql.value(query, self._token)
        if unread is None:
            problem = f"this subscription was closed, or left a notice unread for {UNREAD_SECONDS:g} s. Subscribe again"
            raise refusals.unavailable(self._tables.database.address, problem)
        return bool(unread)


def _drop_the_dead(sql: Sql, now: float) -> None:
    oldest = "SELECT token FROM (SELECT token, sent FROM $notices ORDER BY seq LIMIT 1) WHERE sent < ?"
    while token := sql.value(oldest, now - UNREAD_SECONDS):
        _unsubscribe(sql, token)


def _unsubscribe(sql: Sql, token: str) -> None:
    sql.run("DELETE FROM $subscribers WHERE token = ?", token)
    sql.run("DELETE FROM $notices WHERE token = ?", token)
