"""The gate of an embedded store, and reading or deleting all its rows."""

import time
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from headrace_broker import refusals
from headrace_broker.batch import Batch
from headrace_broker.bundles import unwrap
from headrace_broker.gate import Gate
from headrace_broker.raw import Blob, BlobRef, Field, Item, Message, Score, WaitingTask
from headrace_broker.sqlite import writes
from headrace_broker.sqlite.database import MEMORY, database_at
from headrace_broker.sqlite.store import SqliteStore
from headrace_broker.sqlite.tables import Sql, Tables, read_gate
from headrace_broker.sqlite.turns import TURNS

_SHUT = "shut_"
"""The tables of a shut store have this before their names, so every statement of a connected process fails."""
_PAGE_ROWS = 200


class RawSqlite:
    """See `headrace_broker.raw.RawStore` for the contract."""

    def __init__(self, path: str, app: str) -> None:
        if path == MEMORY:
            raise refusals.invalid_url("a store in memory ends with its process, so no app can move to or from it")
        self._path = path
        self._app = app
        self._database = database_at(path)
        self.address = self._database.address

    @cached_property
    def store(self) -> SqliteStore:
        store = SqliteStore(self._path, self._app, past_gate=True)
        self._follow_gate(store.tables)
        return store

    def gate(self) -> Gate | None:
        return read_gate(self._database, self._app)

    def live_members(self) -> list[str]:
        with self._database.transaction("read") as connection:
            tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
            query = "SELECT prefix || 'members' FROM apps WHERE name = ?"
            found = connection.execute(query, [self._app]).fetchone() if "apps" in tables else None
            if not found or found[0] not in tables:
                return []
            query = f"SELECT member FROM {found[0]} WHERE lease_ends > ? ORDER BY member"
            return [member for (member,) in connection.execute(query, [time.time()])]

    def older_clients(self) -> int:
        return 0

    def swap_gate(self, expected: Gate | None, new: Gate | None, *, confirm: bool = False) -> bool:
        with self.store.tables.transaction("sync") as sql:
            if (found := self.gate()) not in (expected, new):
                return False
            was_shut, shut = bool(found and found.shut), bool(new and new.shut)
            if shut and not was_shut:
                if sql.value("SELECT 1 FROM $members"):
                    return False
                sql.run("DELETE FROM $consumers")
                sql.run("DELETE FROM $assignments")
            if shut != was_shut:
                for name in _table_names(sql):
                    sql.run(f"ALTER TABLE {name} RENAME TO {_SHUT * shut}{name.removeprefix(_SHUT)}")
            sql.run("CREATE TABLE IF NOT EXISTS gates (app TEXT PRIMARY KEY, gate TEXT)")
            sql.run("INSERT OR REPLACE INTO gates VALUES (?, ?)", self._app, new and new.text)
        self._follow_gate(self.store.tables)
        return True

    def items(self) -> Iterator[Item]:
        tables = self.store.tables
        yield from (Blob(row[0]) for row in _rows(tables, "$blobs", "digest", "NULL", "upload IS NOT NULL"))
        yield from (Field(*row) for row in _rows(tables, "$fields", "record, field", "value") if row[0] != TURNS)
        yield from (Score(*row) for row in _rows(tables, "$scores", "name, member", "score"))
        for id, subqueue, rank, data in _rows(tables, "$tasks", "id", "subqueue, rank, data", "+member IS NULL"):
            yield WaitingTask(subqueue, id, -rank, data)
        for _, inbox, bundle in _rows(tables, "$bundles", "seq", "inbox, bundle"):
            yield from (Message(inbox, message) for message in unwrap(bundle))
        yield from (BlobRef(*row[:2]) for row in _rows(tables, "$blob_refs", "owner, digest", "NULL"))

    def admit(self, gate: Gate, batch: Batch) -> bool:
        with self.store.tables.transaction("write") as sql:
            if ours := self.gate() == gate:
                writes.apply(sql, batch)
        return ours

    def clear(self, gate: Gate) -> bool:
        with self.store.tables.transaction("write") as sql:
            if ours := self.gate() == gate:
                for name in _table_names(sql):
                    sql.run(f"DELETE FROM {name}")
        return ours

    def close(self) -> None:
        self._database.disconnect()

    def _follow_gate(self, tables: Tables) -> None:
        """Use the tables under the names that they have now."""
        gate = self.gate()
        tables.prefix = _SHUT * bool(gate and gate.shut) + tables.prefix.removeprefix(_SHUT)


def _table_names(sql: Sql) -> list[str]:
    return [name for (name,) in sql.rows("SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB '$*'")]


def _rows(tables: Tables, table: str, key: str, columns: str, condition: str = "TRUE") -> Iterator[Any]:
    """The columns of the key and then the others, in the order of the key."""
    last: tuple[Any, ...] = ()
    while True:
        after = f"({key}) > ({', '.join('?' * len(last))})" if last else "TRUE"
        with tables.transaction("read") as sql:
            query = f"SELECT {key}, {columns} FROM {table} WHERE {condition} AND {after} ORDER BY {key} LIMIT ?"
            page = sql.rows(query, *last, _PAGE_ROWS)
        yield from page
        if len(page) < _PAGE_ROWS:
            return
        last = page[-1][: key.count(",") + 1]
