"""Finding runs by flow, state and tag."""

import heapq
import math
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import get_args

from headrace.runs.snapshot import summary
from headrace.runs.status import Summary
from headrace.store.connection import Connection
from headrace_broker.batch import ORIGIN
from headrace_core import names
from headrace_core.flow import checks
from headrace_core.messages import RunState, unpack_submission
from headrace_core.records import HEADER, unpack_header

STATES: tuple[RunState, ...] = get_args(RunState)
_PAGE = 200


def flow_names(connection: Connection) -> list[str]:
    """Those that have had a run, and the app's own: no scheduler may have seen a flow's first run yet."""
    seen = connection.patiently(connection.store.scan, names.FLOWS, -math.inf, math.inf, 100_000)
    return sorted(
        {*(flow for flow, _ in seen), *(flow.name for flow in (connection.app.runnables() if connection.app else ()))}
    )


def find_runs(
    connection: Connection, flow: str | None, state: RunState | None, tag: str | None, within: int | None = None
) -> Iterator[Summary]:
    """Newest first: by their end if they have finished, and else by their start. Read page by page, as asked for.

    `within` bounds how many runs are read to find them.
    """
    return (run for _, run in _timed_runs(connection, flow, state, tag, within))


def last_started(connection: Connection) -> str | None:
    """Of the runs that are no children. Those that a scheduler saw together go by id, as fresh ids tell the time."""
    latest = (-math.inf, "")
    for count, (time, run) in enumerate(_timed_runs(connection, None, None, None, None), 1):
        if not run.parent:
            latest = max(latest, (run.created.timestamp() if run.created else time, run.id))
        if count >= _PAGE and time < latest[0]:  # no run starts after it has ended
            break
    return latest[1] or None


def _timed_runs(
    connection: Connection, flow: str | None, state: RunState | None, tag: str | None, within: int | None
) -> Iterator[tuple[float, Summary]]:
    states = [checks.choice("state", state, STATES)] if state else STATES
    flows = [flow] if flow else flow_names(connection)
    indexes = list({names.runs_index(name, each) for name in flows for each in states})
    tagged = list({names.tag_index(tag, each) for each in states}) if tag else []
    counts = dict(zip(indexes + tagged, connection.patiently(connection.store.count, indexes + tagged), strict=True))
    if tagged and sum(counts[index] for index in tagged) <= sum(counts[index] for index in indexes):
        indexes = tagged
    merged = islice(
        heapq.merge(*(_newest(connection, index) for index in indexes if counts[index]), reverse=True), within
    )
    seen: set[str] = set()
    while page := list(islice(merged, _PAGE)):
        records = [record for _, record in page]
        origins, headers = (connection.patiently(connection.store.read, records, field) for field in (ORIGIN, HEADER))
        for (time, _), origin, header in zip(page, origins, headers, strict=True):
            run = origin and summary(unpack_submission(origin), unpack_header(header) if header else None)
            if (
                run
                and run.id not in seen
                and run.state in states
                and flow in (None, run.flow)
                and tag in (None, *run.tags)
            ):
                seen.add(run.id)
                yield time, run


def _newest(connection: Connection, index: str) -> Iterator[tuple[float, str]]:
    """Paged by score, so that runs that come and go meanwhile don't shift the pages."""
    high, ties = math.inf, 0
    scan = connection.store.scan
    while page := connection.patiently(partial(scan, index, -math.inf, high, _PAGE, reverse=True, offset=ties)):
        for record, score in page:
            high, ties = score, ties + 1 if score == high else 1
            yield score, record
