"""Holds starts back until `transaction.atomic` commits."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from asgiref.sync import sync_to_async
from django.db import connections, transaction

from headrace.django.commit_hooks import CommitHooks
from headrace.store.transactions import Send
from headrace_core.errors import HeadraceError

T = TypeVar("T")


class DjangoTransactions:
    def __init__(self) -> None:
        self._engines = 0
        self._patches = ExitStack()

    def is_open(self) -> bool:
        return bool(self._open_connections())

    def on_commit(self, send: Send) -> None:
        """With transactions open on several databases, it waits for them all."""
        waiting = {connection.alias for connection in self._open_connections()}
        for alias in waiting:
            CommitHooks.of(connections[alias]).add(waiting, send)

    def in_callers_thread(self, fn: Callable[[], T]) -> Awaitable[T]:
        return sync_to_async(fn)()

    @contextmanager
    def under_test(self) -> Iterator[None]:
        """A test's own transaction never commits, so the outermost block inside it counts as the one that does."""
        from unittest import mock

        leave = transaction.Atomic.__exit__

        def leave_and_send(block: transaction.Atomic, *how: Any) -> None:
            leave(block, *how)
            connection: Any = transaction.get_connection(block.using)
            if connection.in_atomic_block and not connection.needs_rollback and not self._holds(connection):
                CommitHooks.of(connection).send()

        if not self._engines:
            self._patches.enter_context(mock.patch.object(transaction.Atomic, "__exit__", leave_and_send))
        self._engines += 1
        try:
            yield
        finally:
            self._engines -= 1
            if not self._engines:
                self._patches.close()

    def _open_connections(self) -> list[Any]:
        in_use = connections.all(initialized_only=True)
        if manual := next(filter(_is_manual, in_use), None):
            raise _manual_transaction(manual.alias)
        return [each for each in in_use if each.in_atomic_block and self._holds(each)]

    def _holds(self, connection: Any) -> bool:
        return not self._engines or not all(block._from_testcase for block in connection.atomic_blocks)


def _is_manual(connection: Any) -> bool:
    """`atomic` turns autocommit off too, but then it commits on exit. A closed connection's flags mean nothing."""
    if connection.in_atomic_block:
        return not connection.commit_on_exit
    return connection.connection is not None and not connection.autocommit


def _manual_transaction(alias: str) -> HeadraceError:
    return HeadraceError(
        "manual_transaction",
        f"Autocommit is off on the database {alias!r}, and Django runs no commit hook at a manual `commit()`. So this "
        "could neither wait for your commit nor be undone by your rollback. Use `transaction.atomic` with autocommit "
        "on, or make this call after `set_autocommit(True)`.",
    )
