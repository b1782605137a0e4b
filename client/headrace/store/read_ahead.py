"""Reading the blobs of many results. Those that are small, and whose outcomes have arrived, share a round trip."""

from collections.abc import Sequence, Sized

from headrace.store.promises import Promise
from headrace_broker.blobs import SMALL_BYTES, Blobs
from headrace_broker.bulk import batches, fetch_small
from headrace_broker.store import CHUNK_BYTES
from headrace_core.messages import Outcome
from headrace_core.packing import stowed_as
from headrace_core.values import INLINE_BYTES
from headrace_core.values.encoding.lone_bytes import Encoded
from headrace_core.workspace import File

_MOST_AHEAD = CHUNK_BYTES // INLINE_BYTES
"""A batch has room for no more blobs than this."""


class ReadAhead:
    def __init__(self, blobs: Blobs, promises: Sequence[Promise], decoded: Sized) -> None:
        """`decoded` grows by one for each promise whose result has been decoded."""
        self._blobs = blobs
        self._promises = promises
        self._fetched: dict[str, bytes] = {}
        self._decoded = decoded

    def load_value(self, digest: str) -> Encoded:
        """As `Blobs.load_value`."""
        if digest not in self._fetched:
            position = len(self._decoded)
            notices = [promise.notice for promise in self._promises[position : position + _MOST_AHEAD]]
            stowed = filter(None, (stowed_as(notice.value) for notice in notices if type(notice) is Outcome))
            files = [file for _, file in next(batches((None, File(*blob)) for blob in stowed), [])]
            if len(files) > 1 and files[0].digest == digest and files[0].size <= SMALL_BYTES:
                self._fetched = fetch_small(self._blobs, files)
        return self._fetched.get(digest) or self._blobs.load_value(digest)
