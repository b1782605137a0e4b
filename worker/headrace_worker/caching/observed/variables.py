"""Noticing the environment variables that libraries read. No audit event tells, so `os.environ` is wrapped."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from headrace_worker.caching.observed.recording import observe_variable, running, this_thread, unobserved

_FORWARDERS = {"os", "collections.abc", "_collections_abc"}
"""The modules through which `getenv`, `get` and `in` reach the lookup."""


class _Listing(threading.local):
    """The names that this thread last got by iterating.

    Copying the environment looks up every one of them. If those counted, a result would depend on the host's name and
    all the rest, and no two workers could share it.
    """

    def __init__(self) -> None:
        self.names: dict[int, object] = {}


def install(counts: Callable[[FrameType], bool]) -> None:
    """`counts` is given the frame that reads a variable."""
    kind: Any = type(os.environ)
    look_up, iterate, listing = kind.__getitem__, kind.__iter__, _Listing()

    def observed_look_up(environment: object, name: Any) -> Any:
        if running and not this_thread.unobserved and isinstance(name, str | bytes) and id(name) not in listing.names:
            frame = sys._getframe(1)
            while frame.f_back and frame.f_globals.get("__name__") in _FORWARDERS:
                frame = frame.f_back
            with unobserved():
                counted = counts(frame)
            if counted:
                observe_variable(os.fsdecode(name))
        return look_up(environment, name)

    def observed_iterate(environment: object) -> Iterator[object]:
        listing.names = {id(name): name for name in iterate(environment)}
        return iter(listing.names.values())

    kind.__getitem__, kind.__iter__ = observed_look_up, observed_iterate
