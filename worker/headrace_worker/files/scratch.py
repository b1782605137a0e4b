"""A process's own space on the local disk, which the next process removes if this one is killed."""

import atexit
import fcntl
import os
import shutil
import stat
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

PREFIX = "headrace-scratch-"
_homes: dict[int, Path] = {}
"""By process id, since a forked child needs its own."""
_making = threading.Lock()


def home() -> Path:
    """Private to the user, under `TMPDIR`. Its lock tells other processes that it is in use."""
    with _making:
        found = _homes.get(os.getpid())
        if found is None or not found.is_dir():
            sweep()
            # It gets the name that `sweep` looks for only once it is locked.
            draft = Path(tempfile.mkdtemp(prefix="headrace-new-")).resolve()
            fcntl.flock(os.open(draft, os.O_RDONLY), fcntl.LOCK_EX)
            found = _homes[os.getpid()] = draft.rename(draft.with_name(PREFIX + os.urandom(8).hex()))
        return found


def sweep() -> None:
    """Remove what this user's dead processes have left."""
    for folder in Path(tempfile.gettempdir()).glob(PREFIX + "*"):
        with suppress(OSError):
            handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                if os.fstat(handle).st_uid == os.getuid():
                    fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove_tree(folder)
            finally:
                os.close(handle)


def remove_tree(folder: Path) -> None:
    """Remove a folder, even if an action has made parts of it read-only. It never raises."""
    with suppress(OSError, RecursionError):
        shutil.rmtree(folder)
        return
    found = [] if folder.is_symlink() else [str(folder)]
    for directory in found:
        with suppress(OSError):
            os.chmod(directory, stat.S_IRWXU)
            for entry in list(os.scandir(directory)):
                if entry.is_dir(follow_symlinks=False):
                    found.append(entry.path)
                else:
                    os.unlink(entry.path)
    for directory in reversed(found):
        with suppress(OSError):
            os.rmdir(directory)


@atexit.register
def _leave() -> None:
    if found := _homes.get(os.getpid()):
        remove_tree(found)
