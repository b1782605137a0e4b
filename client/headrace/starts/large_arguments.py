"""Storing the large arguments of some starts as blobs. Those that can share a round trip do."""

from collections.abc import Callable
from hashlib import sha256

from headrace.store.connection import Connection
from headrace_broker.bulk import is_small
from headrace_broker.store import CHUNK_BYTES, Finish
from headrace_core.values import blob_ref


class LargeArguments:
    __slots__ = ("_connection", "_seen", "_sent", "_size", "unstored")

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._seen: set[str] = set()
        self._size = 0
        self._sent: Finish | None = None
        """The write that the store works on while the next is filled."""
        self.unstored: dict[str, bytes] = {}

    def keep(self, data: bytes) -> bytes:
        """A reference to the value. Call `store` before the reference is read or sent."""
        connection = self._connection
        if not is_small(connection.blobs, len(data)):
            return connection.patiently(connection.blobs.keep, data)
        if (digest := sha256(data).hexdigest()) not in self._seen:
            self._seen.add(digest)
            if self._size + len(data) > CHUNK_BYTES:
                self._sent = self._write(connection.blobs.send_small)
            self.unstored[digest] = data
            self._size += len(data)
        return blob_ref(digest, len(data))

    def store(self) -> None:
        self._write(self._connection.blobs.put_small)

    def _write(self, put: Callable[[dict[str, bytes]], Finish | None]) -> Finish | None:
        if self._sent:
            self._connection.patiently(self._sent)
        contents, self.unstored, self._size, self._sent = self.unstored, {}, 0, None
        return self._connection.patiently(put, contents)
