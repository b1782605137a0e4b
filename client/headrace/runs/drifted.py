"""Finding the runs that wait with `plan_drift`. No index lists them, and only their nodes tell."""

from headrace.runs.snapshot import Snapshot
from headrace.store.connection import Connection
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.messages import RunState
from headrace_core.records import Reason

_MOST_READ = 100
_MOST_TIMERS = 64
"""Of each partition."""
DRIFTED_STATES: tuple[RunState, ...] = ("running", "waiting")
"""A run may drift while some of its calls still run."""
DRIFT_SECONDS = 6.0
"""Longer than a drifted node takes to look for its code again."""


def has_drifted(connection: Connection, run: str) -> bool:
    try:
        return any(row.waits_for(Reason.PLAN_DRIFT) for row in Snapshot(connection, run).rows)
    except HeadraceError as error:
        if is_outage(error):
            raise
        return False


def count_drifted(connection: Connection) -> int:
    """A lower bound. A drifted run's timer is always about to fire, so only such runs are read."""
    heads = connection.runs.heads(connection.runs.waking(DRIFT_SECONDS, _MOST_TIMERS))
    runs = [head.origin.run for head in heads if head and head.state in DRIFTED_STATES]
    return sum(has_drifted(connection, run) for run in runs[:_MOST_READ])
