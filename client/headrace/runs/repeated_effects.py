"""The irreversible actions that a retry attempts again, although they may have had their effect before they failed."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from headrace.runs.snapshot import Snapshot
from headrace.runs.unknown_outcomes import failed_family
from headrace.store.connection import Connection
from headrace.store.reader import PAGE
from headrace_core.errors import HeadraceError
from headrace_core.failures import had_no_effect, is_unknown
from headrace_core.flow.graph import Call
from headrace_core.plan.text import some

_FIRST_RUNS = 100
_MOST_RUNS = 200


def warning(connection: Connection, runs: Sequence[str]) -> str:
    """Empty unless such an action has failed in these runs or their children. Call it before the retry."""
    actions: set[str] = set()
    for run in islice(_sample(connection, runs), _MOST_RUNS):
        with suppress(HeadraceError):  # It has expired, or is damaged.
            for member in failed_family(connection, Snapshot(connection, run)):
                actions.update(_failed_actions(member))
    if not actions:
        return ""
    return (
        f"Irreversible, and may have taken effect before failing: {some(sorted(actions), 10)}.\n"
        "A retry attempts such an action again, unless its flow has dealt with the failure."
    )


def _sample(connection: Connection, runs: Sequence[str]) -> Iterator[str]:
    """The first failed runs, and then each that failed in a new place."""
    places, count = set[tuple[str, str | None]](), 0
    for first in range(0, len(runs), PAGE):
        for head in connection.runs.heads(runs[first : first + PAGE]):
            failure = head.header.failure if head and head.header and head.state == "failed" else None
            if head and failure and not is_unknown(failure):
                place = head.origin.flow, failure.node
                if count < _FIRST_RUNS or place not in places:
                    count += 1
                    places.add(place)
                    yield head.origin.run


def _failed_actions(snapshot: Snapshot) -> Iterator[str]:
    """Not those that had no effect, by their own word or a person's. With a key, an earlier attempt may have had."""
    for row in snapshot.rows:
        failed = row.state == "failed" and row.attempts and not (row.role or row.correctable or is_unknown(row.failure))
        if failed and isinstance(op := row.node.op, Call) and op.tier == "irreversible":
            if op.repeatable:
                yield f"{op.action} (with an idempotency key)"
            elif not had_no_effect(row.failure):
                yield op.action
