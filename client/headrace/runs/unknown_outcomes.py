"""Finds the unknown outcomes in a run and its children. They keep it from being retried until a person settles them."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from headrace.runs.listing import flow_names, listed_heads
from headrace.runs.nodes import Row
from headrace.runs.snapshot import Snapshot
from headrace.store.connection import Connection
from headrace_broker.history.copies import Query
from headrace_core.errors import HeadraceError
from headrace_core.failures import is_unknown
from headrace_core.records import SETTLED_NOTE

_MOST_RUNS = 20
_MOST_READ = 1000


class UnknownOutcome(NamedTuple):
    run: str
    row: Row
    settled: bool


def failed_family(
    connection: Connection, snapshot: Snapshot, only_unknown: bool = False, most: int = _MOST_RUNS
) -> Iterator[Snapshot]:
    """A run, then the first few children whose failures reached it, however deep. Abandoned runs are skipped."""
    family, seen = [snapshot], {snapshot.origin.run}
    for member in family:
        if member.header and member.header.abandoned:
            continue
        yield member
        for row in member.rows:
            wanted = is_unknown(row.failure) if only_unknown else row.failure
            if wanted and (child := row.child) and child not in seen and len(seen) < most:
                seen.add(child)
                try:
                    family.append(Snapshot(connection, child))
                except HeadraceError as error:
                    if error.code != "run_not_found":
                        raise


def unknown_outcomes(connection: Connection, snapshot: Snapshot) -> list[UnknownOutcome]:
    found = []
    for member in failed_family(connection, snapshot, only_unknown=True):
        unsettled = set(member.unsettled())
        rows = (row for row in member.rows if row.id in unsettled or SETTLED_NOTE in row.notes)
        found += [UnknownOutcome(member.origin.run, row, row.id not in unsettled) for row in rows]
    return found


def count_unknown(connection: Connection) -> tuple[int, bool]:
    """How many runs have stopped at one, and whether that is all.

    The store has no index of errors, so its latest failures are read. The history database can select by error.
    """
    stored = connection.runs.newest(flow_names(connection), ["failed"], None)
    archived = connection.runs.archived(Query(["failed"], error="outcome_unknown"))
    found, is_all = set[str](), True
    for candidates in (stored, archived):
        try:
            for _, head in listed_heads(connection, islice(candidates, _MOST_READ), None, ["failed"], None):
                if head.header and is_unknown(head.header.failure):
                    found.add(head.origin.run)
            is_all &= next(candidates, None) is None
        except HeadraceError as error:
            if not error.code.startswith("history_"):
                raise
            is_all = False
    return len(found), is_all


def check_children_settled(connection: Connection, run: str) -> None:
    """A scheduler can't see into a run's children: it would accept a retry, and the run would fail again at once."""
    snapshot = Snapshot(connection, run)
    if snapshot.header and snapshot.header.state == "failed" and not snapshot.header.abandoned:
        undoing = any(row.role == "undo" and row.state == "failed" for row in snapshot.rows)
        for child, row, settled in () if undoing else unknown_outcomes(connection, snapshot):
            if not settled and child != run:
                message = f"The outcome of {row.id} in the child run {child} is unknown. Settle it there, then retry."
                raise HeadraceError("outcome_unknown", message, {"run": child, "node": row.id})
