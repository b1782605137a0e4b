"""A working directory of its own for an attempt that calls `os.chdir`.

Threads share one working directory, but Linux lets a thread detach its own. A thread that has done so is in the
attempt's directory only while it runs that attempt's code. Where the system refuses (macOS, and Docker's default
seccomp profile), the whole process moves, for one attempt at a time, and moves back when that attempt ends.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from headrace_core.errors import HeadraceError
from headrace_core.logs import logger

_CLONE_FS = 0x200
_moving_the_process = threading.Lock()


class _ThreadState(threading.local):
    directory: "Directory | None" = None
    """The one that this thread is in."""
    entered_at = ""


_thread = _ThreadState()


class Directory:
    """Made just before an attempt's first `chdir`."""

    def __init__(self, action: str, *, may_wait: bool) -> None:
        self.private = detach_thread()
        """Whether the attempt moves only its own threads."""
        if not self.private:
            _take_turn(action, may_wait)
        self._home = self._path = current() or "/"

    def enter(self) -> bool:
        """Move this thread to the attempt's directory. Tells whether it must `leave` afterwards."""
        if not self.private or _thread.directory is self:
            return False
        detach_thread()  # Again each time, since the threads that this one has started share its directory.
        _thread.directory, _thread.entered_at = self, self._path
        with suppress(OSError):
            os.chdir(self._path)
        return True

    def leave(self) -> None:
        """Note where this thread has got to, and move it back."""
        if _thread.directory is self:
            if (here := current()) and here != _thread.entered_at:
                self._path = here
            self._go_home()
            _thread.directory = None

    def close(self) -> None:
        self.leave()
        if not self.private:
            self._go_home()
            _moving_the_process.release()

    def _go_home(self) -> None:
        with suppress(OSError):
            os.chdir(self._home)


def current() -> str | None:
    """`None` if it has been deleted."""
    with suppress(OSError):
        return os.getcwd()
    return None


@contextmanager
def stepped_out() -> Iterator[None]:
    """Leave the attempt's directory meanwhile. A new thread begins in the directory of the one that starts it."""
    if directory := _thread.directory:
        directory.leave()
    try:
        yield
    finally:
        if directory:
            directory.enter()


@contextmanager
def restored() -> Iterator[None]:
    """Put the process's directory back afterwards. Enough where attempts run one at a time."""
    before = current()
    try:
        yield
    finally:
        if before and current() != before:
            with suppress(OSError):
                os.chdir(before)


def detach_thread() -> bool:
    return sys.platform == "linux" and not ctypes.CDLL(None).unshare(_CLONE_FS)


def _take_turn(action: str, may_wait: bool) -> None:
    if not _moving_the_process.acquire(may_wait):
        raise HeadraceError(
            "directory_in_use",
            f"Action {action!r} calls os.chdir, but another attempt has changed the working directory, and on this "
            "system all attempts share one. Use absolute paths, and give subprocesses `cwd=`.",
        )
    logger().warning("os.chdir moves every running attempt on this system; use absolute paths", action=action)
