"""The tables. Users query them, so `docs/history.md` describes each column, and a change needs a new `VERSION`."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)
from sqlalchemy.dialects.postgresql import JSONB

VERSION = 1
SERVED = "served"
"""The state of a start that another run served."""

metadata = MetaData()

_JSON = JSON(none_as_null=True).with_variant(JSONB(none_as_null=True), "postgresql")
_TIME = DateTime(timezone=True)


def _of_run() -> list[Column[Any]]:
    """An id may be used again once its protection has passed, so a run is known by its time too."""
    return [
        Column("app", Text, primary_key=True),
        Column("run", Text, primary_key=True),
        Column("created", _TIME, primary_key=True),
    ]


def _errors() -> list[Column[Any]]:
    return [Column(f"error_{part}", Text) for part in ("code", "type", "message")]


schema = Table("headrace_schema", metadata, Column("version", Integer, primary_key=True, autoincrement=False))

stores = Table(
    "headrace_stores",
    metadata,
    Column("app", Text, primary_key=True),
    Column("store", Text, nullable=False),
    Column("address", Text, nullable=False),
    Column("seen", _TIME, nullable=False),
)

runs = Table(
    "headrace_runs",
    metadata,
    *_of_run(),
    Column("ended", _TIME, nullable=False),
    Column("flow", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("rounds", BigInteger, nullable=False),
    Column("priority", BigInteger, nullable=False),
    Column("tenant", Text),
    Column("parent", Text),
    Column("served_by", Text),
    Column("started_by", Text),
    Column("irreversible", Boolean, nullable=False),
    Column("tags", _JSON, nullable=False),
    Column("arguments", _JSON, nullable=False),
    Column("result", _JSON),
    *_errors(),
    Column("error_node", Text),
    Column("search", Text, nullable=False),
    Column("error_search", Text),
    Column("revised", Double, nullable=False),
    Column("sealed", LargeBinary, nullable=False),
    Index("headrace_runs_by_end", "app", "ended"),
    Index("headrace_runs_by_flow", "app", "flow", "ended"),
    Index("headrace_runs_by_state", "app", "state", "ended"),
)
_has_parent = runs.c.parent.is_not(None)
Index("headrace_runs_by_parent", runs.c.app, runs.c.parent, postgresql_where=_has_parent, sqlite_where=_has_parent)
Index("headrace_runs_by_text", runs.c.search, postgresql_using="gin", postgresql_ops={"search": "gin_trgm_ops"}).ddl_if(
    dialect="postgresql"
)

rounds = Table(
    "headrace_rounds",
    metadata,
    *_of_run(),
    Column("round", BigInteger, primary_key=True, autoincrement=False),
    Column("at", _TIME, nullable=False),
    Column("flow", Text, nullable=False),
    Column("arguments", _JSON, nullable=False),
    Column("sealed", LargeBinary, nullable=False),
    Index("headrace_rounds_by_time", "app", "at"),
)

events = Table(
    "headrace_events",
    metadata,
    *_of_run(),
    Column("serial", BigInteger, primary_key=True, autoincrement=False),
    Column("at", _TIME, nullable=False),
    Column("kind", Text, nullable=False),
    Column("round", BigInteger, nullable=False),
    Column("author", Text),
    Column("note", Text),
    Column("node", Text),
    Column("value", _JSON),
    *_errors(),
    Column("sealed", LargeBinary, nullable=False),
    Index("headrace_events_by_time", "app", "at"),
)

blobs = Table(
    "headrace_blobs",
    metadata,
    Column("app", Text, primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("part", Integer, primary_key=True, autoincrement=False),
    Column("used", _TIME, nullable=False),
    Column("sealed", LargeBinary, nullable=False),
    Index("headrace_blobs_by_use", "app", "used"),
)
