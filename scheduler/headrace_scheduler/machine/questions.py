"""Which tokens answer a question that a replan has made anew.

It gets a new token, like any question that is asked again. If it was still open, the tokens that people hold stay good
too, provided that it has the same text and type, and that the outcomes before it are the same.
"""

from collections.abc import Iterable
from hashlib import sha256
from itertools import chain

from headrace_core.flow.graph import Apply, Call, Child, Receive, Wait
from headrace_core.packing import pack
from headrace_core.records import EffectRecord, Header, NodeRecord, Reason, WaitRecord
from headrace_scheduler.machine.cells import AnyCell, Cell
from headrace_scheduler.machine.growth import Growth, grounds_of, seen_before
from headrace_scheduler.machine.settling import NOTHING

_MOST_NAMES = 16


def carry_over(cell: Cell[Wait, WaitRecord], fresh: WaitRecord) -> None:
    old = cell.record
    if old.asked and old.state in ("waiting", "pending"):
        fresh.asked, fresh.open_since = old.asked, old.open_since or old.attempts
        fresh.grounds = _outcomes_before(cell) if old.reason is Reason.PERSON else old.grounds


def ask(cell: Cell[Wait, WaitRecord]) -> None:
    record = cell.record
    asked = _digest(f"{cell.op.schema}\n{record.prompt}".encode(errors="replace"))
    if record.open_since and (asked != record.asked or _outcomes_before(cell) != record.grounds):
        record.open_since = 0
    record.asked = asked


def note_prompt(header: Header, name: str, prompt: str) -> None:
    """A question's record goes with its round, or at a retry. This tells clients if its name alone is ambiguous."""
    if header.prompts is None and header.round:  # 0.1.0 ran its first round, and noted nothing.
        return
    prompts = header.prompts = header.prompts or {}
    if name in prompts or len(prompts) < _MOST_NAMES:
        digest = _digest(prompt.encode(errors="replace"))
        prompts[name] = digest if prompts.get(name, digest) == digest else b""


def note_first_round(header: Header, waits: Iterable[list[AnyCell]]) -> None:
    """Call it before that round's records go, since 0.1.0 may have asked its questions."""
    if not header.round:
        header.prompts = header.prompts or {}
        for cell in chain.from_iterable(waits):
            op, record = cell.op, cell.record
            if isinstance(op, Wait) and op.attempts and isinstance(record, WaitRecord) and record.started is not None:
                note_prompt(header, op.name, record.prompt)


def takes(record: WaitRecord, attempt: int) -> bool:
    """Whether a token for that attempt is the question's."""
    current = max(record.attempts, 1)
    return (record.open_since or current) <= attempt <= current


def is_coming_back(growth: Growth | None, signal_key: str) -> bool:
    """Whether that was the key of an open question, which a body has yet to ask again."""
    records = (spare.record for spare in growth.spares.values()) if growth else ()
    return any(isinstance(each, WaitRecord) and each.asked and each.former_key == signal_key for each in records)


def _outcomes_before(question: AnyCell) -> bytes:
    """A digest of them in order, whatever nodes they came from. A call that gives nothing may come or go."""
    cells = grounds_of([*question.needs(), *seen_before([question])])
    records = (cell.record for cell in cells if isinstance(cell.op, Apply | Call | Child | Receive | Wait))
    outcomes = (_outcome(each) for each in records if each.state in ("succeeded", "failed"))
    return _digest(b"".join(_digest(each) for each in outcomes if each != NOTHING))


def _outcome(record: NodeRecord) -> bytes:
    if record.state == "failed" and (why := record.failure):
        return pack((why.code, why.type, why.message))
    return record.value + (record.changes if isinstance(record, EffectRecord) else b"")


def _digest(data: bytes) -> bytes:
    return sha256(data).digest()[:12]
