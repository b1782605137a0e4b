"""Finding runs by flow, state and tag."""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import get_args

from headrace.runs.snapshot import summary
from headrace.runs.status import Summary
from headrace.store.connection import Connection
from headrace.store.reader import PAGE, RunHead
from headrace_broker.history.copies import Query
from headrace_core.errors import HeadraceError
from headrace_core.flow import checks
from headrace_core.messages import FINISHED, RunState

STATES: tuple[RunState, ...] = get_args(RunState)
MOST_COUNTED = 100_000
"""Of each state, in a history database. Counting them all would take seconds."""


def flow_names(connection: Connection) -> list[str]:
    """Those that have had a run, and the app's own: no scheduler may have seen a flow's first run yet."""
    declared = connection.app.runnables() if connection.app else ()
    actors = connection.app.broker.actors if connection.app and connection.app.broker else ()
    return sorted({*connection.runs.flows(), *(flow.name for flow in declared), *actors})


def find_runs(connection: Connection, flow: str | None, state: RunState | None, tag: str | None) -> Iterator[Summary]:
    """Newest first: by their end if they have finished, and else by their start. Read page by page, as asked for."""
    return (run for _, run in _timed_runs(connection, flow, state, tag))


def last_started(connection: Connection) -> str | None:
    """The id of the newest run that has no parent. Ties go to the higher id, since fresh ids begin with the time."""
    latest = (-math.inf, "")
    for count, (time, run) in enumerate(_timed_runs(connection, None, None, None), 1):
        if not run.parent:
            latest = max(latest, (run.created.timestamp() if run.created else time, run.id))
        if count >= PAGE and time < latest[0]:  # no run starts after it has ended
            break
    return latest[1] or None


def count_runs(connection: Connection, query: Query) -> dict[str, int]:
    """By state, for a flow and a span of time. While the history database is away, only those in the store."""
    flows, runs = [query.flow] if query.flow else flow_names(connection), connection.runs
    counts: dict[str, int] = {state: runs.count(flows, state, query.since, query.until) for state in query.states}
    if connection.history:
        began, reached = runs.archived_span()
        copied = max(query.since, began), min(query.until, reached)
        with suppress(HeadraceError):
            for state in (state for state in query.states if state in FINISHED):
                in_database = connection.history.archive.count(
                    query._replace(states=[state], until=copied[1]), MOST_COUNTED
                )
                counts[state] = max(counts[state], counts[state] + in_database - runs.count(flows, state, *copied))
    return counts


def archived(
    connection: Connection, query: Query, on_outage: Callable[[HeadraceError], None] = lambda error: None
) -> Iterator[tuple[float, str]]:
    """While the history database is away, a list still has the runs that are in the store."""
    try:
        yield from connection.runs.archived(query)
    except HeadraceError as error:
        if error.code != "history_unavailable":
            raise
        on_outage(error)


def listed_heads(
    connection: Connection,
    candidates: Iterator[tuple[float, str]],
    flow: str | None,
    states: Sequence[RunState],
    tag: str | None,
) -> Iterator[tuple[float, RunHead]]:
    """Those of the runs from some indexes that do have this flow, state and tag, each once."""
    seen: set[str] = set()
    while page := list(islice(candidates, PAGE)):
        for (time, id), head in zip(page, connection.runs.heads([id for _, id in page]), strict=True):
            if (
                head
                and id not in seen
                and head.state in states
                and flow in (None, head.origin.flow)
                and tag in (None, *head.origin.tags)
            ):
                seen.add(id)
                yield time, head


def _timed_runs(
    connection: Connection, flow: str | None, state: RunState | None, tag: str | None
) -> Iterator[tuple[float, Summary]]:
    states = [checks.choice("state", state, STATES)] if state else STATES
    flows, query = [flow] if flow else flow_names(connection), Query(states, flow, tag)
    stored = connection.runs.with_moved(connection.runs.newest(flows, states, tag), flows, query)
    candidates = heapq.merge(stored, archived(connection, query), reverse=True)
    return ((time, summary(*head)) for time, head in listed_heads(connection, candidates, flow, states, tag))
