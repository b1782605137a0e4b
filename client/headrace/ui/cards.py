"""Cards: what a run asks of a person, one wait to a card. A card outlives its wait, to say how that ended."""

from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from headrace.runs.masked import MaskedRun
from headrace.runs.nodes import Row
from headrace.runs.snapshot import Snapshot
from headrace.runs.status import Waiting
from headrace.ui.forms.form import Form
from headrace.ui.forms.schemas import field_for
from headrace.ui.previews import Previews
from headrace_core.flow.graph import Item
from headrace_core.records import Reason

ANSWERABLE = (Reason.PERSON, Reason.SIGNAL, Reason.APPROVAL)


@dataclass
class Card:
    run: str
    node: str
    asked: str
    """Tells this asking from any other at the same node: when it began, or the digest of the plan to approve.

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


def cards(snapshot: Snapshot, waits: list[Waiting], previews: Previews) -> list[Card]:
    rows = {row.id: row for row in snapshot.rows} if waits else {}
    items = {row.legs: row for row in rows.values() if isinstance(row.node.op, Item) and row.value}
    made = []
    for wait in waits:
        row = rows.get(wait.node)
        legs = [row.legs[:depth] for depth in range(1, len(row.legs) + 1)] if row else []
        around = [previews.value(items[leg].value) for leg in legs if leg in items]
        form = None if wait.schema is None else Form(field_for(wait.schema, wait.name))
        made.append(Card(snapshot.origin.run, wait.node, asked_at(row) if row else wait.name, wait, around, form))
    return made


def find_card(snapshot: Snapshot, shown: MaskedRun, previews: Previews, node: str, asked: str) -> Card:
    waits = [wait for wait in shown.status().waiting if wait.reason in ANSWERABLE and wait.node == node]
    closed = Card(snapshot.origin.run, node, asked)
    return next((card for card in cards(snapshot, waits, previews) if card.asked == asked), closed)


def asked_at(row: Row) -> str:
    return repr(row.ready or 0.0)
