"""Lets threads that start runs at the same moment share one write to the store."""

import threading
import time
from collections.abc import Mapping, Sequence

from headrace_broker.batch import Creation
from headrace_broker.store import Store

_FEWEST_SHARING = 3
"""Two threads are faster apart: one prepares its start while the other waits for the store."""
_MOST_SHARING = 64
_WAIT_SECONDS = 1.0
"""How long a thread relies on another's write before it makes its own."""

BlobRefs = Mapping[str, set[str]]
"""By run record, the blobs that each submission needs."""


class _Group:
    def __init__(self) -> None:
        self.creations: list[Creation] = []
        self.origins: list[bytes | None] | None = None
        self.written = threading.Event()


class SharedWrites:
    """The first thread to arrive lets the others that are ready join it, and then writes for them all.

    No group waits for an earlier group's reply, so sharing costs no round trip on a slow network.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._writers: set[int] = set()
        self._lock = threading.Lock()
        self._open: _Group | None = None

    def create(self, creations: Sequence[Creation], blob_refs: BlobRefs | None) -> list[bytes | None]:
        """As `Store.create`. A thread writes by itself if few others are writing, or it has many runs or blobs."""
        thread = threading.get_ident()
        try:
            self._writers.add(thread)
            if len(self._writers) < _FEWEST_SHARING or len(creations) > 1 or blob_refs:
                return self._store.create(creations, blob_refs)
            return self._share(creations[0])
        finally:
            self._writers.discard(thread)

    def _share(self, creation: Creation) -> list[bytes | None]:
        with self._lock:
            group = self._open or _Group()
            place = len(group.creations)
            group.creations.append(creation)
            self._open = group if place + 1 < _MOST_SHARING else None
        if place == 0:
            self._write(group)
        else:
            group.written.wait(_WAIT_SECONDS)
        if group.origins is None:  # The shared write failed or is stuck. Creating a run twice is harmless.
            self._close(group)
            return self._store.create([creation])
        return [group.origins[place]]

    def _write(self, group: _Group) -> None:
        try:
            size = 0
            while size < len(group.creations):
                size = len(group.creations)
                time.sleep(0)  # Hands the interpreter to the threads that are about to start a run.
            self._close(group)
            group.origins = self._store.create(group.creations)
        finally:
            self._close(group)
            group.written.set()

    def _close(self, group: _Group) -> None:
        with self._lock:
            if self._open is group:
                self._open = None
