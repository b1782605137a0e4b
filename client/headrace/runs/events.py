"""Who did what to a run, and how it failed before it was retried."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, cast

from headrace.runs.snapshot import Snapshot
from headrace.runs.status import moment
from headrace.store.connection import Connection
from headrace_core.errors import Failure
from headrace_core.records.journal import FAILURES, Entry, EventKind


@dataclass(frozen=True)
class Event:
    """Something that was asked of a run, from `Run.events`, or one of its earlier failures, from `Run.failures`."""

    at: datetime
    """When it happened."""
    by: str | None
    """Who asked: the `by` option, the system's user on the command line, or the person signed in to the dashboard."""
    kind: EventKind
    """What happened.

    In `Run.events` it is `start`, `answer`, `signal`, `message`, `approval`, `refusal`, `settlement`, `cancel`,
    `pause`, `resume` or `retry`. In `Run.failures` it is `failure` or `attempt`.
    """
    node: str | None
    """The wait, or the node that was settled or that failed."""
    value: Any
    """What was sent: an answer, a settled result, or the digest of a plan."""
    note: str | None
    """The `note` option, or the `--note` of a command."""
    round: int
    """The round in which it happened, from 1."""
    failure: Failure | None
    """Why a request was refused, the error that it sent, or the failure itself."""


def refused_request(event: Event) -> str | None:
    """What was asked, if the run refused it. The other kind of `refusal` is a plan that a person rejected."""
    asked = event.failure.data.get("request") if event.kind == "refusal" and event.failure else None
    return "rejection" if asked == "refusal" else asked


def entries(connection: Connection, snapshot: Snapshot, *, failures: bool = False) -> list[Entry]:
    """Oldest first. The start isn't stored as an entry, since the submission says it all."""
    origin, header = snapshot.origin, snapshot.header
    start = Entry(0, header.created if header else origin.order / 1e6, "start", 0, origin.author)
    stored = connection.runs.journal(origin.run, header) if header and header.journal else []
    first: dict[object, Entry] = {}
    for entry in (start, *stored):
        if (entry.kind in FAILURES) == failures and entry.kind != "timeout":
            first.setdefault(entry.request or entry.serial, entry)
    return list(first.values())


def event_of(entry: Entry, decode: Callable[[bytes], Any]) -> Event:
    by, note = (entry.author.by, entry.author.note) if entry.author else ("", "")
    at, value = cast(datetime, moment(entry.at)), decode(entry.value) if entry.value else None
    return Event(at, by or None, entry.kind, entry.node or None, value, note or None, entry.round + 1, entry.failure)


def read_events(connection: Connection, run: str, *, failures: bool = False) -> list[Event]:
    found = entries(connection, Snapshot(connection, run), failures=failures)
    return [event_of(entry, connection.decode) for entry in found]
