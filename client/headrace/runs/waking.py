"""Finding the runs that look for other code every few seconds. No index lists them, but their timers give them away."""

from collections.abc import Sequence

from headrace.runs.nodes import Row
from headrace.runs.snapshot import Snapshot
from headrace.store.connection import Connection
from headrace.store.reader import RunHead
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.messages import FINISHED

_MOST_READ = 100
_MOST_TIMERS = 64
"""Of each partition."""


def about_to_wake(connection: Connection, seconds: float) -> list[RunHead]:
    """Some of the unfinished runs that have a timer within so many seconds."""
    heads = connection.runs.heads(connection.runs.waking(seconds, _MOST_TIMERS))
    return [head for head in heads if head and head.state not in FINISHED][:_MOST_READ]


def rows_if_readable(connection: Connection, run: str) -> Sequence[Row]:
    try:
        return Snapshot(connection, run).rows
    except HeadraceError as error:
        if is_outage(error):
            raise
        return ()
