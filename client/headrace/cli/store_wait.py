"""A starting service waits for a store that may be restarting, but not for one that it has been given wrongly."""

import errno
import os
import time
from collections.abc import Callable
from typing import TypeVar

from headrace_core.backoff import Backoff
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.logs import logger

T = TypeVar("T")

_CLOSED_SECONDS = 5.0
"""Short, since a wrong port looks the same as a server that is between two processes."""
_CLOSED = tuple(map(os.strerror, (errno.ECONNREFUSED, errno.ECONNRESET, errno.ENOENT)))
_RECOVERING_SECONDS = 300.0
_RECOVERING = ("is loading the dataset", "CLUSTERDOWN", "MASTERDOWN")


def once_up(connect: Callable[[], T]) -> T:
    began, backoff = time.monotonic(), Backoff(0.05, 0.5)
    while True:
        try:
            return connect()
        except HeadraceError as error:
            if time.monotonic() - began >= _patience(error):
                raise
            if not backoff.pause:
                logger().warning("waiting for the store", error=error.message)
        time.sleep(backoff.next())


def _patience(error: HeadraceError) -> float:
    """Seconds. Every outage has one code, so only the words of the server or the system tell them apart."""
    if not is_outage(error):
        return 0
    if any(words in error.message for words in _RECOVERING):
        return _RECOVERING_SECONDS
    return _CLOSED_SECONDS if any(words in error.message for words in _CLOSED) else 0
