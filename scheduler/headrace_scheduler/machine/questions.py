"""Which tokens answer a question that a replan has made anew.

It gets a new token, like any question that is asked again. If it was still open, the tokens that people hold stay good
too, provided that it has the same text and type, and that no outcome before it has turned out otherwise.
"""

from hashlib import sha256

from headrace_core.flow.graph import Child, Wait
from headrace_core.records import CallRecord, WaitRecord
from headrace_scheduler.machine.cells import AnyCell, Cell
from headrace_scheduler.machine.growth import Growth, grounds_of, seen_before


def short_digest(data: bytes) -> bytes:
    return sha256(data).digest()[:12]


def carry_over(old: WaitRecord, fresh: WaitRecord) -> None:
    if old.asked and old.state in ("waiting", "pending"):
        fresh.asked, fresh.open_since = old.asked, old.open_since or old.attempts


def ask(cell: Cell[Wait, WaitRecord]) -> None:
    record = cell.record
    asked = short_digest(f"{cell.op.schema}\n{record.prompt}".encode(errors="replace"))
    if record.open_since and (
        asked != record.asked or any(map(_may_differ, grounds_of([*cell.needs(), *seen_before([cell])])))
    ):
        record.open_since = 0
    record.asked = asked


def takes(record: WaitRecord, attempt: int) -> bool:
    """Whether a token for that attempt is the question's."""
    current = max(record.attempts, 1)
    return (record.open_since or current) <= attempt <= current


def is_coming_back(growth: Growth | None, signal_key: str) -> bool:
    """Whether that was the key of an open question, which a body has yet to ask again."""
    records = (spare.record for spare in growth.spares.values()) if growth else ()
    return any(isinstance(each, WaitRecord) and each.asked and each.former_key == signal_key for each in records)


def _may_differ(cell: AnyCell) -> bool:
    record = cell.record
    if isinstance(record, CallRecord):
        return record.former not in (b"", short_digest(record.value))
    is_made_anew = bool(record.earlier_attempts)
    return is_made_anew and (isinstance(cell.op, Child) or (isinstance(cell.op, Wait) and bool(cell.op.attempts)))
