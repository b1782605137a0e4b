"""One connection to a file for the whole process: its transactions, and waiting for others to write."""

import os
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TypeVar, get_args
from weakref import WeakValueDictionary

from headrace_broker import refusals
from headrace_core.backoff import Backoff

T = TypeVar("T")
Topic = Literal["inboxes", "subqueues", "notices"]
Mode = Literal["read", "write", "sync"]
"""A `write` survives the death of the process. A `sync` also survives a power cut, as do all the writes before it."""

MEMORY = ":memory:"
_BUSY_SECONDS = 10.0
_OLDEST_VERSION = (3, 32)
"""Earlier ones allow only 999 variables in a statement."""


class Database:
    """Threads take turns on a lock, which is far quicker than SQLite's sleeping between tries."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.address = f"sqlite:///{path}"
        self.changed: set[Topic] = set()
        """What the current transaction has added to. Their waiters wake when it commits."""
        self._connection: sqlite3.Connection | None = None
        self._openings = 0
        self._syncing = True
        self._news: Counter[Topic] = Counter()
        self._make_locks()

    @contextmanager
    def transaction(self, mode: Mode) -> Iterator[sqlite3.Connection]:
        """In `read` mode, each statement stands alone."""
        try:
            with self._lock:
                connection = self._connection or self._connect()
                if mode == "read":
                    yield connection
                    return
                if self._syncing != (mode == "sync"):
                    connection.execute(f"PRAGMA synchronous = {'FULL' if mode == 'sync' else 'NORMAL'}")
                    self._syncing = mode == "sync"
                changed: set[Topic] = set()
                self.changed = changed
                with connection:
                    connection.execute("BEGIN IMMEDIATE")
                    yield connection
        except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
            raise
        except sqlite3.DataError as error:
            raise refusals.refused(self.address, str(error)) from error
        except (sqlite3.DatabaseError, OSError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
                raise refusals.full(self.address, "Free some space on its disk") from error
            raise refusals.unavailable(self.address, str(error)) from error
        for topic in changed:
            self.notify(topic)

    def notify(self, topic: Topic) -> None:
        with self._conditions[topic]:
            self._news[topic] += 1
            self._conditions[topic].notify_all()

    def wait_for(self, topic: Topic, attempt: Callable[[], T], timeout: float, woken: Callable[[], bool]) -> T:
        """Repeat `attempt` after each write that may matter, until it gives something, or `woken`, or the timeout."""
        if timeout <= 0:
            return attempt()
        deadline = time.monotonic() + timeout
        while True:
            news, version = self._news[topic], self._version()
            if (result := attempt()) or woken() or not self._await_change(topic, news, version, deadline):
                return result

    def disconnect(self) -> None:
        """The next transaction connects again."""
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None

    def _await_change(self, topic: Topic, news: int, version: tuple[int, int], deadline: float) -> bool:
        polls, condition = Backoff(0.001, 0.05, 1.5), self._conditions[topic]
        while (left := deadline - time.monotonic()) > 0:
            with condition:
                if self._news[topic] != news or condition.wait(min(polls.next(), left)):
                    return True
            if self._version() != version:
                return True
        return False

    def _version(self) -> tuple[int, int]:
        """Changes whenever another process commits."""
        with self.transaction("read") as connection:
            return self._openings, connection.execute("PRAGMA data_version").fetchone()[0]

    def _connect(self) -> sqlite3.Connection:
        if self.path != MEMORY:
            Path(self.path).parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(
            self.path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False, cached_statements=512
        )
        try:
            _check_version(connection, self.address)
            _enter_wal(connection)
            connection.executescript(
                "PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY; PRAGMA cache_size = -32000;"
                "PRAGMA journal_size_limit = 33554432;"
                # On macOS a plain fsync leaves the data in the drive's cache. Other systems ignore these two.
                "PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON"
            )
        except BaseException:
            connection.close()
            raise
        self._connection, self._syncing = connection, True
        self._openings += 1
        return connection

    def _make_locks(self) -> None:
        self._lock = threading.RLock()
        self._conditions = {topic: threading.Condition() for topic in get_args(Topic)}

    def __del__(self) -> None:
        self.disconnect()


def _check_version(connection: sqlite3.Connection, address: str) -> None:
    """This is the library that Python was built with. Before 3.38 its JSON functions were optional."""
    version = sqlite3.sqlite_version_info
    has_json = (
        version >= (3, 38) or connection.execute("SELECT sqlite_compileoption_used('ENABLE_JSON1')").fetchone()[0]
    )
    if version < _OLDEST_VERSION or not has_json:
        needed = "a Python whose SQLite is 3.32 or later, with JSON"
        raise refusals.too_old(address, "SQLite", sqlite3.sqlite_version, needed)


def _enter_wal(connection: sqlite3.Connection) -> None:
    """When processes race to convert a new file, SQLite fails the losers at once, ignoring the busy timeout."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)


_files: WeakValueDictionary[str, Database] = WeakValueDictionary()
_files_lock = threading.RLock()
_forking: list[Database] = []


def database_at(path: str | os.PathLike[str]) -> Database:
    if path == MEMORY:
        return Database(MEMORY)
    real = os.path.realpath(path)
    with _files_lock:
        database = _files.setdefault(real, Database(real))
    database.disconnect()  # The file may have been replaced since this process last opened it.
    return database


def is_store_file(path: str) -> bool:
    return bool(_files) and os.path.realpath(path) in _files


def _before_fork() -> None:
    """A child that inherits a connection believes that it has its parent's file locks, and may corrupt the file."""
    _files_lock.acquire()
    for database in list(_files.values()):
        database._lock.acquire()
        _forking.append(database)
        database.disconnect()


def _after_fork(finish: Callable[[Database], None]) -> None:
    while _forking:
        finish(_forking.pop())
    _files_lock.release()


os.register_at_fork(
    before=_before_fork,
    after_in_parent=lambda: _after_fork(lambda database: database._lock.release()),
    after_in_child=lambda: _after_fork(Database._make_locks),
)
