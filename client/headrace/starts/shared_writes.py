"""Lets threads that start runs at the same moment share one write to the store."""

import threading
from collections.abc import Mapping
from os import getpid

from headrace.store.connection import Connection
from headrace_broker.batch import Creation

_FEWEST_SHARING = 3
"""Two threads are faster apart: one prepares its start while the other waits for the store."""
_MOST_SHARING = 64
_GATHER_SECONDS = 0.001
"""The longest that a group waits to become due."""
_WAIT_SECONDS = 1.0
"""How long a thread relies on another's write before it makes its own."""

BlobRefs = Mapping[str, set[str]]
"""By run record, the blobs that each submission needs."""


class _Group:
    __slots__ = ("asleep", "creations", "origins", "writer")

    def __init__(self) -> None:
        self.creations: list[Creation] = []
        self.origins: list[bytes | None] | None = None
        self.asleep: list[threading.Lock] = []
        """For each thread, a lock that is held until it is to go on. An `Event` is far slower."""
        self.writer = -1
        """The place of the thread that makes the write, once the group is closed."""


class SharedWrites:
    """Threads gather in a group, which is due once it has half of those that are writing.

    So one half prepares its starts while the store works on the other's. The thread whose arrival makes the group due
    writes it, since that one is awake. A group never waits long, so sharing costs little on a slow network.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._reset()

    def _reset(self) -> None:
        self._writers: set[int] = set()
        self._lock = threading.Lock()
        self._open: _Group | None = None
        self._pid = getpid()

    def create(self, creation: Creation) -> list[bytes | None]:
        """As `Store.create`, for one run. A thread writes by itself if few others are writing."""
        if self._pid != getpid():  # The threads that were sharing a write didn't survive the fork.
            self._reset()
        thread, writers = threading.get_ident(), self._writers
        try:
            writers.add(thread)
            alone = len(writers) < _FEWEST_SHARING
            return self._connection.store.create([creation]) if alone else self._share(creation)
        finally:
            writers.discard(thread)
            if (group := self._open) and self._is_due(group) and self._close(group, 0):
                group.asleep[0].release()

    def _is_due(self, group: _Group) -> bool:
        size = len(group.creations)
        return 2 * size >= len(self._writers) or size == _MOST_SHARING

    def _share(self, creation: Creation) -> list[bytes | None]:
        asleep = threading.Lock()
        asleep.acquire()
        with self._lock:
            group = self._open or _Group()
            place = len(group.creations)
            group.asleep.append(asleep)
            group.creations.append(creation)
            if self._is_due(group):
                self._open, group.writer = None, place
            else:
                self._open = group
        if group.writer != place and not asleep.acquire(True, _WAIT_SECONDS if place else _GATHER_SECONDS):
            self._close(group, place)
            if place == 0 != group.writer:
                asleep.acquire(True, _WAIT_SECONDS)
        if group.writer == place:
            self._write(group)
        if group.origins is None:  # The shared write failed or is stuck. Creating a run twice is harmless.
            return self._connection.store.create([creation])
        return [group.origins[place]]

    def _write(self, group: _Group) -> None:
        try:
            group.origins = self._connection.store.create(group.creations)
        finally:
            for place, asleep in enumerate(group.asleep):
                if place != group.writer:
                    asleep.release()

    def _close(self, group: _Group, writer: int) -> bool:
        """Tells whether it was still open."""
        with self._lock:
            if was_open := self._open is group:
                self._open, group.writer = None, writer
            return was_open
