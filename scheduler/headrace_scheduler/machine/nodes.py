"""Moves one cell on, by its kind and its state."""

from collections.abc import Callable
from typing import Any, cast

from headrace_core.errors import Failure, is_outage
from headrace_core.failures import failure_of
from headrace_core.flow import graph as ops
from headrace_core.flow.planning.pinning import CODE_GONE, DRIFT_NOTES
from headrace_core.packing import pack
from headrace_core.plan import overlaps
from headrace_core.records import SETTLED
from headrace_core.values import Codec
from headrace_scheduler.machine import attempts, calls, children, files, legs, undo, waits
from headrace_scheduler.machine.cells import Cell
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Drift, NodeError, Step

HANDOVER = b"\xc1"
"""Begins the result that `to` gives. MessagePack never uses this byte, so no value begins with it."""
DRIFT_SECONDS = 5.0
"""How often a node whose code is gone looks for it again, in case it has been deployed."""

_codec = Codec()


def guarded(move: Callable[[Run, Cell, Step], None], run: Run, cell: Cell, step: Step) -> None:
    """Whatever goes wrong in a move is that node's failure, unless it is the store's.

    A head with open legs can't settle yet. It moves again when they have ended, and fails then.
    """
    try:
        move(run, cell, step)
    except Drift as drift:
        calls.release(run, cell, step)
        if (note := str(drift) or CODE_GONE) not in cell.record.notes:
            cell.record.notes = (*(old for old in cell.record.notes if not old.startswith(DRIFT_NOTES)), note)
            step.log.append(
                ("plan drifted", {"run": run.id, "node": run.node_id(cell), "code": "plan_drift", "reason": note})
            )
        run.update(cell, "waiting", "plan_drift", step.now + DRIFT_SECONDS)
    except Exception as error:
        why = blame(error)
        if cell.record.state in SETTLED:
            raise
        if not cell.open:
            calls.release(run, cell, step)
            run.fail(cell, why, step)
        elif cell.record.state == "pending":
            _close_legs(run, cell)


def blame(error: Exception) -> Failure:
    """An outage of the store is nobody's failure, so it is raised again."""
    if is_outage(error):
        raise error
    return error.failure if isinstance(error, NodeError) else failure_of(error, "internal_error")


def move(run: Run, cell: Cell, step: Step) -> None:
    state, kind = cell.record.state, type(cell.node.op)
    if state == "pending":
        if cell.blocked or cell.scope.closed:
            _skip(run, cell, step)
        elif cell.missing or (kind is ops.Rescue and cell.open) or (run.deferred and legs.defer(run, cell)):
            return
        elif run.header.hold or run.header.paused:
            _park(run, cell, step)
        elif run.unwritten and _writer_failed(run, cell):
            cell.record.name = "failure"
            cell.blocked = True
            _skip(run, cell, step)
        else:
            _STARTS[kind](run, cell, step)
    elif state in SETTLED:
        return
    elif kind is ops.Rescue:
        _rescue(run, cell, step)
    elif cell.record.reason == "merge":
        files.merged(run, cell, step)
    elif cell.scope.closed:
        _close(run, cell, step)
    elif kind is ops.Each:
        legs.continue_each(run, cell, step)
    elif kind is ops.Poll:
        legs.continue_poll(run, cell, step)


def wake(run: Run, cell: Cell, step: Step) -> None:
    """The time that a cell was waiting for has come."""
    kind, reason = type(cell.node.op), cell.record.reason
    if reason in ("plan_drift", "room") or (kind is ops.Call and reason == "timer"):
        run.start_over(cell)
    elif kind is ops.Call:
        attempts.timed_out(run, cell, step)
    elif cell.scope.closed:
        _close(run, cell, step)
    elif kind is ops.Wait:
        waits.timed_out(run, cell, step)
    elif kind is ops.Poll:
        legs.open_leg(run, cell)
    else:
        run.succeed(cell, waits.NOTHING, step)


def _park(run: Run, cell: Cell, step: Step) -> None:
    """A run that stands still keeps no place at a gate from the others."""
    if cell.record.gates:
        calls.release(run, cell, step)
        run.changed[cell] = None
    run.allowance += 1
    run.parked.append(cell)


def _skip(run: Run, cell: Cell, step: Step) -> None:
    # Files order nodes through chains of edges, so a skipped link must still wait its turn.
    if cell.missing and run.graph.has_files:
        return
    if cell.open:
        _close_legs(run, cell)
        return
    calls.release(run, cell, step)
    if run.graph.keep_going and _lost_to_failure(cell):
        cell.record.name = "failure"
    stopped = cell.scope.closed and (run.header.stop or cell.record.ready)
    run.settle(cell, "cancelled" if stopped else "skipped", step)


def _close_legs(run: Run, cell: Cell) -> None:
    for inner in cell.inner:
        if not inner.closed:
            run.close(inner)


def _lost_to_failure(cell: Cell) -> bool:
    """Whether it would have run but for a failure, unlike a node in an arm that wasn't taken."""
    needs = cell.needs()
    if type(cell.node.op) is ops.Join:
        return any(need.spoiled for need in needs)
    unmet = [need.spoiled for need in needs if need.record.state in ("failed", "skipped")]
    return bool(unmet) and all(unmet)


def _writer_failed(run: Run, reader: Cell) -> bool:
    """A reader has an edge only to the last writer, which may have succeeded after an earlier one failed.

    A failure that a `catch` has dealt with doesn't stop it, nor does one in another leg.
    """
    if not reader.node.files or reader.role != "call":
        return False
    reads, ours, place = reader.node.files.effects.reads, set(reader.scope.outwards()), dict(reader.frame.legs)
    return any(
        next((scope for scope in writer.scope.outwards() if scope.failure), None) in ours
        and all(place.get(head, leg) == leg for head, leg in writer.frame.legs)
        for read in reads
        for path in ((read, "") if isinstance(read, str) else run.unwritten)
        for entry, writer in run.unwritten.get(path, ())
        if overlaps(read, entry)
    )


def _close(run: Run, cell: Cell, step: Step) -> None:
    record = cell.record
    if isinstance(cell.node.op, ops.Each | ops.Poll):
        legs.close(run, cell, step)
    elif record.state != "waiting":
        attempts.close(run, cell, step)
    elif record.reason == "child":
        children.close(run, cell, step)
    else:
        calls.withdraw(run, cell, step)
        run.settle(cell, "cancelled", step)


def _rescue(run: Run, cell: Cell, step: Step) -> None:
    body = cell.inner[0]  # type: ignore[misc]
    if cell.record.state == "pending" and (body.breached or not body.failure):
        return run.settle(cell, "skipped", step)
    progress = undo.pursue(run, body)
    if isinstance(progress, Failure):
        return run.fail(cell, progress, step)
    if progress == "busy":
        return run.update(cell, "running")
    return run.succeed(cell, _codec.encode(body.failure), step)


def _apply(run: Run, cell: Cell, step: Step) -> None:
    value = step.host.apply(run, cell.node, cast(ops.Apply, cell.node.op), run.input(cell, step))
    cell.record.ready = cell.record.started = step.now
    cell.record.attempts += 1
    run.succeed(cell, step.keep(run.owner, value), step)


def _result(run: Run, cell: Cell, step: Step) -> None:
    value = run.input(cell, step)
    run.succeed(cell, value if value.startswith(HANDOVER) else step.keep(run.owner, value), step)


def _arm(run: Run, cell: Cell, step: Step) -> None:
    if step.host.truth(run, run.input(cell, step)) == cast(ops.Arm, cell.node.op).when:
        run.succeed(cell, waits.NOTHING, step)
    else:
        run.settle(cell, "skipped", step)


def _join(run: Run, cell: Cell, step: Step) -> None:
    for result in cell.needs():
        if result.record.state == "succeeded":
            return run.succeed(cell, result.record.value, step)
    return _skip(run, cell, step)


def _next(run: Run, cell: Cell, step: Step) -> None:
    arguments = step.keep_arguments(run.owner, run.input(cell, step))
    run.succeed(cell, HANDOVER + pack((cast(ops.Next, cell.node.op).flow, arguments)), step)


_STARTS: dict[Any, Callable[[Run, Cell, Step], None]] = {
    ops.Call: calls.start,
    ops.Apply: _apply,
    ops.Result: _result,
    ops.Arm: _arm,
    ops.Join: _join,
    ops.Guard: lambda run, cell, step: run.succeed(cell, waits.NOTHING, step),
    ops.Rescue: _rescue,
    ops.Each: legs.start_each,
    ops.Poll: legs.begin,
    ops.Item: legs.start_item,
    ops.Sleep: waits.start_sleep,
    ops.Wait: waits.start_wait,
    ops.Token: waits.start_token,
    ops.Child: children.start,
    ops.Next: _next,
}
