"""The ways in which a result can depend on the machine, and the present state of each."""

import ctypes
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable
from enum import IntEnum
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import quote, unquote

from headrace_worker.caching.observed import patterns
from headrace_worker.caching.observed.digests import Stamp, digest, is_database
from headrace_worker.caching.observed.exclusions import is_clutter

MAX_FILES = 20_000
"""For one result. Each is checked before every hit."""
MAX_HASHED_BYTES = 256 << 20
"""For one result. Files beyond it are known by their stamps."""
ABSENT = b"absent"

_MAX_LISTED_BYTES = 16 << 10
_LISTING = b"names\0"


_LONGEST_PATH = ctypes.c_size_t(1024)
_Path = ctypes.c_char * _LONGEST_PATH.value
_getcwd = ctypes.PyDLL(None).getcwd
_getcwd.restype = ctypes.c_void_p


class Kind(IntEnum):
    """The numbers are stored in cache entries."""

    CONTENTS = 0
    STAMP = 1
    """Stands in for the contents of a file that would take too long to read."""
    PRESENCE = 2
    """Whether there is a file, a folder, a link or nothing."""
    METADATA = 3
    LISTING = 4
    MATCHES = 5
    """Of a glob pattern."""
    VARIABLE = 6
    """An environment variable."""
    WORKING_FOLDER = 7
    SOURCE_FOLDER = 8
    """Of the action's module."""
    PROGRAM = 9
    """The one that the `PATH` gives for a name."""
    PRELOADED = 10
    """The values that an `lru_cache` got before the hooks could see where from."""
    SOME_NAMES = 11
    """The part of a folder's listing that a regular expression matches. `some_names` gives the input's name."""


_NOUNS = {
    Kind.LISTING: "folder",
    Kind.MATCHES: "pattern",
    Kind.VARIABLE: "environment variable",
    Kind.PROGRAM: "program",
    Kind.PRELOADED: "what was loaded at start-up by",
}


class Input(NamedTuple):
    kind: Kind
    name: str
    """For a file, its path as the action gave it. Each worker resolves a relative one for itself."""


class Location(NamedTuple):
    """Where an action runs. Paths that it computes from these folders differ between workers."""

    working_folder: str
    source_folder: str
    preloaded: Callable[[str], bytes]
    """Given the name of one of the action's `lru_cache` helpers, gives the state of its `Kind.PRELOADED` input."""

    def state(self, input: Input) -> bytes:
        if input.kind is Kind.WORKING_FOLDER:
            return os.fsencode(self.working_folder)
        if input.kind is Kind.SOURCE_FOLDER:
            return os.fsencode(self.source_folder)
        if input.kind is Kind.PRELOADED:
            return self.preloaded(input.name)
        if input.kind is Kind.VARIABLE:
            value = os.environb.get(os.fsencode(input.name))
            return ABSENT if value is None else sha256(value).digest()[:16]
        if input.kind is Kind.PROGRAM:
            return file_state(Kind.CONTENTS, path) if (path := shutil.which(input.name)) else ABSENT
        if input.kind is Kind.MATCHES:
            return _names(self.matches(input.name))
        return file_state(input.kind, self.absolute(input.name))

    def absolute(self, path: str) -> str:
        """`..` stays, since what it means depends on links."""
        return os.path.join(self.working_folder, path)

    def matches(self, pattern: str) -> list[str]:
        return patterns.matches(pattern, self.working_folder, MAX_FILES + 1)


def working_folder() -> str:
    """Every cached attempt asks. `os.getcwd` would release the GIL each time, and tiny attempts would fight over it."""
    path = _Path()
    if _getcwd(path, _LONGEST_PATH):
        return os.fsdecode(path.value)
    try:
        return os.getcwd()
    except FileNotFoundError:
        return os.devnull  # It has been deleted, so no relative path exists.


def some_names(folder: str, expression: str) -> str:
    """It has the form of a path in the folder, so it is resolved, and left out, as the folder's files are."""
    return os.path.join(folder, quote(expression, safe="", errors="surrogateescape"))


def lists(listing: Input, name: str) -> bool:
    """Whether a listing of a folder, or of some of it, would have that name."""
    return listing.kind is Kind.LISTING or bool(_filter_of(listing.name)(name))


def _filter_of(name: str) -> Callable[[str], object]:
    return re.compile(unquote(os.path.basename(name), errors="surrogateescape")).match


def file_state(kind: Kind, path: str) -> bytes:
    try:
        return _READERS[kind](path)
    except (FileNotFoundError, NotADirectoryError):
        return ABSENT
    except OSError as error:
        return b"error %d" % (error.errno or 0)


def stamp_of(path: str) -> Stamp | None:
    """`None` unless it is a regular file, or a link to one."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return Stamp.of(status) if stat.S_ISREG(status.st_mode) else None


def differences(input: Input, old: bytes, new: bytes) -> list[str]:
    """Sentences for `why`, about two states that differ."""
    kind, name = (Kind.LISTING, os.path.dirname(input.name)) if input.kind is Kind.SOME_NAMES else input
    if kind in (Kind.WORKING_FOLDER, Kind.SOURCE_FOLDER):
        what = "the worker's working folder" if kind is Kind.WORKING_FOLDER else "the folder of its code"
        return [f"{what}, from which it may find its files, is now `{_shown(os.fsdecode(new))}`"]
    if old.startswith(_LISTING) and new.startswith(_LISTING):
        before, after = (set(os.fsdecode(state).split("\0")[1:]) - {""} for state in (old, new))
        folder = name if kind is Kind.LISTING else ""
        return [
            f"file `{_shown(os.path.join(folder, entry))}` {'is new' if entry in after else 'is gone'}"
            for entry in sorted(before ^ after)
        ]
    noun = _NOUNS.get(kind, "file")
    return [f"{noun} `{_shown(name)}` {'is new' if old == ABSENT else 'is gone' if new == ABSENT else 'changed'}"]


def _shown(path: str) -> str:
    """A name that isn't UTF-8 can't be stored as text."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _contents(path: str) -> bytes:
    stamp = stamp_of(path)
    if stamp is None or stamp.size > MAX_HASHED_BYTES:
        return _stamp(path)
    state = digest(path, stamp)
    if is_database(stamp):
        for journal, its_stamp in _journals(path):
            state += digest(journal, its_stamp)
    return state


def _stamp(path: str) -> bytes:
    if (stamp := stamp_of(path)) is None:
        return _presence(path)
    # The device is left out, since each host numbers a shared disk differently.
    return repr([stamp[1:], *(its_stamp[1:] for _, its_stamp in _journals(path))]).encode()


def _journals(path: str) -> list[tuple[str, Stamp]]:
    """SQLite and DuckDB keep a database's latest changes in a second file. An empty one is the same as none."""
    paths = [os.path.realpath(path) + suffix for suffix in ("-wal", ".wal")]
    return [(each, stamp) for each in paths if (stamp := stamp_of(each)) and stamp.size]


def _presence(path: str) -> bytes:
    mode = os.lstat(path).st_mode
    if not stat.S_ISLNK(mode):
        return b"type %o" % stat.S_IFMT(mode)
    target = os.stat(path).st_mode if os.path.exists(path) else 0
    return b"type %o through %b" % (stat.S_IFMT(target), os.fsencode(os.readlink(path)))


def _metadata(path: str) -> bytes:
    status = os.stat(path)
    return b"%o %d %d" % (status.st_mode, status.st_size, status.st_mtime_ns)


def _listing(path: str, wanted: Callable[[str], object] = bool) -> bytes:
    with os.scandir(path) as entries:
        kept = (entry for entry in entries if wanted(entry.name) and not is_clutter(entry.path))
        return _names(entry.name + "/" * entry.is_dir() for entry in kept)


def _some_names(name: str) -> bytes:
    return _listing(os.path.dirname(name), _filter_of(name))


def _matches(absolute_pattern: str) -> bytes:
    return _names(patterns.matches(absolute_pattern, "/", MAX_FILES + 1))


def _names(names: Iterable[str]) -> bytes:
    """A short list is kept whole, so that `why` can say which file came or went."""
    joined = os.fsencode("\0".join(sorted(names)))
    return _LISTING + joined if len(joined) <= _MAX_LISTED_BYTES else sha256(joined).digest()


_READERS: dict[Kind, Callable[[str], bytes]] = {
    Kind.CONTENTS: _contents,
    Kind.STAMP: _stamp,
    Kind.PRESENCE: _presence,
    Kind.METADATA: _metadata,
    Kind.LISTING: _listing,
    Kind.MATCHES: _matches,
    Kind.SOME_NAMES: _some_names,
}
