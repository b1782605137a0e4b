"""Finding the runs that wait with `plan_drift`. No index lists them, and only their nodes tell."""

from headrace.runs.waking import about_to_wake, rows_if_readable
from headrace.store.connection import Connection
from headrace_core.messages import RunState
from headrace_core.records import Reason

DRIFTED_STATES: tuple[RunState, ...] = ("running", "waiting")
"""A run may drift while some of its calls still run."""
DRIFT_SECONDS = 6.0
"""Longer than a drifted node takes to look for its code again."""


def has_drifted(connection: Connection, run: str) -> bool:
    return any(row.waits_for(Reason.PLAN_DRIFT) for row in rows_if_readable(connection, run))


def count_drifted(connection: Connection) -> int:
    """A lower bound. A drifted run's timer is always about to fire, so only such runs are read."""
    return sum(has_drifted(connection, head.origin.run) for head in about_to_wake(connection, DRIFT_SECONDS))
