"""Cards: what a run asks of a person, one wait to a card. A card outlives its wait, to say how that ended."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

from headrace.runs.events import Event
from headrace.runs.masked import MaskedRun
from headrace.runs.nodes import Row
from headrace.runs.previews import Previews
from headrace.runs.snapshot import Snapshot
from headrace.runs.status import Waiting
from headrace.ui.forms.form import Form
from headrace.ui.forms.schemas import field_for
from headrace_core.flow.graph import Item
from headrace_core.records import Reason

ANSWERABLE = (Reason.PERSON, Reason.SIGNAL, Reason.APPROVAL)


@dataclass
class Card:
    run: str
    node: str
    asked: str
    """Tells this asking from any other at the same node: its round and time, or the digest of a plan to approve.

    A token won't do for that, since each refused answer replaces it.
    """
    wait: Waiting | None = None
    """`None` once it is closed."""
    items: list[Any] = field(default_factory=list)
    """The item of each `each` around the node."""
    form: Form | None = None

    @property
    def id(self) -> str:
        return "card-" + sha256(repr((self.run, self.node, self.asked)).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Ending:
    what: str
    value: tuple[Any] | None = None
    """The answer, in a tuple, since it may be `None`."""
    by: str | None = None


def cards(snapshot: Snapshot, waits: list[Waiting], previews: Previews) -> list[Card]:
    rows = {row.id: row for row in snapshot.rows} if waits else {}
    items = {row.legs: row for row in rows.values() if isinstance(row.node.op, Item) and row.value}
    made = []
    for wait in waits:
        row = rows.get(wait.node)
        legs = [row.legs[:depth] for depth in range(1, len(row.legs) + 1)] if row else []
        around = [previews.value(items[leg].value) for leg in legs if leg in items]
        form = None if wait.schema is None else Form(field_for(wait.schema, wait.name))
        made.append(
            Card(snapshot.origin.run, wait.node, _asked(snapshot, row) if row else wait.name, wait, around, form)
        )
    return made


def find_card(snapshot: Snapshot, shown: MaskedRun, previews: Previews, node: str, asked: str) -> Card:
    waits = [wait for wait in shown.status().waiting if wait.reason in ANSWERABLE and wait.node == node]
    closed = Card(snapshot.origin.run, node, asked)
    return next((card for card in cards(snapshot, waits, previews) if card.asked == asked), closed)


def ending(snapshot: Snapshot, shown: MaskedRun, card: Card) -> Ending:
    """What closed a card. The run's events still tell that after a later round has replaced its nodes."""
    row = next((row for row in snapshot.rows if row.id == card.node and _asked(snapshot, row) == card.asked), None)
    event = next((event for event in shown.events() if _closes(event, card)), None)
    if row and row.failure:
        return Ending(f"It ended without an answer: {shown.masker.failure(row.failure).message}")
    if event and not card.node:
        return Ending("Rejected" if event.failure else "Approved", by=event.by)
    if event:
        return Ending("Failed", by=event.by) if event.failure else Ending("Answered", (event.value,), event.by)
    stop = snapshot.header and snapshot.header.stop
    return Ending(shown.masker.text(stop.message) if stop else "It is no longer open.")


def _closes(event: Event, card: Card) -> bool:
    if not card.node:
        decided = event.kind == "approval" or bool(event.failure and event.failure.code == "rejected")
        return decided and event.value == card.asked
    round, _, began = card.asked.partition(" ")
    answers = event.kind in ("answer", "signal") and (event.node, str(event.round)) == (card.node, round)
    return answers and event.at.isoformat(timespec="microseconds") >= began


def _asked(snapshot: Snapshot, row: Row) -> str:
    began = datetime.fromtimestamp(row.ready or 0, UTC).isoformat(timespec="microseconds")
    return f"{snapshot.header.round + 1 if snapshot.header else 1} {began}"
