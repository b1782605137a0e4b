"""The contents of blobs at an fsspec URL, such as an S3 bucket.

Each upload is a copy of its own, at `DIGEST/TIME-RANDOM.STORE`, so deleting an old copy never harms a new one.
Other stores may use the same URL. So a store deletes only the copy that it pointed to, and the copies with its own id,
which failed or rival uploads have left. Format 1's names have no id.
"""

import math
import os
import re
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from headrace_broker import refusals
from headrace_broker.batch import Batch
from headrace_broker.chunks import read_chunks
from headrace_broker.store import Store
from headrace_broker.store_ids import store_id, store_ids
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.logs import logger

SWEPT = "swept-blobs"
"""An index of the blobs whose copies are still to be deleted: paths or digests, by when the store swept them."""

_PAGE = 200
_DELETING_THREADS = 16
_COPY_NAME = re.compile(r"(?:^|/)(\d+\.\d+)-\w+\.(\w+)$")
_LOGIN_OR_QUERY = re.compile(r"(?<=://)[^/\s]*@|\?[^\s'\"]*")


class RemoteBlobs:
    """Whatever keeps it from reaching the URL raises `store_unavailable`."""

    def __init__(self, store: Store, url: str) -> None:
        self._store = store
        self._url = url
        self.address = _LOGIN_OR_QUERY.sub("", url)
        self._deleter: threading.Thread | None = None
        self._warned = False

    def put(self, digest: str, chunks: Iterable[bytes]) -> str:
        """Gives the path of the new copy. An error that `chunks` raises passes unchanged."""
        files, owner = self._files, store_id(self._store.shard_of_blob(digest))
        path = f"{digest}/{self._store.now():.6f}-{os.urandom(6).hex()}.{owner}"
        with self._reaching():
            files.makedirs(digest, exist_ok=True)
            file = files.open(path, "wb")
        try:
            for chunk in chunks:
                with self._reaching():
                    file.write(chunk)
            with self._reaching():
                file.close()
        except BaseException:
            # Discarding aborts an upload in parts. Whatever is left behind goes when the digest is swept.
            with suppress(Exception):
                file.discard()
            with suppress(Exception):
                file.close()
            raise
        return path

    def get(self, path: str) -> Iterator[bytes]:
        files = self._files
        with self._reaching():
            try:
                with files.open(path, "rb") as file:
                    yield from read_chunks(file)
            except FileNotFoundError:
                raise HeadraceError("blob_missing", f"Blob {path[:12]} is gone from the app's `blobs` URL.") from None

    def delete_swept(self) -> None:
        """Begin to delete the copies of the blobs in `SWEPT`. A thread does it, since the URL may be slow or down."""
        if not (self._deleter and self._deleter.is_alive()) and self._store.count([SWEPT])[0]:
            self._deleter = threading.Thread(target=self._delete_all, name="headrace-blobs", daemon=True)
            self._deleter.start()

    def _delete_all(self) -> None:
        """A blob leaves the index only once its copies are gone, so a later call makes up for any failure."""
        failed = 0
        try:
            with ThreadPoolExecutor(_DELETING_THREADS) as threads:
                while failed < _PAGE and (page := self._store.scan(SWEPT, -math.inf, math.inf, _PAGE, offset=failed)):
                    deleted = zip(page, threads.map(self._delete, page), strict=True)
                    batch = Batch()
                    batch.scores[SWEPT] = {member: None for (member, _), gone in deleted if gone}
                    self._store.write(batch)
                    failed += len(page) - len(batch.scores[SWEPT])
        except HeadraceError as error:
            if not is_outage(error):
                raise
        self._warned = failed > 0

    def _delete(self, swept: tuple[str, float]) -> bool:
        member, swept_at = swept
        digest = member.partition("/")[0]
        own = store_ids(self._store.shard_of_blob(digest))
        try:
            files = self._files
            with self._reaching(), suppress(FileNotFoundError):
                files.info(digest)  # Asked to list a folder that isn't there, s3fs lists all of its parent.
                for path in files.ls(digest, detail=False):
                    # A later copy belongs to someone who has stored the blob again.
                    name = _COPY_NAME.search(path)
                    if path == member or (name and name[2] in own and float(name[1]) < swept_at):
                        files.rm_file(path)
                with suppress(OSError):
                    files.rmdir(digest)
        except HeadraceError as error:
            if not self._warned:
                self._warned = True
                logger().warning("unused blobs will be deleted later", error=str(error))
            return False
        return True

    @cached_property
    def _files(self) -> Any:
        try:
            from fsspec import url_to_fs
            from fsspec.implementations.dirfs import DirFileSystem
        except ImportError:
            raise HeadraceError("blobs_unavailable", "`blobs=` needs fsspec. Install the `blobs` extra.") from None
        with self._reaching():  # Some file systems connect at once.
            try:
                # Other processes add and delete copies, so a remembered listing would be wrong.
                filesystem, root = url_to_fs(self._url, use_listings_cache=False)
            except (ImportError, ValueError) as error:
                message = f"fsspec can't open the app's `blobs` URL: {_LOGIN_OR_QUERY.sub('', str(error))}"
                raise HeadraceError("blobs_unavailable", message) from None
        return DirFileSystem(root, filesystem)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except HeadraceError:
            raise
        except Exception as error:  # Each of fsspec's file systems has its own errors for being unreachable.
            problem = _LOGIN_OR_QUERY.sub("", f"{type(error).__name__}: {error}")
            raise refusals.unavailable(self.address, problem) from None
