"""Keeping the place of a message by key in its run's inbox, for a sender that goes on without a receipt."""

from collections.abc import Iterable
from functools import cache, partial

from headrace.store.connection import Connection
from headrace_broker.batch import Batch
from headrace_core import names
from headrace_core.messages import Expect, Submission
from headrace_core.packing import pack


def keep_places(connection: Connection, starts: Iterable[Submission]) -> None:
    """For starts that the store has. Whatever reaches their runs after this waits for their messages."""
    batch, run_for = Batch(), cache(partial(_run_for, connection))
    for start in starts:
        if start.message and (run := run_for(start.flow, start.key)) and run != start.run:
            batch.sends[names.partition(run)].append(pack(Expect(run, start.key, start.run)))
    if batch.sends:
        connection.patiently(lambda: connection.store.write(batch, confirm=True))
        connection.wrote()


def _run_for(connection: Connection, flow: str, key: str) -> str | None:
    """The key's run, or else the start that is to become that."""
    runs = connection.runs
    if run := runs.receiving(key):
        return run
    start, _ = runs.arriving(flow, key)
    return runs.receiving(key) or start  # A start may have got the key, and left the queue, since the first look.
