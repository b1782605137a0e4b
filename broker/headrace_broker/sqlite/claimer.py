"""Waiting for tasks and taking them."""

import json
import time
from collections.abc import Callable, Sequence

from headrace_broker.batch import CAUTIONS, PAUSED
from headrace_broker.sqlite.tables import Sql, Tables
from headrace_broker.sqlite.turns import WITH_TENANTS, claim_in_turns
from headrace_broker.store import Reporter
from headrace_core import names

# The best of each subqueue come from its index, so only those are sorted.
_BEST = """(
    SELECT t.rank, t.id, t.data FROM json_each(?) served CROSS JOIN $tasks t ON t.rowid IN (
        SELECT rowid FROM $tasks WHERE subqueue = served.value AND member IS NULL ORDER BY rank, id LIMIT ?
    )
    WHERE (SELECT lease_ends FROM $members WHERE member = ?) > ? ORDER BY t.rank, t.id LIMIT ?
)"""
_UNUSUAL = f"SELECT EXISTS ({WITH_TENANTS}), EXISTS (SELECT 1 FROM $scores WHERE name IN ('{PAUSED}', '{CAUTIONS}'))"


class SqliteClaimer:
    def __init__(self, tables: Tables, member: str, subqueues: Sequence[str]) -> None:
        self._tables = tables
        self._member = member
        self._subqueues = json.dumps(sorted(set(subqueues)))
        self._woken = False
        self.cautions: list[str] = []

    def claim(self, limit: int, timeout: float, first: Callable[[Reporter | None], None] | None = None) -> list[bytes]:
        if first:
            first(None)
        if limit <= 0:
            return []
        tasks = self._tables.database.wait_for("subqueues", lambda: self._take(limit), timeout, lambda: self._woken)
        self._woken = False
        return tasks

    def linger(self, blindly: float, watchfully: float) -> None:
        time.sleep(blindly)

    def wake(self) -> None:
        self._woken = True
        self._tables.database.notify("subqueues")

    def close(self) -> None:
        """There is nothing to free: claims belong to the member."""

    def _take(self, limit: int) -> list[bytes]:
        with self._tables.transaction("write") as sql:
            ((with_tenants, steered),) = sql.rows(_UNUSUAL)
            self.cautions = _cautions(sql) if steered else []
            subqueues = self._unpaused(sql) if steered else self._subqueues
            if with_tenants:
                alive = sql.value("SELECT lease_ends > ? FROM $members WHERE member = ?", sql.now, self._member)
                return claim_in_turns(sql, self._member, subqueues, limit) if alive else []
            best = sql.gather("rank, id, data", _BEST, subqueues, limit, self._member, sql.now, limit)
            sql.run_over("UPDATE $tasks SET member = ? WHERE id IN (@rows)", [task[1:2] for task in best], self._member)
        return [data for _, _, data in sorted(best, key=lambda task: (int(task[0]), task[1]))]

    def _unpaused(self, sql: Sql) -> str:
        paused = _members(sql, PAUSED)
        return json.dumps([name for name in json.loads(self._subqueues) if names.queue_of(name) not in paused])


def _cautions(sql: Sql) -> list[str]:
    sql.run("DELETE FROM $scores WHERE name = ? AND score <= ?", CAUTIONS, sql.now)
    return _members(sql, CAUTIONS)


def _members(sql: Sql, index: str) -> list[str]:
    return [member for (member,) in sql.rows("SELECT member FROM $scores WHERE name = ?", index)]
