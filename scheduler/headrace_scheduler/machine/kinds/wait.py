"""`hr.wait_for` and `hr.ask`: the waits that signals and answers settle."""

from typing import ClassVar, cast

from headrace_core import addresses
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.failures import bounded_text, failure
from headrace_core.flow.graph import BY_NAME, OF_BODY, Body, Next, Token, Wait
from headrace_core.identity import Address, read_token
from headrace_core.messages import FINISHED, Reply, Signal
from headrace_core.records import SETTLED, KeptSignal, Reason, WaitRecord
from headrace_scheduler.machine import dead_ends, journal, questions, signals
from headrace_scheduler.machine.cells import Cell, Scope
from headrace_scheduler.machine.delivering import objection_ahead
from headrace_scheduler.machine.inputs import input_of
from headrace_scheduler.machine.instructions import CheckEarly, Decode, Drift, NodeError, ReadSignal, SameSignal
from headrace_scheduler.machine.kind import Kind, Retrying
from headrace_scheduler.machine.kinds.body import named_waits
from headrace_scheduler.machine.run import NO_GRAPH, Run
from headrace_scheduler.machine.settling import NOTHING, fail, succeed
from headrace_scheduler.machine.step import Step

WaitCell = Cell[Wait, WaitRecord]

_NOT_ASKED = "it hadn't been asked when the answer was sent"
_NOT_BACK = "the run has been replanned or retried, and hadn't got back to it when the answer was sent"


def signalled(run: Run, event: Signal, step: Step) -> str | Reply:
    """Gives the verdict for the sender, or raises the refusal."""
    if event.id in run.header.heard:
        return "accepted"
    address = named_waits.redirected(run, _addressed(run, event))
    if address.round != run.header.round:
        return "closed"
    signal_key, cells = address.signal_key, cast("list[WaitCell]", run.waits.get(address.signal_key, []))
    index = cells[0].index if cells else _wait_at(run, signal_key)
    op = None if index is None else cast(Wait, run.graph.nodes[index].op)
    question = cells[0] if cells and op and op.attempts else None
    if event.token and question and not questions.takes(question.record, address.attempt):
        raise _not_open(op, _why_stale(question.record, address.attempt))
    if event.token and not cells and questions.is_coming_back(run.growth, signal_key):
        raise _not_open(op, _NOT_BACK)
    if event.token and not (op and op.attempts) and address.attempt != 1 + run.header.reissued.get(signal_key, 0):
        return "closed"
    if kept := run.signals.get(signal_key):
        if kept.request == event.id:
            return "accepted"
        if _repeats(run, index, event, kept):
            return "duplicate"
        return Reply(event.id, "closed", "", kept.value, kept.failure)
    if run.header.state in FINISHED or (cells and all(c.record.state in SETTLED or c.scope.closed for c in cells)):
        return "closed"
    if op and op.attempts and not (question and _was_open_for(question.record, event)):
        raise _not_open(op, _why_early(question.record) if question else _NOT_ASKED)
    if index is None and not event.failure:
        _check_early(run, signal_key, event.value)
    kept = KeptSignal(event.id, event.value, event.failure, carried=not event.token, answer=bool(question))
    try:
        if index is not None:
            kept.value, kept.checked = _read(run, index, kept, step), True
    except Drift:
        pass  # it is kept as it came, and its wait says `plan_drift`
    except HeadraceError as error:
        if not question or is_outage(error):
            raise
        _spend_attempt(run, question, event.id, step)
        raise HeadraceError(error.code, f"{error.message} {_cost(question)}") from None
    signals.keep(run, signal_key, kept, step)
    if run.growth:
        signals.remember(run, event.id)
    for cell in cells:
        if cell.record.reason in (Reason.SIGNAL, Reason.PERSON):
            if kept.checked:
                _deliver(run, cell, kept, step)
            else:
                run.start_over(cell)
    return "accepted"


class WaitKind(Kind[Wait, WaitRecord]):
    requests: ClassVar = {Signal: signalled}

    def open(self, run: Run, cell: WaitCell, scope: Scope) -> Scope:
        planned = cell.op.signal_key
        if signal_key := addresses.signal_key(planned, cell.frame.legs) if planned else cell.record.signal_key:
            run.waits.setdefault(signal_key, []).append(cell)
        if run.growth and OF_BODY in cell.op.signal_key:
            named_waits.note(run.growth, cell, cell.op)
        return scope

    def start(self, run: Run, cell: WaitCell, step: Step) -> None:
        op, record = cell.op, cell.record
        if op.signal_key:
            record.signal_key = addresses.signal_key(op.signal_key, cell.frame.legs)
        elif not record.signal_key:
            record.signal_key = _own_signal_key(run, run.ask(Decode(input_of(run, cell, step))))
            run.waits.setdefault(record.signal_key, []).append(cell)
        if op.attempts:
            record.prompt = bounded_text(str(run.ask(Decode(input_of(run, cell, step)))))
            questions.ask(cell)
            questions.note_prompt(run.header, op.name, record.prompt)
        if record.former_key:
            named_waits.take_over(run, record, step)
        record.ready = record.started = step.now
        record.attempts = record.earlier_attempts + 1
        if (kept := run.signals.get(record.signal_key)) and _accepts_early(run, cell, kept, step):
            return _deliver(run, cell, kept, step)
        if op.attempts:
            run.questions.append(cell)
        due = None if op.timeout is None else step.now + op.timeout
        run.update(cell, "waiting", Reason.PERSON if op.attempts else Reason.SIGNAL, due)
        return dead_ends.note_wait(run, cell)

    def wake(self, run: Run, cell: WaitCell, step: Step) -> None:
        if cell.scope.closed:
            return self.close(run, cell, step)
        if cell.op.attempts:
            journal.note_timeout(run, cell, step)
        message = f"Nothing came for {cell.op.name!r} within {cell.op.timeout:g} s."
        return fail(run, cell, failure("wait_timed_out", message), step)

    def restore(self, run: Run, cell: WaitCell) -> None:
        if cell.record.reason is Reason.PERSON:
            run.questions.append(cell)
        if cell.record.signal_key:
            named_waits.note_move(run, cell.record)

    def can_repeat(self, cell: WaitCell) -> bool:
        return False

    def afresh(self, run: Run, cell: WaitCell, why: Retrying, step: Step) -> WaitRecord:
        if cell.record.state in ("succeeded", "failed"):
            signals.forget(run, cell.record.signal_key, step)
        fresh = super().afresh(run, cell, why, step)
        fresh.refused = "" if why.stale else cell.record.refused
        fresh.former_key = cell.record.signal_key if OF_BODY in cell.record.signal_key else cell.record.former_key
        questions.carry_over(cell, fresh)
        return fresh


def _was_open_for(question: WaitRecord, answer: Signal) -> bool:
    """An answer by name may lie in the inbox while the run gets to a question that its sender never saw."""
    is_older = not answer.token and answer.sent is not None and answer.sent < (question.ready or 0)
    return question.reason is Reason.PERSON and not is_older


def _repeats(run: Run, index: int | None, event: Signal, kept: KeptSignal) -> bool:
    """Whether a signal says what the one that won said. A failure's traceback doesn't count."""
    if event.failure or kept.failure:
        ours, theirs = (why and (why.code, why.type, why.message) for why in (event.failure, kept.failure))
        return ours == theirs
    try:
        return event.value == kept.value or run.ask(SameSignal(index, (event.value, kept.value)))
    except (NodeError, Drift):
        return False


def _check_early(run: Run, signal_key: str, value: bytes) -> None:
    """For a signal whose wait isn't in the graph yet."""
    name = addresses.signal_key_base(signal_key).removeprefix(BY_NAME).partition(OF_BODY)[0]
    if why := objection_ahead(run, CheckEarly(name, value, is_signal=True)):
        raise HeadraceError("invalid_signal", why)


def _accepts_early(run: Run, cell: WaitCell, kept: KeptSignal, step: Step) -> bool:
    """Whether a signal that came before its wait opened will do. If not, the run's events list it as refused."""
    if cell.op.attempts and not kept.answer:
        why = "It came before its question."
    else:
        try:
            if not kept.checked:
                kept.value, kept.checked = _read(run, cell.index, kept, step), True
            return True
        except HeadraceError as error:
            if is_outage(error):
                raise
            why = "Its value is not of the wait's type."  # the refusal itself quotes the value, which may be a secret
    step.log.append(("early signal dropped", {"run": run.id, "node": run.node_id(cell), "why": why}))
    refusal = journal.entry(run, "refusal", step.now, failure("invalid_signal", why, request="signal"))
    refusal.node, refusal.name, refusal.value = run.node_id(cell), cell.op.name, kept.value
    journal.write(run, refusal, step)
    signals.forget(run, cell.record.signal_key, step)
    return False


def _deliver(run: Run, cell: WaitCell, kept: KeptSignal, step: Step) -> None:
    kept.carried = False
    signals.keep(run, cell.record.signal_key, kept, step)
    if kept.failure:
        fail(run, cell, kept.failure, step)
    else:
        run.note_sent(cell.op.name, kept.value)
        succeed(run, cell, kept.value if cell.op.schema else NOTHING, step)


def _read(run: Run, index: int, kept: KeptSignal, step: Step) -> bytes:
    if kept.failure or not cast(Wait, run.graph.nodes[index].op).schema:
        return kept.value
    try:
        return step.keep(run, run.ask(ReadSignal(index, kept.value)))
    except NodeError as error:
        raise HeadraceError("invalid_signal", error.failure.message) from None


def _spend_attempt(run: Run, cell: WaitCell, request: str, step: Step) -> None:
    op, record = cell.op, cell.record
    if record.refused == request:
        return
    record.refused = request
    run.changed[cell] = None
    if record.attempts - record.earlier_attempts < op.attempts:
        record.attempts, record.open_since = record.attempts + 1, 0
    else:
        fail(run, cell, failure("ask_rejected", f"{op.name!r} got no valid answer in {op.attempts} attempts."), step)


def _cost(cell: WaitCell) -> str:
    """What the sender of a refused answer is told."""
    op, record = cell.op, cell.record
    if record.state == "failed":
        return (
            f"That spent attempt {op.attempts} of {op.attempts}, so the question has failed with ask_rejected. "
            "Unless the flow catches that, the run has failed too: retry it to be asked again."
        )
    spent = record.attempts - record.earlier_attempts - 1
    return f"That spent attempt {spent} of {op.attempts}: {op.attempts - spent} left, under a new token."


def _named(run: Run) -> dict[str, list[int]]:
    """The graph's waits and tokens by name, its waits by signal key, and under "" what may lead to more of them."""
    if run.named is None:
        run.named = {}
        for index, node in enumerate(run.graph.nodes[: run.graph.planned or None]):
            op = node.op
            if isinstance(op, Wait | Token) and op.signal_key:
                run.named.setdefault(op.name, []).append(index)
                run.named.setdefault(addresses.signal_key(op.signal_key, ()), []).append(index)
            elif isinstance(op, Next | Body):
                run.named[""] = [index]
    return run.named


def _at_signal_key(run: Run, signal_key: str) -> list[int]:
    return _named(run).get(addresses.signal_key(addresses.signal_key_base(signal_key), ()), [])


def _wait_at(run: Run, signal_key: str) -> int | None:
    return next(
        (index for index in _at_signal_key(run, signal_key) if isinstance(run.graph.nodes[index].op, Wait)), None
    )


def _addressed(run: Run, event: Signal) -> Address:
    named = _named(run)
    if event.token:
        address = read_token(event.token, run.origin.secret)
        ours = _at_signal_key(run, address.signal_key) if address.round == run.header.round else []
        if event.name and ours and ours[0] not in named.get(event.name, ()):
            actual = cast(Wait, run.graph.nodes[ours[0]].op).name
            raise HeadraceError("deferred_mismatch", f"That token is for the wait {actual!r}, not for {event.name!r}.")
        return address
    signal_key = addresses.signal_key(BY_NAME + event.name, ())
    if event.name in named and signal_key not in named:
        message = (
            f"Several waits of this run are called {event.name!r}. Complete one by its token, from the run's status "
            "(on a command line, signal it by its node's id, from `headrace status`)."
        )
        raise HeadraceError("ambiguous_signal", message)
    has_looped = run.header.round > 0  # Earlier rounds' waits are forgotten, so the name may have been right.
    is_unknown = event.name not in named and "" not in named and run.graph is not NO_GRAPH
    if is_unknown and not (has_looped and run.header.state in FINISHED):
        known = ", ".join(repr(name) for name in named if name.isprintable()) or "none"
        which = "This run's current round" if has_looped else "This run"
        raise HeadraceError("invalid_signal", f"{which} has no wait called {event.name!r}. Its waits: {known}.")
    return Address(run.id, run.header.round, signal_key)


def _own_signal_key(run: Run, token: object) -> str:
    address = read_token(token)
    if address.run != run.id or address.round != run.header.round:
        message = f"The token belongs to another run or round ({address.run}), so nothing could settle this wait."
        raise HeadraceError("foreign_execution", f"{message} Wait by name, or on a token from hr.token in this body.")
    return read_token(token, run.origin.secret).signal_key


def _why_stale(question: WaitRecord, attempt: int) -> str:
    if attempt > question.attempts:
        return _why_early(question)
    if attempt <= question.earlier_attempts:
        return (
            "the run has been replanned or retried since this token was made, and asks it anew, since what was to be "
            "approved may have changed"
        )
    return "an answer that was refused has used up this token"


def _why_early(question: WaitRecord) -> str:
    return _NOT_BACK if question.earlier_attempts else _NOT_ASKED


def _not_open(op: Wait | None, why: str) -> HeadraceError:
    return HeadraceError(
        "answer_not_open",
        f"The question{f' {op.name!r}' if op else ''} isn't open to this answer: {why}. Once it is open, take its "
        "prompt and token from the run's status (on a command line, `status --json`).",
    )
