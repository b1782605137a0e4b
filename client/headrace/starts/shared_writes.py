"""Lets threads that start runs at the same moment share one write to the store."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from os import getpid
from typing import Generic, TypeVar

from headrace_core.errors import is_outage

T = TypeVar("T")
R = TypeVar("R")

_FEWEST_SHARING = 3
"""Two threads are faster apart: one prepares its start while the other waits for the store."""
_MOST_SHARING = 64
_GATHER_SECONDS = 0.001
"""The longest that a group waits to become due."""
_WAIT_SECONDS = 1.0
"""How long a thread relies on another's write before it makes its own."""


class _Group(Generic[T, R]):
    __slots__ = ("answers", "asleep", "is_over", "starts", "writer")

    def __init__(self) -> None:
        self.starts: list[T] = []
        self.answers: Sequence[R] | None = None
        self.asleep: dict[int, threading.Lock] = {}
        """By place, a lock that is held until that thread is to go on. An `Event` is far slower."""
        self.writer = -1
        """The place of the thread that makes the write, once the group is closed."""
        self.is_over = False
        """Whether the write has returned or raised."""

    def leave(self, place: int) -> None:
        """Once the write is over, each thread wakes one more. Woken together, they would only fight over the GIL."""
        self.asleep.pop(place, None)
        if self.is_over and self.asleep:
            with suppress(KeyError):
                self.asleep.popitem()[1].release()


class SharedWrites(Generic[T, R]):
    """Threads gather in a group, which is due once it has half of those that are writing.

    So one half prepares its starts while the store works on the other's. The thread whose arrival makes the group due
    writes it, since that one is awake. A group never waits long, so sharing costs little on a slow network.

    Leave to `write` all the work that needn't be done in the caller's thread. The same code runs much faster in one
    thread's loop than in several threads that have each just woken, on either core.
    """

    def __init__(
        self, write: Callable[[list[T]], Sequence[R]], again: Callable[[list[T]], Sequence[R]] | None = None
    ) -> None:
        """`write` stores some starts, and gives an answer for each. It must be safe to repeat.

        `again` takes its place for a start that another thread has tried to write, or is still trying to.
        """
        self._write, self._again = write, again or write
        self._reset()

    def _reset(self) -> None:
        self._writers: set[int] = set()
        self._lock = threading.Lock()
        self._open: _Group[T, R] | None = None
        self._pid = getpid()

    def write(self, start: T) -> R:
        """A thread writes by itself if few others are writing."""
        if self._pid != getpid():  # The threads that were sharing a write didn't survive the fork.
            self._reset()
        thread, writers = threading.get_ident(), self._writers
        try:
            writers.add(thread)
            return self._write([start])[0] if len(writers) < _FEWEST_SHARING else self._share(start)
        finally:
            writers.discard(thread)
            group = self._open
            if group and self._is_due(group) and self._close(group, 0) and (first := group.asleep.get(0)):
                first.release()

    def _is_due(self, group: _Group[T, R]) -> bool:
        size = len(group.starts)
        return 2 * size >= len(self._writers) or size == _MOST_SHARING

    def _share(self, start: T) -> R:
        asleep = threading.Lock()
        asleep.acquire()
        with self._lock:
            group = self._open or _Group()
            place = len(group.starts)
            group.asleep[place] = asleep
            group.starts.append(start)
            if self._is_due(group):
                self._open, group.writer = None, place
            else:
                self._open = group
        try:
            if group.writer != place and not asleep.acquire(True, _WAIT_SECONDS if place else _GATHER_SECONDS):
                self._close(group, place)
                if place == 0 != group.writer:
                    asleep.acquire(True, _WAIT_SECONDS)
            if group.writer == place:
                self._write_group(group)
        finally:
            group.leave(place)
        if group.answers is None:  # The shared write failed or is stuck.
            return self._again([start])[0]
        return group.answers[place]

    def _write_group(self, group: _Group[T, R]) -> None:
        try:
            group.answers = self._write(group.starts)
        except Exception as error:  # If one start is to blame, its own thread will find that out.
            if is_outage(error):
                raise
        finally:
            group.is_over = True

    def _close(self, group: _Group[T, R], writer: int) -> bool:
        """Tells whether it was still open."""
        with self._lock:
            if was_open := self._open is group:
                self._open, group.writer = None, writer
            return was_open
