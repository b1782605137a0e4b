"""The finished steps that a retry keeps although the files that they read may have changed since."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from headrace.runs.snapshot import Snapshot
from headrace.store.connection import Connection
from headrace_broker.cache import ResultCache
from headrace_core.errors import HeadraceError
from headrace_core.flow.graph import Call
from headrace_core.plan.text import some

_MOST_RUNS = 20
_MOST_OF_AN_ACTION = 20


def warning(connection: Connection, runs: Iterable[Snapshot]) -> str:
    """Empty unless a cached action that may have read files has finished in these runs or their children."""
    keys = _cache_keys(connection, runs)
    wanted = [key for each in keys.values() for key in each]
    entries, _ = connection.patiently(ResultCache(connection.store).read_reachable, wanted) if wanted else ({}, None)
    # Only its entry says what a node read. Without one, it may have read anything.
    readers = [
        action for action, each in keys.items() if any(key not in entries or entries[key].observed for key in each)
    ]
    if not readers:
        return ""
    return (
        f"A retry keeps the finished results of {some(readers)}, even if files that they came from have changed.\n"
        "If you have changed such a file, start a new run. It repeats only the steps that are affected or uncached."
    )


def _cache_keys(connection: Connection, runs: Iterable[Snapshot]) -> dict[str, list[str]]:
    """A sample, by action."""
    keys: dict[str, list[str]] = defaultdict(list)
    family = list(islice(runs, _MOST_RUNS))
    for snapshot in family:
        for row in snapshot.rows:
            if row.child and len(family) < _MOST_RUNS:
                with suppress(HeadraceError):  # It has expired.
                    family.append(Snapshot(connection, row.child))
            elif isinstance(op := row.node.op, Call) and op.cache and row.state == "succeeded" and not row.role:
                keys[op.action].append(row.cache_key)
    return {action: each[:_MOST_OF_AN_ACTION] for action, each in keys.items()}
