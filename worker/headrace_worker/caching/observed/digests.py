"""Digests of files' contents, remembered for as long as a file is provably unchanged."""

import hashlib
import os
import threading
import time
from functools import lru_cache
from typing import NamedTuple

_CHUNK_BYTES = 1 << 20
_SECOND = 10**9
_DATABASES_KEPT_OPEN = 64

_databases: dict[tuple[int, int], int] = {}
"""An open descriptor for each database, by device and inode. Closing any descriptor of a file drops all the POSIX
locks that the process has on it, which could corrupt a database that another thread is using."""
_databases_lock = threading.Lock()


def _new_lock() -> None:
    global _databases_lock
    _databases_lock = threading.Lock()


os.register_at_fork(after_in_child=_new_lock)


class Stamp(NamedTuple):
    """What every edit of a file changes. Programs can put the modification time back, but not the change time."""

    device: int
    inode: int
    size: int
    modified: int
    changed: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def is_before(self, moment: int) -> bool:
        """Whether the last change was surely before `moment`. Some file systems only keep whole seconds."""
        return self.changed + (_SECOND // 50 if self.changed % _SECOND else 2 * _SECOND) < moment

    @property
    def is_settled(self) -> bool:
        """A second edit within one tick of the file system's clock may leave the same stamp."""
        return self.is_before(time.time_ns())


def digest(path: str, stamp: Stamp) -> bytes:
    return _remembered(path, stamp) if stamp.is_settled else _read(path, stamp)


def is_database(stamp: Stamp) -> bool:
    """Only known once the file has had its digest taken."""
    return (stamp.device, stamp.inode) in _databases


def _read(path: str, stamp: Stamp) -> bytes:
    if not stamp.size:  # An empty file may be a lock, and there is no need to open it.
        return b""
    with _databases_lock:
        kept = _databases.get((stamp.device, stamp.inode))
        if kept is not None:
            return _hash(kept)
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    database = False
    try:
        header = os.pread(descriptor, 16, 0)
        database = header == b"SQLite format 3\0" or header[8:12] == b"DUCK"
        return _hash(descriptor)
    finally:
        if database:
            _keep_open(descriptor)
        else:
            os.close(descriptor)


_remembered = lru_cache(maxsize=65_536)(_read)


def _hash(descriptor: int) -> bytes:
    hasher, offset = hashlib.sha256(), 0
    size = os.fstat(descriptor).st_size
    while offset < size and (chunk := os.pread(descriptor, min(_CHUNK_BYTES, size - offset), offset)):
        hasher.update(chunk)
        offset += len(chunk)
    return hasher.digest()[:16]


def _keep_open(descriptor: int) -> None:
    status = os.fstat(descriptor)
    key = status.st_dev, status.st_ino
    with _databases_lock:
        if key in _databases:  # Two threads opened it at once, and neither descriptor may be closed.
            _databases[-1, descriptor] = descriptor
            return
        for deleted in [other for other, kept in _databases.items() if not os.fstat(kept).st_nlink]:
            os.close(_databases.pop(deleted))
        while len(_databases) >= _DATABASES_KEPT_OPEN:
            os.close(_databases.pop(next(iter(_databases))))
        _databases[key] = descriptor
