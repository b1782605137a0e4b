"""Noticing that an await has ended, and that a body has."""

from dataclasses import replace

from headrace_core.errors import Failure
from headrace_core.failures import failure, had_no_effect, is_unknown
from headrace_core.flow.graph import HANDOVER, Call, Receive
from headrace_core.flow.turns import Event
from headrace_core.records import SETTLED, CallRecord
from headrace_scheduler.machine import incidents, spares, undo
from headrace_scheduler.machine.cells import ArmScope
from headrace_scheduler.machine.growth import Awaited, News, Running, failure_in
from headrace_scheduler.machine.kinds.body import turns
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.settling import route, settle, succeed
from headrace_scheduler.machine.step import Step


def review(run: Run, body: Running, step: Step) -> None:
    """Something has changed in a body's awaits, or around it."""
    cell, history = body.cell, body.history
    if body.undoing:
        body.drained.extend(body.undoing)
        body.undoing.clear()
    if history.halted is None and history.root.scope.closed and _must_not_be_entered(run, body):
        turns.halt(run, history, None, step)
    while body.drained:
        if not isinstance(drained := body.drained.popleft(), list):
            _drained(run, drained, step)
        elif history.halted is None:
            history.tell(News("value", drained))
    if history.halted is None and cell.scope.closed and not body.cancel_is_due:
        body.cancel_is_due = True
        history.tell(News("cancel", body))
    if history.root.record.drifted is not None and body.cancelled is None and _has_lost(body):
        for awaited in cell.inner:  # The body can't be told, and its calls mustn't go on until it can.
            if isinstance(awaited, Awaited) and awaited.role == "call" and awaited.left and not awaited.dismissed:
                run.dismiss(awaited)
    if not cell.open and not body.undoing and (body.ended is not None or history.halted is not None):
        _end(run, body, step)


def _has_lost(body: Running) -> bool:
    return any(isinstance(scope, ArmScope) and scope.beaten_by for scope in body.cell.scope.outwards())


def _must_not_be_entered(run: Run, body: Running) -> bool:
    """Whether a body that is being stopped must end without running its clean-up code.

    After an unknown outcome no clean-up is safe, a second cancellation skips it, and a body that has drifted can't be
    replayed as far as its clean-up.
    """
    return is_unknown(run.root.failure) or run.header.forced or body.history.root.record.drifted is not None


def _drained(run: Run, awaited: Awaited, step: Step) -> None:
    history = awaited.body.history
    if history.halted is None and awaited.breached:
        turns.halt(run, history, None, step)
    if history.halted is not None and awaited.undoing is None:
        return None
    if awaited.role == "unawaited" and awaited.failure:
        return turns.halt(run, history, awaited.failure, step)
    event = _outcome(awaited)
    if awaited.stopped is not None and not _is_too_late(awaited, event):
        progress, event = undo.pursue(run, awaited), "cancelled"
        if isinstance(progress, Failure):
            return turns.halt(run, history, replace(progress, node=run.node_id(awaited.target)), step)
        if progress == "busy":
            return awaited.body.undoing.append(awaited)
    wanted = awaited.role == "call" or (awaited.role == "timer" and awaited.stopped is None)
    if wanted and history.halted is None and not awaited.news:
        awaited.news = News(event, awaited)
        history.tell(awaited.news)
    return None


def _outcome(awaited: Awaited) -> Event:
    record = awaited.target.record
    if record.state == "succeeded" and not awaited.failure:
        return "handover" if record.value.startswith(HANDOVER) else "value"
    return "failure" if failure_in(awaited) else "cancelled"


def _is_too_late(awaited: Awaited, event: Event) -> bool:
    """Whether an await that was cancelled gives its outcome all the same, because something irreversible has run.

    A gather can give that outcome only with all the others, so its other calls count too, if they have all finished.
    """
    if event == "cancelled":
        return False
    if (group := awaited.group) and group.is_too_late is None:
        acted = set(filter(_has_acted, group.members))
        group.is_too_late = bool(acted) and all(each in acted or _has_result(each) for each in group.members)
    return bool(group and group.is_too_late) or _has_acted(awaited)


def _has_result(awaited: Awaited) -> bool:
    """Whether it has a result that its cancellation hasn't begun to take back. A message always goes back."""
    if awaited.heard is not None:
        return awaited.body.history.turns[awaited.heard].event == "value"
    taken_back = any(cell.side_call("undo") or isinstance(cell.op, Receive) for cell in awaited.walk())
    return _outcome(awaited) == "value" and not taken_back


def _has_acted(awaited: Awaited) -> bool:
    for cell in awaited.walk():
        record, op = cell.record, cell.op
        if record.irreversible:
            return True
        if isinstance(op, Call) and op.tier == "irreversible" and isinstance(record, CallRecord):
            # `NoEffect` speaks for one attempt. With a key, an earlier one may have ended in any other way.
            if op.repeatable and record.attempts > 1:
                return True
            if record.started and not (record.state == "failed" and had_no_effect(record.failure)):
                return True
    return False


def _end(run: Run, body: Running, step: Step) -> None:
    cell, history, result = body.cell, body.history, body.result
    if cell.record.state in SETTLED:
        return None
    if cell is history.root:
        history.script.unload()
    if history.halted is not None:
        why = history.root.record.failure
    elif result and result.stopped is None and result.target.record.state == "succeeded":
        if cell is history.root and run.growth and run.growth.spares and not cell.scope.closed:
            spares.check_all_repeated(run, cell)
        return succeed(run, cell, result.target.record.value, step)
    else:
        why = failure_in(result) if result else body.ending.failure if body.ending else None
    breached = not why and any(awaited.breached for awaited in cell.inner)
    if not (why or breached or cell.scope.closed or history.halted is not None):
        why = failure("flow_failed", "The body returned the value of a call that it had cancelled.")
    if why:  # unlike `fail`, this keeps the name of the node where it began
        is_new = incidents.is_new(why)
        cell.record.failure = why = replace(why, node=why.node or run.node_id(cell).removesuffix(":body"))
        incidents.note_body(run, cell, why, step, is_new=is_new)
        cell.record.secondary = not route(run, cell, why)
    settle(run, cell, "failed" if why or breached else "cancelled", step)
    return None
