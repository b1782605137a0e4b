"""The store in one SQLite file, for one machine; or in memory, for tests."""

from headrace_broker.sqlite.store import SqliteStore

__all__ = ["SqliteStore"]
