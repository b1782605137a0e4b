"""Holds starts back until `transaction.atomic` commits."""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, TypeVar

from asgiref.sync import sync_to_async
from django.db import connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from headrace.django.commit_hooks import CommitHooks, Waiting, committed_alias
from headrace.store.outages import current_attempt
from headrace.store.transactions import Held
from headrace_core.errors import HeadraceError

T = TypeVar("T")

_OF_ATTEMPT = "headrace attempt"
"""Marks a hook that an attempt registered under a test engine. It goes among the ids of the hook's savepoints."""


class DjangoTransactions:
    def __init__(self) -> None:
        self._engines = 0
        self._patches = ExitStack()

    def is_open(self) -> bool:
        return bool(self._open_connections())

    def on_commit(self, held: Held) -> None:
        """With transactions open on several databases, it waits for them all."""
        in_transaction = self._open_connections()
        waiting = Waiting(held, {connection.alias for connection in in_transaction})
        for connection in in_transaction:
            CommitHooks.of(connection).add(waiting)

    def block_in_hook(self) -> AbstractContextManager[object] | None:
        alias = committed_alias.get()
        return transaction.atomic(alias) if alias and not self.is_open() else None

    def held(self, schedule: str | None = None) -> list[Held]:
        """What any of its databases has rolled back will never be sent."""
        in_transaction = (each for each in connections.all(initialized_only=True) if each.in_atomic_block)
        hooks = Counter(each for one in in_transaction for each in CommitHooks.of(one).waiting(schedule))
        due = (each for each, count in hooks.items() if count == len(each.aliases))
        return [each.held for each in sorted(due, key=lambda each: each.number)]

    def in_callers_thread(self, fn: Callable[[], T]) -> Awaitable[T]:
        return sync_to_async(fn)()

    @contextmanager
    def under_test(self) -> Iterator[None]:
        """A test's own transaction never commits, so the outermost block inside it counts as the one that does."""
        from unittest import mock

        leave, register = transaction.Atomic.__exit__, BaseDatabaseWrapper.on_commit

        def leave_and_commit(block: transaction.Atomic, *how: Any) -> None:
            leave(block, *how)
            self._commit_in_test(transaction.get_connection(block.using))

        def register_and_mark(connection: Any, func: Callable[[], object], robust: bool = False) -> None:
            register(connection, func, robust)
            if connection.in_atomic_block and current_attempt():
                connection.run_on_commit[-1][0].add(_OF_ATTEMPT)
                self._commit_in_test(connection)

        if not self._engines:
            self._patches.enter_context(mock.patch.object(transaction.Atomic, "__exit__", leave_and_commit))
            self._patches.enter_context(mock.patch.object(BaseDatabaseWrapper, "on_commit", register_and_mark))
        self._engines += 1
        try:
            yield
        finally:
            self._engines -= 1
            if not self._engines:
                self._patches.close()

    def _commit_in_test(self, connection: Any) -> None:
        """If only the test's transaction is open, send the starts and run the attempts' hooks, but not the test's."""
        if not connection.in_atomic_block or connection.needs_rollback or self._holds(connection):
            return
        try:
            CommitHooks.of(connection).send()
        finally:
            _run_hooks_of_attempts(connection)

    def _open_connections(self) -> list[Any]:
        in_use = connections.all(initialized_only=True)
        if manual := next(filter(_is_manual, in_use), None):
            raise _manual_transaction(manual.alias)
        return [each for each in in_use if each.in_atomic_block and self._holds(each)]

    def _holds(self, connection: Any) -> bool:
        return not self._engines or not all(block._from_testcase for block in connection.atomic_blocks)


def _run_hooks_of_attempts(connection: Any) -> None:
    """As at a commit, a hook that raises drops those after it, unless it is robust."""
    entries = connection.run_on_commit
    due = [each for each in entries if _OF_ATTEMPT in each[0]]
    entries[:] = [each for each in entries if _OF_ATTEMPT not in each[0]]
    for _, hook, robust in due:
        try:
            hook()
        except Exception:
            if not robust:
                raise
            logging.getLogger("django.db.backends.base").exception("The robust commit hook %r failed.", hook)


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
