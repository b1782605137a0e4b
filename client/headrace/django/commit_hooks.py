"""Our hooks in a Django connection's `run_on_commit`, and the two places where Django's care of hooks falls short.

Django knows only the savepoints that `atomic` made, so a hook outlives a rollback to any other. And when a hook raises,
Django drops those after it, although their rows are committed.
"""

from collections.abc import Callable
from typing import Any

from headrace.store.transactions import Send
from headrace_core.errors import HeadraceError


class CommitHooks:
    """It wraps three methods of one connection object."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._added = 0
        self._added_before: dict[str, int] = {}
        """By savepoint, how many hooks had been added when it was made. One that isn't here is older than them all."""
        self._savepoint, connection.savepoint = connection.savepoint, self._make_savepoint
        self._rollback, connection.savepoint_rollback = connection.savepoint_rollback, self._roll_back_to
        run_all = connection.run_and_clear_commit_hooks
        connection.run_and_clear_commit_hooks = lambda: self._run(run_all)

    @classmethod
    def of(cls, connection: Any) -> "CommitHooks":
        hooks: CommitHooks = vars(connection).get("headrace_hooks") or cls(connection)
        connection.headrace_hooks = hooks
        return hooks

    def add(self, waiting: set[str], send: Send) -> None:
        """`waiting` has the aliases of the databases that have yet to commit. The last of them sends."""
        self._added += 1
        self._connection.on_commit(_Hook(self._connection.alias, self._added, waiting, send))

    def send(self) -> None:
        """Call our hooks as if the transaction had committed, and leave the others."""
        self._run(lambda: None)

    def _run(self, run_all: Callable[[], None]) -> None:
        """The store's failure is raised last, so that it keeps none of the project's own hooks from running."""
        hooks = [hook for _, hook, _ in self._connection.run_on_commit if isinstance(hook, _Hook)]
        failures: list[HeadraceError] = []
        for hook in hooks:
            hook.failures = failures
        try:
            run_all()
        except Exception:
            if not self._connection.in_atomic_block:
                _finish(hooks, failures)
            raise
        _finish(hooks, failures)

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
            entries[:] = [each for each in entries if not (isinstance(each[1], _Hook) and each[1].number > kept)]


class _Hook:
    """One database's part in a send. It acts only once, however often it is called."""

    def __init__(self, alias: str, number: int, waiting: set[str], send: Send) -> None:
        self._alias = alias
        self.number = number
        self._waiting = waiting
        self._send = send
        self.failures: list[HeadraceError] | None = None
        """Shared by the hooks of one commit. `None` if one of Django's test tools calls the hook by itself."""

    def __call__(self) -> None:
        if self._alias not in self._waiting:
            return
        self._waiting.remove(self._alias)
        if not self._waiting and (error := self._send(self.failures[-1] if self.failures else None)):
            if self.failures is None:
                raise error
            self.failures[:] = [error]


def _finish(hooks: list[_Hook], failures: list[HeadraceError]) -> None:
    for hook in hooks:
        hook()
    if failures:
        raise failures[-1]
