"""Telling the user's files and code from those of libraries, Python and Headrace."""

import os
import re
import sys
from collections.abc import Callable
from enum import Enum, auto
from functools import lru_cache
from typing import Any, TypeVar

from headrace_broker.sqlite.database import is_store_file
from headrace_core.failures import OWN_PACKAGES
from headrace_worker.files import scratch

T = TypeVar("T")

_STANDARD_LIBRARY = "|".join(re.escape(os.path.dirname(file)) for file in (os.__file__, os.path.realpath(os.__file__)))
_INSTALLED = re.compile(rf"/(?:site|dist)-packages(?:/|$)|^(?:{_STANDARD_LIBRARY})(?:/|$)")
_SYSTEM = re.compile(r"/(?:proc|sys|dev(?!/shm/))(?:/|$)|/usr/share/zoneinfo/|/etc/ssl/certs/")


class Author(Enum):
    USER = auto()
    LIBRARY = auto()
    PYTHON = auto()
    HEADRACE = auto()


@lru_cache(maxsize=8192)
def author(file: str, module: str) -> Author:
    """Whose code a frame runs."""
    package = module.partition(".")[0]
    if package in OWN_PACKAGES:
        return Author.HEADRACE
    if package in sys.stdlib_module_names and (file.startswith("<") or is_installed(file)):
        return Author.PYTHON
    return Author.LIBRARY if is_installed(file) else Author.USER


def call_for_user(fn: Callable[..., T], *args: Any) -> T:
    """Call `fn` from a frame that counts as the user's code.

    A pool's thread that runs `path.read_text` for an action has no other such frame, and its read would be ignored.
    """
    return fn(*args)


def is_installed(real_path: str) -> bool:
    return bool(_INSTALLED.search(real_path))


def is_excluded(real_path: str) -> bool:
    """Installed libraries count by version, and a workspace by its declared reads."""
    return is_installed(real_path) or bool(_SYSTEM.match(real_path)) or is_clutter(real_path)


def is_in_cache_folder(absolute: str) -> bool:
    """Whether it is where libraries keep their caches."""
    folders = (os.environ.get("XDG_CACHE_HOME") or "~/.cache", "~/Library/Caches")
    return absolute.startswith(tuple(os.path.join(os.path.expanduser(folder), "") for folder in folders))


def is_clutter(path: str) -> bool:
    """Whether Python, SQLite or Headrace keeps it for its own use. Such files come and go among the user's."""
    if scratch.PREFIX in path or "/__pycache__" in path:
        return True
    if path.endswith(("-shm", "-wal", "-journal")) and os.path.isfile(path.rpartition("-")[0]):
        return True  # It counts as part of its database.
    return is_store_file(path)
