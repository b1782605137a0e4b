"""A run's journal: what people asked of it, and its earlier failures.

It has a record of its own, so that loading a run doesn't read it. A run that was only started has none.
"""

from collections.abc import Mapping
from typing import Literal

from headrace_core.errors import Failure
from headrace_core.messages import Author
from headrace_core.packing import Packed, decoder

EventKind = Literal[
    "start", "answer", "signal", "message", "approval", "refusal", "settlement", "cancel", "pause", "resume", "retry",
    "failure", "attempt", "timeout",
]  # fmt: skip
FAILURES: tuple[EventKind, ...] = ("failure", "attempt")

KEPT = 500
"""Of each kind, so that a flood of signals or refusals can't push out an approval."""


class Entry(Packed):
    serial: int
    """Its place among all of its run's, from 1."""
    at: float
    kind: EventKind
    round: int
    author: Author | None = None
    node: str = ""
    name: str = ""
    """Of the wait or the mailbox, which may say that the value is a secret."""
    value: bytes = b""
    failure: Failure | None = None
    request: str = ""
    """A request that arrived twice has two entries, of which readers show the first."""
    incident: bytes = b""
    """For a failure, a packed `Incident`. What the call was given tells which parts of the message are secrets."""
    question: str = ""
    """The id of the question that it closed. A `timeout` is kept only for this, and is not among a run's events."""
    schema: str = ""
    """That question's, so that a repeat of the answer's text can be read as the first was."""
    token: bytes = b""
    """The mark of the token that it was accepted with."""


def field(kind: EventKind, number: int) -> str:
    """Where the journal has an entry, by its number among those of its kind."""
    return f"{kind}:{number}"


unpack_entry = decoder(Entry, "An event of a run")


def entries_in(fields: Mapping[str, bytes]) -> list[Entry]:
    """Oldest first."""
    return sorted(map(unpack_entry, fields.values()), key=lambda entry: entry.serial)
