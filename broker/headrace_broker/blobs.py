"""Large values and files, by digest: in the store itself, or at an fsspec URL."""

import hashlib
import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from time import monotonic

from headrace_broker.chunks import read_chunks, split
from headrace_broker.remote_blobs import SWEPT, RemoteBlobs
from headrace_broker.store import CHUNK_BYTES, ELSEWHERE, Finish, Store
from headrace_core.errors import HeadraceError
from headrace_core.values import INLINE_BYTES, blob_ref
from headrace_core.values.encoding.lone_bytes import Encoded, LoneBytes, assemble

RESERVE_SECONDS = 3600.0
"""How long the writer of a blob has to get it referenced."""
GRACE_SECONDS = 300.0
"""How long a blob outlasts its last reference, which is how long a reader of the cache has to add the next."""
SMALL_BYTES = CHUNK_BYTES // 4
"""Blobs up to this size share round trips. Sending one costs about as much as asking whether the store has it."""

# Checking a blob means reading all of it. After a slow check, the blob is trusted for a thousand times as long.
_SLOW_CHECK_SECONDS = 0.01
_TRUST_FACTOR = 1000
_TRUSTED_BLOBS = 100_000
_INTERRUPTED_PUTS = 10_000

Chunks = Callable[[], Iterable[bytes]]


class Blobs:
    """The store always tracks who needs a blob, wherever its contents are.

    A `url` that can't be reached raises `store_unavailable`, as the store does.
    """

    def __init__(self, store: Store, url: str | None = None, *, settling: bool = False) -> None:
        """Workers pass `settling`. They store the results of attempts, which even a full store must take."""
        self.store = store
        self.url = url
        self.settling = settling
        self._remote = RemoteBlobs(store, url) if url else None
        self._interrupted: dict[tuple[str, ...], tuple[float, list[str]]] = {}
        """For each `put` that the URL failed: when it reserved its blobs, and which were missing.

        A repeat of that `put` uses the same reservation. The store would take a second one for another writer's, and
        then keep the blobs for an hour.
        """
        self._trusted_until: dict[str, float] = {}

    def keep(self, data: Encoded) -> bytes:
        """An encoded value, or a reference to it if it is large. The caller must then add that to its `blob_refs`."""
        if isinstance(data, LoneBytes):
            return self._keep_in_chunks(data.header, data.value)
        if len(data) <= INLINE_BYTES:
            return data
        if self._remote or len(data) > CHUNK_BYTES:
            return self._keep_in_chunks(data)
        digest = hashlib.sha256(data).hexdigest()
        if len(data) <= SMALL_BYTES:
            self.put_small({digest: data})
        elif self.store.reserve_blobs([digest], RESERVE_SECONDS) == [False]:
            self.store.put_blobs({digest: data}, self.settling)
        return blob_ref(digest, len(data))

    def put_small(self, contents: Mapping[str, bytes]) -> None:
        """As `put`, in one round trip, for an app without a `url` and contents of at most `CHUNK_BYTES` in all."""
        self.store.put_blobs(contents, self.settling, RESERVE_SECONDS)

    def send_small(self, contents: Mapping[str, bytes]) -> Finish | None:
        """As `put_small`, but the store may leave it to be finished later."""
        return self.store.send_blobs(contents, self.settling, RESERVE_SECONDS)

    def put(self, contents: Mapping[str, Chunks], may_change: bool = True) -> list[str]:
        """Reserve blobs, and store those that aren't there. Gives the digests of those.

        Contents that `may_change`, as a file's can, are hashed again on their way.
        """
        digests, now = tuple(contents), monotonic()
        reserved_at, missing = self._interrupted.pop(digests, (now, None))
        if missing is None or now - reserved_at > RESERVE_SECONDS / 2:
            present = self.store.reserve_blobs(digests, RESERVE_SECONDS)
            reserved_at, missing = now, [digest for digest, there in zip(digests, present, strict=True) if not there]
        try:
            for digest in missing:
                chunks = contents[digest]()
                if may_change:
                    chunks = _verified(digest, chunks, "file_changed", "changed while it was being stored")
                stored = [ELSEWHERE + self._remote.put(digest, chunks).encode()] if self._remote else chunks
                self.store.put_blob(digest, stored, self.settling)
        except HeadraceError as error:
            if self._remote and error.data.get("address") == self._remote.address:
                if len(self._interrupted) >= _INTERRUPTED_PUTS:
                    self._interrupted.clear()
                self._interrupted[digests] = reserved_at, missing
            raise
        return missing

    def missing(self, digests: Sequence[str]) -> set[str]:
        """Those that aren't there. Asking reserves the rest for `GRACE_SECONDS`, so there is time to reference them."""
        there = self.store.reserve_blobs(digests, GRACE_SECONDS)
        return {digest for digest, present in zip(digests, there, strict=True) if not present}

    def intact(self, digests: Sequence[str]) -> bool:
        """Whether blobs are there and read back as they were stored. Each that is damaged is dropped."""
        if not digests:
            return True
        there = self.store.reserve_blobs(digests, GRACE_SECONDS)
        # Check every one: a damaged blob that stayed would keep its recomputed contents from being stored.
        sound = [present and self._reads_back(digest) for digest, present in zip(digests, there, strict=True)]
        return all(sound)

    def load(self, digest: str) -> bytes:
        """Each chunk is copied as it comes, so a large value takes its own size in memory, and not twice that."""
        contents = io.BytesIO()
        contents.writelines(self.stream(digest))
        return contents.getvalue()

    def load_value(self, digest: str) -> Encoded:
        """As `load`, for a codec to decode."""
        return assemble(self.stream(digest))

    def stream(self, digest: str) -> Iterator[bytes]:
        """The contents. If they aren't what was stored, the last step raises, and the blob is dropped."""
        chunks = iter(self.store.get_blob(digest))
        first = next(chunks, b"")
        elsewhere = first.startswith(ELSEWHERE + digest.encode())
        contents = self._get_elsewhere(first.removeprefix(ELSEWHERE).decode()) if elsewhere else chain([first], chunks)
        try:
            yield from _verified(digest, contents, "blob_damaged", "is damaged. Run the step that made it again")
        except HeadraceError as error:
            if error.code in ("blob_damaged", "blob_missing"):
                self.store.drop_blob(digest)
            raise

    def sweep(self, limit: int, grace: float = GRACE_SECONDS) -> int:
        """Delete some of the blobs that nothing needs, and tell how many."""
        digests = self.store.sweep_blobs(grace, limit, SWEPT if self._remote else "")
        if self._remote:
            self._remote.delete_swept()
        return len(digests)

    def _keep_in_chunks(self, *pieces: bytes) -> bytes:
        hashed = hashlib.sha256()
        for piece in pieces:
            hashed.update(piece)
        self.put({hashed.hexdigest(): lambda: split(pieces) if self._remote else pieces}, may_change=False)
        return blob_ref(hashed.hexdigest(), sum(map(len, pieces)))

    def _reads_back(self, digest: str) -> bool:
        began = monotonic()
        if began < self._trusted_until.get(digest, 0):
            return True
        try:
            for _ in self.stream(digest):
                pass
        except HeadraceError as error:
            if not error.code.startswith("blob"):
                raise
            return False
        if (took := monotonic() - began) > _SLOW_CHECK_SECONDS:
            if len(self._trusted_until) >= _TRUSTED_BLOBS:
                self._trusted_until.clear()
            self._trusted_until[digest] = began + took * _TRUST_FACTOR
        return True

    def _get_elsewhere(self, path: str) -> Iterator[bytes]:
        if not self._remote:
            raise HeadraceError("blobs_unavailable", "This app keeps its blobs at a URL. Give that as `blobs=`.")
        return self._remote.get(path)


def file_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from read_chunks(file)


def _verified(digest: str, chunks: Iterable[bytes], code: str, complaint: str) -> Iterator[bytes]:
    seen = hashlib.sha256()
    for chunk in chunks:
        seen.update(chunk)
        yield chunk
    if seen.hexdigest() != digest:
        raise HeadraceError(code, f"Blob {digest[:12]} {complaint}.", {"digest": digest})
