"""Replaces Django's stale and broken database connections around each attempt, as Django does around each request.

Django keeps a connection for each thread. A plain action uses its own thread's. An async one reaches the ORM through
`sync_to_async`, which is pointed at one of a few shared threads, so thousands of coroutines need few connections.
"""

import asyncio
import os
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

T = TypeVar("T")

SHARED_THREADS = 8


def is_set_up() -> bool:
    """It imports nothing, so an app without Django pays for one look-up."""
    return "django.db" in sys.modules and bool(getattr(getattr(sys.modules.get("django.apps"), "apps", 0), "ready", 0))


@contextmanager
def in_this_thread() -> Iterator[None]:
    """For an attempt, or a part of one, that has the thread to itself."""
    _refresh()
    try:
        yield
    finally:
        _release()


@contextmanager
def in_shared_thread() -> Iterator[None]:
    """For an attempt's calls through `sync_to_async`. One that makes none takes no thread."""
    from asgiref.sync import SyncToAsync, ThreadSensitiveContext

    context, lease = ThreadSensitiveContext(), _Lease()
    SyncToAsync.context_to_thread_executor[context] = lease
    SyncToAsync.thread_sensitive_context.set(context)  # It ends with the attempt's own context variables.
    try:
        yield
    finally:
        lease.end()


def wait_with_own_connections(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine whose queries use this thread's connections, and so are inside the transaction of a test."""
    from asgiref.sync import async_to_sync

    async def awaiting(pool: ThreadPoolExecutor) -> T:
        loop: Any = asyncio.get_running_loop()  # It is the test's own loop, if the test has one.
        usual, loop._default_executor = loop._default_executor, pool
        try:
            return await coroutine
        finally:
            loop._default_executor = usual

    with _pool_in_test_transaction() as pool:
        return async_to_sync(awaiting)(pool)


@contextmanager
def _pool_in_test_transaction() -> Iterator[ThreadPoolExecutor]:
    """For `asyncio.to_thread`. Its threads borrow the test's connections, as the thread of Django's live server can."""
    from django.db import connections

    lent = [each for each in _connections() if any(block._from_testcase for block in each.atomic_blocks)]

    def borrow() -> None:
        for connection in lent:
            connections[connection.alias] = connection

    with ExitStack() as stack:
        for connection in lent:
            connection.inc_thread_sharing()
            stack.callback(connection.dec_thread_sharing)
        yield stack.enter_context(ThreadPoolExecutor(initializer=borrow))


def _connections() -> list[Any]:
    from django.db import connections

    return list(connections.all(initialized_only=True))


def have_pools_test() -> None:
    """A pool tests its connections itself, if it is asked to before it is made. So call this before any query."""
    from django.db import connections

    for settings in connections.settings.values():
        if settings["OPTIONS"].get("pool"):
            settings["CONN_HEALTH_CHECKS"] = True


def _refresh(*, alone: bool = True) -> None:
    """Have each connection tested before its next query, so that one that died while idle fails no attempt."""
    have_pools_test()
    for connection in _connections():
        if alone:
            _close_if_stale(connection)
        connection.health_check_enabled, connection.health_check_done = True, False


def _release() -> None:
    from django.db import connections

    for connection in _connections():
        connection.queries_log.clear()
        if connection.in_atomic_block:  # The attempt left a transaction open, which would swallow later writes.
            with suppress(Exception):
                connection.close()
            del connections[connection.alias]
        else:
            _close_if_stale(connection)


def _close_if_stale(connection: Any) -> None:
    with suppress(Exception):  # Django forgets a connection even if closing it fails.
        connection.close_if_unusable_or_obsolete()


class _SharedThread:
    def __init__(self) -> None:
        self.executor = ThreadPoolExecutor(1, "headrace-django")
        self.leases = 0
        """How many attempts use it. Each counts until the thread gets to its end, so a stuck thread is chosen last."""
        self._users = 0

    def enter(self) -> None:
        self._users += 1
        _refresh(alone=self._users == 1)

    def leave(self) -> None:
        """Only the last to leave closes anything, since another attempt may have a cursor open."""
        self._users -= 1
        if not self._users:
            _release()
        with _lock:
            self.leases -= 1


class _Lease(Executor):
    """One attempt's use of a shared thread, which is chosen at its first call."""

    def __init__(self) -> None:
        self._thread: _SharedThread | None = None
        self._ended = False

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> "Future[T]":
        with _lock:
            if (thread := self._thread) is None:
                thread = self._thread = min(_threads, key=lambda each: each.leases)
                thread.leases += 1
                thread.executor.submit(thread.enter)
            future = thread.executor.submit(fn, *args, **kwargs)
        if self._ended:  # The caller is a task that has outlived its attempt.
            self.end()
        return future

    def end(self) -> None:
        with _lock:
            thread, self._thread, self._ended = self._thread, None, True
            if thread:
                with suppress(RuntimeError):  # The interpreter is exiting.
                    thread.executor.submit(thread.leave)


def _start_afresh() -> None:
    global _lock, _threads
    _lock, _threads = threading.Lock(), [_SharedThread() for _ in range(SHARED_THREADS)]


_lock: threading.Lock
_threads: list[_SharedThread]
_start_afresh()
os.register_at_fork(after_in_child=_start_afresh)
