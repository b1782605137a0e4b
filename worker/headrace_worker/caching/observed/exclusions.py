"""The files that no result is taken to depend on."""

import os
import re

from headrace_broker.sqlite.database import is_store_file
from headrace_worker.files import scratch

_STANDARD_LIBRARY = "|".join(re.escape(os.path.dirname(file)) for file in (os.__file__, os.path.realpath(os.__file__)))
_INSTALLED = re.compile(rf"/(?:site|dist)-packages(?:/|$)|^(?:{_STANDARD_LIBRARY})(?:/|$)")
_SYSTEM = re.compile(r"/(?:proc|sys|dev(?!/shm/))(?:/|$)|/usr/share/zoneinfo/|/etc/ssl/certs/")


def is_installed(real_path: str) -> bool:
    return bool(_INSTALLED.search(real_path))


def is_excluded(real_path: str) -> bool:
    """Installed libraries count by version, and a workspace by its declared reads."""
    return is_installed(real_path) or bool(_SYSTEM.match(real_path)) or is_clutter(real_path)


def is_clutter(path: str) -> bool:
    """Whether Python, SQLite or Headrace keeps it for its own use. Such files come and go among the user's."""
    if scratch.PREFIX in path or "/__pycache__" in path:
        return True
    if path.endswith(("-shm", "-wal", "-journal")) and os.path.isfile(path.rpartition("-")[0]):
        return True  # It counts as part of its database.
    return is_store_file(path)
