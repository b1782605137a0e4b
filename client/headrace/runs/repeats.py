"""The verdict on an answer whose question has closed. A run's journal outlasts its rounds, so that tells."""

import json
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from headrace.runs.masked import MaskedRun
from headrace.runs.snapshot import Snapshot
from headrace.runs.status import Waiting
from headrace.store.connection import Connection
from headrace.verdicts import late, lost_to
from headrace_core.errors import HeadraceError
from headrace_core.identity import token_mark
from headrace_core.records import SETTLED, Reason
from headrace_core.records.journal import KEPT, Entry
from headrace_core.values import to_json

_CLOSING = ("answer", "timeout")


def verdict_by_id(connection: Connection, snapshot: Snapshot, id: str, read: Callable[[Waiting], Any]) -> str | None:
    """`read` gives the answer for a question. None if the run has no word of it, or a retry has taken it back."""
    header, journal = snapshot.header, _journal(connection, snapshot)
    row = next((row for row in snapshot.rows if row.question == id), None)
    entry = next((entry for entry in reversed(journal) if entry.question == id), None)
    if not (header and entry and (row or (entry.round < header.round and not _is_superseded(entry, journal)))):
        if row and row.state in SETTLED and row.state != "succeeded":
            return late(f"The question closed unanswered ({row.failure.code if row.failure else row.state}).")
        return None
    if entry.kind == "timeout":
        return late("The question has timed out.")
    wait = Waiting(Reason.PERSON, entry.name, schema=json.loads(entry.schema) if entry.schema else None)
    if _has_value(connection, entry, read(wait)):
        return "duplicate"
    (won,) = MaskedRun(connection, snapshot).events_of([entry])  # Only the entry still knows that it is a secret.
    return lost_to(won.failure or won.value)


def only_question(connection: Connection, snapshot: Snapshot, name: str) -> str | None:
    """The id of the question of that name, if the run is known to have asked just one."""
    journal = _journal(connection, snapshot)
    closed = [entry.question for entry in journal if entry.question]
    ids = {id for id in (*closed, *(row.question for row in snapshot.rows)) if id and id.rpartition("@")[0] == name}
    fullest = max(Counter(entry.kind for entry in journal if entry.kind in _CLOSING).values(), default=0)
    return ids.pop() if len(ids) == 1 and fullest < KEPT else None  # A full journal may have dropped another.


def repeats_earlier_round(connection: Connection, run: str, token: str, value: object) -> bool:
    """Whether a round that has ended took that value with that token."""
    snapshot, mark = Snapshot(connection, run), token_mark(token)
    if not (snapshot.header and snapshot.header.round):
        return False
    journal = _journal(connection, snapshot)
    entry = next((each for each in reversed(journal) if each.token == mark), None)
    if entry is None or entry.round == snapshot.header.round or _is_superseded(entry, journal):
        return False
    return _has_value(connection, entry, value)


def _journal(connection: Connection, snapshot: Snapshot) -> list[Entry]:
    header = snapshot.header
    return connection.runs.journal(snapshot.origin.run, header) if header and header.journal else []


def _is_superseded(entry: Entry, journal: list[Entry]) -> bool:
    """Whether a retry had its wait opened and settled again."""
    later = (each for each in journal if each.serial > entry.serial and each.request != entry.request)
    return any((each.round, each.node) == (entry.round, entry.node) and (each.question or each.token) for each in later)


def _has_value(connection: Connection, entry: Entry, value: object) -> bool:
    if entry.failure:
        return False
    if connection.codec.encode(value) == entry.value:
        return True
    with suppress(HeadraceError):  # Its class may be unknown here.
        ours, theirs = to_json(value), to_json(connection.decode(entry.value))
        return bool(ours == theirs) and isinstance(ours, bool) == isinstance(theirs, bool)
    return False
