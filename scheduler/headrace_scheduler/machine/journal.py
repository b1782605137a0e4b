"""Writing down who asked what of a run, and the failures that a retry takes away."""

from contextlib import suppress
from itertools import islice
from typing import cast

from headrace_core import addresses, names
from headrace_core.errors import Failure, HeadraceError
from headrace_core.failures import failure
from headrace_core.flow.graph import BY_NAME, Call, Wait, subject
from headrace_core.identity import question_id, read_token, token_mark
from headrace_core.incidents import Incident
from headrace_core.messages import (
    Approve,
    Author,
    Cancel,
    Pause,
    Reply,
    Request,
    Rerun,
    Send,
    Settle,
    Signal,
    Submission,
)
from headrace_core.packing import pack
from headrace_core.records import WaitRecord
from headrace_core.records.journal import KEPT, Entry, EventKind, field
from headrace_scheduler.machine import archiving
from headrace_scheduler.machine.cells import AnyCell
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step

_FAILURES_PER_RETRY = 20
_OVERFLOW = 100


def entry(run: Run, kind: EventKind, at: float, why: Failure | None = None) -> Entry:
    return Entry(0, at, kind, run.header.round, node=why.node if why else "", failure=why)


def write(run: Run, new: Entry, step: Step) -> None:
    counts = run.header.journal = run.header.journal or {}
    number = counts[new.kind] = counts.get(new.kind, 0) + 1
    new.serial = sum(counts.values())
    fields = step.batch.puts[names.journal_record(run.id)]
    fields[field(new.kind, number)] = data = pack(new)
    step.size += len(data)
    step.reference(run.record, new.value + new.incident)
    if number > KEPT and not step.surroundings.archives:
        fields[field(new.kind, number - KEPT)] = None
    elif number > KEPT and number % _OVERFLOW == 0:  # The archiver removes the oldest once it has copied them.
        archiving.enqueue(run.id, run.record, step)


def incident(run: Run, cell: AnyCell | None, why: Failure) -> Incident:
    if cell and isinstance(cell.op, Call):
        uses = tuple((cell.frame[use.node].record.value, use.path) for use in cell.node.uses)
        if all(value for value, _ in uses):
            return Incident(run.id, run.flow, why, cell.node.parts, uses)
    return Incident(run.id, run.flow, why, (run.arguments,))


def failed(run: Run, kind: EventKind, cell: AnyCell | None, why: Failure, at: float) -> Entry:
    new = entry(run, kind, at, why)
    new.incident = pack(incident(run, cell, failure(why.code, "")))
    return new


def note_attempt(run: Run, cell: AnyCell | None, why: Failure, step: Step) -> None:
    """Record a failed attempt, if the app has a history database. The store has no room for them all."""
    if step.surroundings.archives and not run.origin.batch:
        write(run, failed(run, "attempt", cell, why, step.now), step)


def failures(run: Run, step: Step) -> list[Entry]:
    """What a retry would take away: the run's own failure, and those of the other nodes that failed."""
    if not (why := run.header.failure):
        return []
    cells = {
        own.node: (cell, own)
        for cell in run.root.walk()
        if cell.record.state == "failed" and (own := cell.record.failure)
    }
    cause, _ = cells.pop(why.node, (None, None))
    others = (failed(run, "failure", cell, own, cell.record.ended or step.now) for cell, own in cells.values())
    return [failed(run, "failure", cause, why, run.header.ended or step.now), *islice(others, _FAILURES_PER_RETRY - 1)]


def note_request(run: Run, request: Request, author: Author | None, reply: Reply, step: Step) -> None:
    """Record a client's request, if it took effect or was refused. One that came too late changed nothing."""
    if not request.channel or not (reply.refusal or reply.verdict == "accepted") or run.header.expired:
        return
    if new := _describe(run, request, author, step):
        new.author, new.request = author, request.id
        if reply.refusal:
            new.kind, new.failure = "refusal", failure(reply.verdict, reply.refusal, request=new.kind)
        write(run, new, step)


def note_joined(run: Run, start: Submission, step: Step) -> None:
    """Record that this run serves another start too, if that start has an author."""
    if start.author:
        new = entry(run, "message" if start.message else "start", step.now)
        new.author, new.value = start.author, pack(start.message.name) if start.message else b""
        write(run, new, step)


def note_replaced(run: Run, why: str, step: Step) -> None:
    """No client cancelled the run, so nothing else would say why it was."""
    new = entry(run, "cancel", step.now)
    new.author = Author("", why)
    write(run, new, step)


def note_timeout(run: Run, question: AnyCell, step: Step) -> None:
    new = entry(run, "timeout", step.now)
    new.node, new.question = run.node_id(question), _question_id(run, question)
    write(run, new, step)


def _describe(run: Run, request: Request, author: Author | None, step: Step) -> Entry | None:
    match request:
        case Cancel():
            return entry(run, "cancel", step.now)
        case Pause():
            return entry(run, "pause" if request.paused else "resume", step.now)
        case Rerun():
            new = entry(run, "retry", step.now)
            new.value = pack("replan") if request.replan else b""
        case Approve():
            new = entry(run, "refusal" if request.rejection else "approval", step.now, request.rejection)
            new.value = pack(request.digest)
        case Settle():
            new = entry(run, "settlement", step.now, request.failure)
            new.node, new.value = request.node, request.value
        case Signal():
            new = entry(run, "signal", step.now, request.failure)
            new.name, new.value = request.name, request.value
            _name_wait(run, request, new)
        case Send() if author:  # Programs send too many to list, and the values may be large.
            new = entry(run, "message", step.now)
            new.value = pack(request.message.name)
        case _:
            return None
    return new


def _name_wait(run: Run, signal: Signal, new: Entry) -> None:
    # An accepted signal is the last that was kept, perhaps under another key than its name's or its token's.
    last = next(reversed(run.signals), "")
    accepted = last if last and run.signals[last].request == signal.id else ""
    if accepted and signal.token:
        new.token = token_mark(signal.token)
    with suppress(HeadraceError):  # the request has been refused for its token
        signal_key = accepted or (
            read_token(signal.token).signal_key if signal.token else addresses.signal_key(BY_NAME + signal.name, ())
        )
        for cell in run.waits.get(signal_key, ())[:1]:
            if isinstance(op := cell.op, Wait):
                new.kind, new.node, new.name = "answer" if op.attempts else "signal", run.node_id(cell), op.name
                if accepted and op.attempts:
                    new.question, new.schema = _question_id(run, cell), op.schema


def _question_id(run: Run, cell: AnyCell) -> str:
    record, name = cast(WaitRecord, cell.record), subject(cell.op)
    return question_id(
        name, run.origin.secret, run.header.round, record.signal_key, record.earlier_attempts, record.prompt
    )
