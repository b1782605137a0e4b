"""Large values and files, by digest: in the store itself, or at an fsspec URL."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path
from time import monotonic
from typing import Any

from headrace_broker.chunks import read_chunks, split
from headrace_broker.store import Store
from headrace_core.errors import HeadraceError
from headrace_core.values import INLINE_BYTES, blob_ref

RESERVE_SECONDS = 3600.0
"""How long the writer of a blob has to get it held."""
GRACE_SECONDS = 300.0
"""How long a blob outlasts its last holder, which is how long a reader of the cache has to become the next."""

# Reading a blob back to check it blob_refs up its reader, so a check that was slow is trusted in proportion.
_SLOW_CHECK_SECONDS = 0.01
_TRUST_FACTOR = 1000
_TRUSTED_BLOBS = 100_000

_ELSEWHERE = b"\xc1headrace blob at "
"""Begins what the store has in place of a blob that is kept at the URL."""

Chunks = Callable[[], Iterable[bytes]]


class Blobs:
    """The store always tracks who needs a blob, wherever its contents are."""

    def __init__(self, store: Store, url: str | None = None, *, settling: bool = False) -> None:
        """A worker is `settling`: what it stores ends an attempt, so even a full store takes it."""
        self.store = store
        self.url = url
        self.settling = settling
        self._trusted_until: dict[str, float] = {}

    def keep(self, data: bytes) -> bytes:
        """An encoded value, or a reference to it if it is large. The caller must then hold the blob."""
        if len(data) <= INLINE_BYTES:
            return data
        digest = hashlib.sha256(data).hexdigest()
        self.put({digest: lambda: split([data])})
        return blob_ref(digest, len(data))

    def put(self, contents: Mapping[str, Chunks]) -> list[str]:
        """Pin blobs, and store those that aren't there. Gives the digests of those."""
        digests = list(contents)
        present = self.store.reserve_blobs(digests, RESERVE_SECONDS)
        missing = [digest for digest, there in zip(digests, present, strict=True) if not there]
        for digest in missing:
            chunks = _verified(digest, contents[digest](), "file_changed", "changed while it was being stored")
            self.store.put_blob(digest, [self._put_elsewhere(digest, chunks)] if self.url else chunks, self.settling)
        return missing

    def present(self, digests: Sequence[str]) -> bool:
        """Whether all are there. Asking pins them for `GRACE_SECONDS`, so that the asker has time to hold them."""
        return all(self.store.reserve_blobs(digests, GRACE_SECONDS))

    def intact(self, digests: Sequence[str]) -> bool:
        """Whether blobs are there and read back as they were stored. Each that is damaged is dropped."""
        if not digests:
            return True
        there = self.store.reserve_blobs(digests, GRACE_SECONDS)
        # None is skipped: a damaged one that stayed would keep its recomputed contents from being stored.
        sound = [present and self._reads_back(digest) for digest, present in zip(digests, there, strict=True)]
        return all(sound)

    def load(self, digest: str) -> bytes:
        return b"".join(self.stream(digest))

    def stream(self, digest: str) -> Iterator[bytes]:
        """The contents. If they aren't what was stored, the last step raises, and the blob is dropped."""
        chunks = iter(self.store.get_blob(digest))
        first = next(chunks, b"")
        elsewhere = first.startswith(_ELSEWHERE + digest.encode())
        contents = self._get_elsewhere(first.removeprefix(_ELSEWHERE).decode()) if elsewhere else chain([first], chunks)
        try:
            yield from _verified(digest, contents, "blob_damaged", "is damaged. Run the step that made it again")
        except HeadraceError as error:
            if error.code in ("blob_damaged", "blob_missing"):
                self.store.drop_blob(digest)
            raise

    def sweep(self, limit: int, grace: float = GRACE_SECONDS) -> int:
        """Delete some of the blobs that nothing needs, and tell how many."""
        began = self.store.now()
        digests = self.store.sweep_blobs(grace, limit)
        for digest in digests if self.url else ():
            with suppress(FileNotFoundError):
                for path in self._remote.ls(digest, detail=False):
                    # A copy made since the sweep began belongs to someone who has stored the blob anew.
                    if float(path.rpartition("/")[2].partition("-")[0]) < began:
                        self._remote.rm(path)
                with suppress(OSError):
                    self._remote.rmdir(digest)
        return len(digests)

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
        except Exception:  # Each of fsspec's file systems has its own way of being unreachable.
            return False
        if (took := monotonic() - began) > _SLOW_CHECK_SECONDS:
            if len(self._trusted_until) >= _TRUSTED_BLOBS:
                self._trusted_until.clear()
            self._trusted_until[digest] = began + took * _TRUST_FACTOR
        return True

    @cached_property
    def _remote(self) -> Any:
        if not self.url:
            raise HeadraceError("blobs_unavailable", "This app keeps its blobs at a URL. Give that as `blobs=`.")
        try:
            from fsspec import url_to_fs
            from fsspec.implementations.dirfs import DirFileSystem
        except ImportError:
            raise HeadraceError("blobs_unavailable", "`blobs=` needs fsspec. Install the `blobs` extra.") from None
        filesystem, root = url_to_fs(self.url)
        return DirFileSystem(root, filesystem)

    def _put_elsewhere(self, digest: str, chunks: Iterable[bytes]) -> bytes:
        path = f"{digest}/{self.store.now():.6f}-{os.urandom(6).hex()}"
        self._remote.makedirs(digest, exist_ok=True)
        with self._remote.open(path, "wb") as file:
            for chunk in chunks:
                file.write(chunk)
        return _ELSEWHERE + path.encode()

    def _get_elsewhere(self, path: str) -> Iterator[bytes]:
        try:
            with self._remote.open(path, "rb") as file:
                yield from read_chunks(file)
        except FileNotFoundError:
            raise HeadraceError("blob_missing", f"Blob {path[:12]} is gone from the app's `blobs` URL.") from None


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
