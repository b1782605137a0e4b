"""Finding runs by flow, state and tag."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import get_args

from headrace.runs.snapshot import summary
from headrace.runs.status import Summary
from headrace.store.connection import Connection
from headrace.store.reader import PAGE, RunHead
from headrace_core.flow import checks
from headrace_core.messages import RunState

STATES: tuple[RunState, ...] = get_args(RunState)


def flow_names(connection: Connection) -> list[str]:
    """Those that have had a run, and the app's own: no scheduler may have seen a flow's first run yet."""
    declared = connection.app.runnables() if connection.app else ()
    return sorted({*connection.runs.flows(), *(flow.name for flow in declared)})


def find_runs(connection: Connection, flow: str | None, state: RunState | None, tag: str | None) -> Iterator[Summary]:
    """Newest first: by their end if they have finished, and else by their start. Read page by page, as asked for."""
    return (run for _, run in _timed_runs(connection, flow, state, tag))


def last_started(connection: Connection) -> str | None:
    """Of the runs that are no children. Those that a scheduler saw together go by id, as fresh ids tell the time."""
    latest = (-math.inf, "")
    for count, (time, run) in enumerate(_timed_runs(connection, None, None, None), 1):
        if not run.parent:
            latest = max(latest, (run.created.timestamp() if run.created else time, run.id))
        if count >= PAGE and time < latest[0]:  # no run starts after it has ended
            break
    return latest[1] or None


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
                and (head.header.state if head.header else "queued") in states
                and flow in (None, head.origin.flow)
                and tag in (None, *head.origin.tags)
            ):
                seen.add(id)
                yield time, head


def _timed_runs(
    connection: Connection, flow: str | None, state: RunState | None, tag: str | None
) -> Iterator[tuple[float, Summary]]:
    states = [checks.choice("state", state, STATES)] if state else STATES
    candidates = connection.runs.newest([flow] if flow else flow_names(connection), states, tag)
    return ((time, summary(*head)) for time, head in listed_heads(connection, candidates, flow, states, tag))
