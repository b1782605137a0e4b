"""Sleeps, tokens, and the waits that signals and answers settle."""

from typing import cast

from headrace_core import addresses
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.failures import failure, printable
from headrace_core.flow.graph import BY_NAME, Next, Sleep, Token, Wait
from headrace_core.flow.timing import wake_time
from headrace_core.identity import Address, make_token, read_token
from headrace_core.messages import FINISHED, Signal
from headrace_core.packing import pack
from headrace_core.records import SETTLED, SIGNAL, Kept
from headrace_scheduler.machine.cells import Cell
from headrace_scheduler.machine.run import NO_GRAPH, Run
from headrace_scheduler.machine.step import Drift, NodeError, Step

NOTHING = pack(None)
_REMEMBERED = 8


def start_sleep(run: Run, cell: Cell, step: Step) -> None:
    value = step.host.decode(run, run.input(cell, step))
    cell.record.ready = cell.record.started = step.now
    run.update(cell, "waiting", "timer", wake_time(value, cast(Sleep, cell.node.op).until, step.now))


def start_token(run: Run, cell: Cell, step: Step) -> None:
    slot = token_slot(cell)
    question = next((wait for wait in run.waits.get(slot, ()) if cast(Wait, wait.node.op).attempts), None)
    attempt = 1 + (question.record.spent if question else run.header.reissued.get(slot, 0))
    run.succeed(cell, pack(make_token(Address(run.id, run.header.round, slot, attempt), run.origin.secret)), step)


def token_slot(cell: Cell) -> str:
    op = cast(Token, cell.node.op)
    return addresses.slot(op.slot, cell.frame.legs[: op.depth])


def reissue(run: Run, slot: str, step: Step) -> None:
    """Void a slot's tokens, and whatever was sent with them."""
    run.header.reissued[slot] = run.header.reissued.get(slot, 0) + 1
    forget(run, slot, step)


def start_wait(run: Run, cell: Cell, step: Step) -> None:
    op, record = cast(Wait, cell.node.op), cell.record
    if op.slot:
        record.name = addresses.slot(op.slot, cell.frame.legs)
    else:
        record.name = _own_slot(run, step.host.decode(run, run.input(cell, step)))
        run.waits.setdefault(record.name, []).append(cell)
    if op.attempts:
        record.prompt = printable(str(step.host.decode(run, run.input(cell, step))))
    record.ready = record.started = step.now
    record.attempts = record.spent + 1
    if kept := run.signals.get(record.name):
        try:
            if op.attempts and not kept.answer:
                raise HeadraceError("answer_not_open", "It came before its question.")
            if not kept.checked:
                kept.value, kept.checked = _read(run, cell.index, kept, step), True
            return _deliver(run, cell, kept, step)
        except HeadraceError as error:
            if is_outage(error):
                raise
            # A refusal quotes the value, which may be a secret.
            why = error.message if error.code == "answer_not_open" else "Its value is not of the wait's type."
            step.log.append(("early signal dropped", {"run": run.id, "node": run.node_id(cell), "why": why}))
            forget(run, record.name, step)
    due = None if op.timeout is None else step.now + op.timeout
    return run.update(cell, "waiting", "person" if op.attempts else "signal", due)


def timed_out(run: Run, cell: Cell, step: Step) -> None:
    op = cast(Wait, cell.node.op)
    run.fail(cell, failure("wait_timed_out", f"Nothing came for {op.name!r} within {op.timeout:g} s."), step)


def signal(run: Run, event: Signal, step: Step) -> str:
    """Gives the verdict for the sender, or raises the refusal."""
    if event.id in run.header.heard:
        return "accepted"
    address = _addressed(run, event)
    if address.round != run.header.round:
        return "closed"
    slot, cells = address.slot, run.waits.get(address.slot, [])
    index = cells[0].index if cells else _wait_at(run, slot)
    op = None if index is None else cast(Wait, run.graph.nodes[index].op)
    question = cells[0] if cells and op and op.attempts else None
    if event.token and question and address.attempt != max(question.record.attempts, 1):
        raise _not_open(op)
    if event.token and not (op and op.attempts) and address.attempt != 1 + run.header.reissued.get(slot, 0):
        return "closed"
    if kept := run.signals.get(slot):
        return "accepted" if kept.request == event.id else "duplicate"
    if run.header.state in FINISHED or (cells and all(c.record.state in SETTLED or c.scope.closed for c in cells)):
        return "closed"
    if op and op.attempts and not (question and question.record.reason == "person"):
        raise _not_open(op)
    kept = Kept(event.id, event.value, event.failure, carried=not event.token, answer=bool(question))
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
    _keep(run, slot, kept, step)
    for cell in cells:
        if cell.record.reason in ("signal", "person"):
            _deliver(run, cell, kept, step) if kept.checked else run.start_over(cell)
    return "accepted"


def forget(run: Run, slot: str, step: Step) -> None:
    if run.signals.pop(slot, None):
        step.batch.puts[run.record][SIGNAL + slot] = None


def end_round(run: Run, next_owner: str, step: Step) -> None:
    """A signal that was sent by name and not used waits for the next round."""
    run.header.reissued = {}
    for slot, kept in list(run.signals.items()):
        if kept.carried:
            _keep(run, slot, Kept(kept.request, kept.value, kept.failure, carried=True), step)
            step.reference(next_owner, kept.value)
        else:
            run.header.heard = (*run.header.heard, kept.request)[-_REMEMBERED:]
            forget(run, slot, step)


def _keep(run: Run, slot: str, kept: Kept, step: Step) -> None:
    run.signals[slot] = kept
    step.batch.puts[run.record][SIGNAL + slot] = pack(kept)


def _deliver(run: Run, cell: Cell, kept: Kept, step: Step) -> None:
    kept.carried = False
    _keep(run, cell.record.name, kept, step)
    if kept.failure:
        run.fail(cell, kept.failure, step)
    else:
        run.succeed(cell, kept.value if cast(Wait, cell.node.op).schema else NOTHING, step)


def _read(run: Run, index: int, kept: Kept, step: Step) -> bytes:
    node = run.graph.nodes[index]
    op = cast(Wait, node.op)
    if kept.failure or not op.schema:
        return kept.value
    try:
        return step.keep(run.owner, step.host.coerce(run, node, op, kept.value))
    except NodeError as error:
        raise HeadraceError("invalid_signal", error.failure.message) from None


def _spend_attempt(run: Run, cell: Cell, request: str, step: Step) -> None:
    op, record = cast(Wait, cell.node.op), cell.record
    if record.key == request:
        return
    record.key = request
    run.changed[cell] = None
    if record.attempts - record.spent < op.attempts:
        record.attempts += 1
    else:
        run.fail(cell, failure("ask_rejected", f"{op.name!r} got no valid answer in {op.attempts} attempts."), step)


def _cost(cell: Cell) -> str:
    """What the sender of a refused answer is told."""
    op, record = cast(Wait, cell.node.op), cell.record
    if record.state == "failed":
        return (
            f"That spent attempt {op.attempts} of {op.attempts}, so the question has failed with ask_rejected. "
            "Unless the flow catches that, the run has failed too: retry it to be asked again."
        )
    spent = record.attempts - record.spent - 1
    return f"That spent attempt {spent} of {op.attempts}: {op.attempts - spent} left, under a new token."


def _named(run: Run) -> dict[str, list[int]]:
    """The graph's waits and tokens by name, its waits by slot, and under "" its handovers."""
    if run.named is None:
        run.named = {}
        for index, node in enumerate(run.graph.nodes):
            op = node.op
            if isinstance(op, Wait | Token) and op.slot:
                run.named.setdefault(op.name, []).append(index)
                run.named.setdefault(addresses.slot(op.slot, ()), []).append(index)
            elif isinstance(op, Next):
                run.named[""] = [index]
    return run.named


def _at_slot(run: Run, slot: str) -> list[int]:
    return _named(run).get(addresses.slot(addresses.slot_base(slot), ()), [])


def _wait_at(run: Run, slot: str) -> int | None:
    return next((index for index in _at_slot(run, slot) if isinstance(run.graph.nodes[index].op, Wait)), None)


def _addressed(run: Run, event: Signal) -> Address:
    named = _named(run)
    if event.token:
        address = read_token(event.token, run.origin.secret)
        ours = _at_slot(run, address.slot) if address.round == run.header.round else []
        if event.name and ours and ours[0] not in named.get(event.name, ()):
            actual = cast(Wait, run.graph.nodes[ours[0]].op).name
            raise HeadraceError("deferred_mismatch", f"That token is for the wait {actual!r}, not for {event.name!r}.")
        return address
    slot = addresses.slot(BY_NAME + event.name, ())
    if event.name in named and slot not in named:
        message = (
            f"Several waits of this run are called {event.name!r}. Complete one by its token, from the run's status "
            "(on a command line, signal it by its node's id, from `headrace status`)."
        )
        raise HeadraceError("ambiguous_signal", message)
    if event.name not in named and "" not in named and run.graph is not NO_GRAPH:
        known = ", ".join(repr(name) for name in named if name.isprintable()) or "none"
        raise HeadraceError("invalid_signal", f"This run has no wait called {event.name!r}. Its waits: {known}.")
    return Address(run.id, run.header.round, slot)


def _own_slot(run: Run, token: object) -> str:
    address = read_token(token)
    if address.run != run.id or address.round != run.header.round:
        message = f"The token belongs to another run or round ({address.run}), so nothing could settle this wait."
        raise HeadraceError("foreign_execution", f"{message} Wait by name, or on a token from hr.token in this body.")
    return read_token(token, run.origin.secret).slot


def _not_open(op: Wait | None) -> HeadraceError:
    return HeadraceError(
        "answer_not_open",
        f"The question {op.name if op else ''!r} isn't open to this answer: it hasn't been asked yet, or the token is "
        "for another attempt. Take the current token from the run's status (on a command line, `status --json`).",
    )
