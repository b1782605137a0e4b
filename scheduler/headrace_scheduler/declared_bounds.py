"""The bounds that this scheduler's code declares for limits, by semaphore."""

from collections.abc import Collection

from headrace_core.flow.declarations.registry import Registry
from headrace_core.flow.graph import AGENTS, LimitSpec
from headrace_core.records import Semaphore
from headrace_scheduler.machine.bounds import Bound


class DeclaredBounds:
    def __init__(self, app: Registry) -> None:
        self._app = app
        self._actions = -1
        """How many the app had when the table was made. A test may declare more while its engine runs."""
        self._table: dict[tuple[str, bool], set[Bound]] = {}

    def __call__(self, semaphore: str) -> Collection[Bound]:
        """Actions that share a name may give several. A bound for each key says nothing of a total, nor the reverse."""
        if self._actions != len(self._app.actions):
            self._read()
        limit, newline, key = semaphore.partition("\n")
        return self._table.get((limit + newline, bool(key)), ())

    def _read(self) -> None:
        actions = list(self._app.actions.values())
        self._actions, self._table = len(actions), {}
        limits = [limit.packed() for action in actions for limit in action.limits]
        for limit in (*limits, LimitSpec(AGENTS, self._app.max_agents)):
            if limit.concurrency:
                self._add(Semaphore("limit", limit.name), limit.keyed, Bound(limit.concurrency))
            if limit.rate:
                self._add(Semaphore("rate", limit.name), limit.keyed, Bound(limit.rate, limit.per))

    def _add(self, semaphore: Semaphore, keyed: bool, bound: Bound) -> None:
        self._table.setdefault((semaphore.id, keyed), set()).add(bound)
