"""Our hooks in a Django connection's `run_on_commit`, and the places where Django's care of hooks falls short.

Django knows only the savepoints that `atomic` made, so a hook outlives a rollback to any other. And when a hook raises,
Django drops those after it, although their rows are committed. Nor has it a hook just before a commit, which is when
the outbox is written.
"""

import weakref
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from django.db import Error

from headrace.starts.commit import Commit, send_alone
from headrace.store.transactions import Held

committed_alias: ContextVar[str | None] = ContextVar("committed_alias", default=None)
"""The database whose commit hooks are running."""
_numbers = count(1)


@dataclass(eq=False)
class Waiting:
    held: Held
    aliases: set[str]
    """Of the databases that have yet to commit. The last of them sends."""
    number: int = field(default_factory=lambda: next(_numbers))


class CommitHooks:
    """It wraps four methods of one connection object."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._added = 0
        """The number of the latest hook."""
        self._of_schedules: dict[str, list[weakref.ref[_Hook]]] = {}
        """By name. Only `run_on_commit` keeps a hook alive, so those that were rolled back are dead."""
        self._added_before: dict[str, int] = {}
        """By savepoint, what `_added` was when it was made. One that isn't here is older than them all."""
        self._savepoint, connection.savepoint = connection.savepoint, self._make_savepoint
        self._rollback, connection.savepoint_rollback = connection.savepoint_rollback, self._roll_back_to
        self._commit, connection.commit = connection.commit, self._write_and_commit
        run_all = connection.run_and_clear_commit_hooks
        connection.run_and_clear_commit_hooks = lambda: self._run_committed(run_all)

    @classmethod
    def of(cls, connection: Any) -> "CommitHooks":
        hooks: CommitHooks = vars(connection).get("headrace_hooks") or cls(connection)
        connection.headrace_hooks = hooks
        return hooks

    def add(self, waiting: Waiting) -> None:
        if not self._connection.run_on_commit:
            self._of_schedules.clear()
        self._added = waiting.number
        self._connection.on_commit(hook := _Hook(self._connection.alias, waiting))
        if name := waiting.held.schedule:
            self._of_schedules.setdefault(name, []).append(weakref.ref(hook))

    def waiting(self, schedule: str | None) -> list[Waiting]:
        hooks = self._hooks() if schedule is None else [ref() for ref in self._of_schedules.get(schedule, ())]
        return [hook.waiting for hook in hooks if hook and hook.is_due]

    def _hooks(self) -> "list[_Hook]":
        return [hook for _, hook, _ in self._connection.run_on_commit if isinstance(hook, _Hook)]

    def send(self) -> None:
        """Call our hooks as if the transaction had committed, and leave the others."""
        self._run(lambda: None)

    def _write_and_commit(self) -> None:
        """Of several databases, the last to commit gets the rows, since it decides whether they are sent."""
        connection = self._connection
        if not connection.in_atomic_block and (hooks := self._hooks()):
            hooks[0].commit = commit = Commit()
            last = {connection.alias}
            try:
                commit.write((hook.waiting.held for hook in hooks if hook.waiting.aliases == last), connection.alias)
            except BaseException:  # `atomic` would roll back only for a `DatabaseError`.
                with suppress(Error):
                    connection.rollback()
                raise
        self._commit()

    def _run_committed(self, run_all: Callable[[], None]) -> None:
        token = committed_alias.set(self._connection.alias)
        try:
            self._run(run_all)
        finally:
            committed_alias.reset(token)

    def _run(self, run_all: Callable[[], None]) -> None:
        """The store's failure is raised last, so that it keeps none of the project's own hooks from running."""
        if not (hooks := self._hooks()):
            run_all()
            return
        commit = hooks[0].commit if not self._connection.in_atomic_block and hooks[0].commit else Commit()
        for hook in hooks:
            hook.commit, hook.is_last = commit, hook is hooks[-1]
        try:
            run_all()
        except Exception:
            if not self._connection.in_atomic_block:
                _finish(hooks, commit)
            raise
        _finish(hooks, commit)

    def _make_savepoint(self) -> str | None:
        if not self._connection.run_on_commit:
            self._added_before.clear()
        sid: str | None = self._savepoint()
        if sid:
            self._added_before[sid] = self._added
        return sid

    def _roll_back_to(self, sid: str | None) -> None:
        self._rollback(sid)
        if sid:
            kept, entries = self._added_before.get(sid, 0), self._connection.run_on_commit
            dropped = {id(hook) for hook in self._hooks() if hook.waiting.number > kept}
            entries[:] = [each for each in entries if id(each[1]) not in dropped]


class _Hook:
    """One database's part in a send. It acts only once, however often it is called."""

    def __init__(self, alias: str, waiting: Waiting) -> None:
        self._alias = alias
        self.waiting = waiting
        self.commit: Commit | None = None
        """Shared by the hooks of one commit. `None` if one of Django's test tools calls the hook by itself."""
        self.is_last = False

    @property
    def is_due(self) -> bool:
        return self._alias in self.waiting.aliases

    def __call__(self) -> None:
        if not self.is_due:
            return
        self.waiting.aliases.remove(self._alias)
        if not self.waiting.aliases:
            (self.commit.send if self.commit else send_alone)(self.waiting.held)
        if self.commit and self.is_last:  # The project's later hooks may take long, or use the handles.
            self.commit.settle()


def _finish(hooks: list[_Hook], commit: Commit) -> None:
    try:
        for hook in hooks:
            hook()
    finally:
        commit.finish()
