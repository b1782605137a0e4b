"""Connecting to the database, making its tables, and turning its errors into Headrace's."""

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from ipaddress import ip_address
from typing import Any

import msgspec
from sqlalchemy import Connection, Table, create_engine, func, inspect, make_url, select, text
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from headrace_broker.history import tables
from headrace_broker.history.copies import Values
from headrace_core.errors import HeadraceError

_POSTGRES_DEFAULTS = {"connect_timeout": "3", "tcp_user_timeout": "30000", "keepalives_idle": "15"}
"""So that a server that has vanished is noticed. The URL may give others."""
_ENDS = "SELECT host(inet_server_addr()), inet_client_port()"
"""How Postgres sees a connection. Both are null over a Unix socket."""
_DOCUMENT_BYTES = 8 << 20
_SCHEMA_LOCK = int.from_bytes(b"headrace")


class Database:
    """It connects when first used, and is safe to share between threads and to use after a fork."""

    def __init__(self, address: str) -> None:
        try:
            url = make_url(address)
        except (ArgumentError, ValueError):
            message = "The `history` URL can't be read. Percent-encode its password, and check its port."
            raise HeadraceError("invalid_history", message) from None
        self.is_postgres = url.get_backend_name() != "sqlite"
        self.address = url.set(query={}).render_as_string(hide_password=True)
        self.identity = self.address if self.is_postgres else os.path.abspath(url.database or "")
        if self.is_postgres:
            url = url.set(drivername="postgresql+psycopg", query={**_POSTGRES_DEFAULTS, **url.query})
        self._engine = create_engine(url, pool_pre_ping=True, hide_parameters=True, json_serializer=_json)
        self._pid = os.getpid()
        self._is_ready = False

    def close(self) -> None:
        self._engine.dispose(close=self._pid == os.getpid())

    @contextmanager
    def transaction(self, needs_tables: bool = True) -> Iterator[Connection]:
        if self._pid != os.getpid():
            self.close()
            self._pid = os.getpid()
        try:
            if needs_tables and not self._is_ready:
                self._prepare()
            with self._engine.begin() as connection:
                yield connection
        except SQLAlchemyError as error:
            self._is_ready = False
            why = str(getattr(error, "orig", None) or error).partition("\n")[0]
            message = f"The history database at {self.address} can't be used ({why}). Check that it is up."
            raise HeadraceError("history_unavailable", message) from None

    def is_on_this_machine(self) -> bool:
        """Postgres must see the very connection that this process made, since a proxy or a tunnel may lead anywhere."""
        if not self.is_postgres:
            return True
        with self.transaction(needs_tables=False) as connection:
            address, client_port = connection.exec_driver_sql(_ENDS).one()
            with socket.socket(fileno=os.dup(connection.connection.fileno())) as ours:
                if ours.family == socket.AF_UNIX:
                    return address is None
                is_direct = client_port == ours.getsockname()[1]
                return is_direct and all(ip_address(each).is_loopback for each in (address, ours.getpeername()[0]))

    def insert(self, table: Table) -> postgresql.Insert | sqlite.Insert:
        return postgresql.insert(table) if self.is_postgres else sqlite.insert(table)

    def insert_all(
        self, connection: Connection, statement: postgresql.Insert | sqlite.Insert, rows: Sequence[Values]
    ) -> None:
        """Postgres gets small rows as one JSON document, which costs this process much less than binding each value."""
        if not self.is_postgres or sum(len(row["sealed"]) for row in rows) > _DOCUMENT_BYTES:
            connection.execute(statement, rows)
            return
        table, document = statement.table, _json([{**row, "sealed": "\\x" + row["sealed"].hex()} for row in rows])
        listed = ", ".join(f'"{column.name}"' for column in table.c)
        source = text(f"SELECT {listed} FROM json_populate_recordset(NULL::{table.name}, CAST(:rows AS json))")
        connection.execute(statement.from_select(list(table.c), source.bindparams(rows=document).columns(*table.c)))

    def _prepare(self) -> None:
        with self._engine.begin() as connection:
            if not inspect(connection).has_table(tables.stores.name):
                self._create(connection)
            version = connection.scalar(select(func.max(tables.schema.c.version))) or tables.VERSION
        if version > tables.VERSION:
            message = f"The tables at {self.address} are of version {version}, and this release knows {tables.VERSION}."
            raise HeadraceError("history_too_new", f"{message} Upgrade Headrace here.")
        self._is_ready = True

    def _create(self, connection: Connection) -> None:
        """Under a lock, since several processes may start at once."""
        if self.is_postgres:
            connection.execute(select(func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
            connection.exec_driver_sql("CREATE EXTENSION IF NOT EXISTS pg_trgm")
        else:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        tables.metadata.create_all(connection)
        connection.execute(self.insert(tables.schema).values(version=tables.VERSION).on_conflict_do_nothing())


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(min(max(seconds, 0), 253402214400), UTC)


def seconds(stored: datetime) -> float:
    """SQLite keeps no zone. Its times are in UTC."""
    return (stored if stored.tzinfo else stored.replace(tzinfo=UTC)).timestamp()


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()
