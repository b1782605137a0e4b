"""How any cell ends, and what that means for the cells and scopes around it."""

from dataclasses import replace

from headrace_core.errors import Failure
from headrace_core.failures import is_unknown
from headrace_core.packing import pack
from headrace_core.records import NodeState
from headrace_scheduler.machine import incidents
from headrace_scheduler.machine.cells import AnyCell
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step

NOTHING = pack(None)


def succeed(run: Run, cell: AnyCell, value: bytes, step: Step) -> None:
    cell.record.value, cell.record.failure = value, None
    step.size += len(value)
    settle(run, cell, "succeeded", step)


def fail(run: Run, cell: AnyCell, failure: Failure, step: Step) -> None:
    is_new = incidents.is_new(failure)
    cell.record.failure = failure = replace(failure, node=run.node_id(cell))
    if is_new:
        incidents.note(run, cell, failure, step, final=True)
    cell.record.secondary = not route(run, cell, failure)
    settle(run, cell, "failed", step)


def settle(run: Run, cell: AnyCell, state: NodeState, step: Step) -> None:
    record = cell.record
    record.state, record.ended = state, step.now
    if record.reason or record.due is not None:
        record.reason = record.due = None
    run.changed[cell] = None
    for observer in step.observers:
        observer.settled(run, cell)
    if run.stirred is not None:
        run.stirred.append(cell)
    agenda, spoiled = run.agenda, state != "succeeded"
    if spoiled:
        note_unwritten(run, cell)
    for waiter in cell.waiters:
        if waiter.record.state == "pending":
            waiter.missing -= 1
            if spoiled and not waiter.tolerant:
                waiter.blocked = True
            if waiter.blocked or not waiter.missing:
                agenda.append(waiter)
    for follower in cell.followers:
        follower.missing -= 1
        agenda.append(follower)
    scope = cell.scope
    scope.left -= 1
    if not scope.left and scope.owner:
        scope.owner.open -= scope.parent is not None
        if scope.drained():
            agenda.append(scope.owner)


def note_unwritten(run: Run, cell: AnyCell) -> None:
    if run.graph.keep_going and (files := cell.node.files) and cell.role == "call" and cell.spoiled:
        for entry in (*files.effects.writes, *files.effects.removes):
            run.unwritten.setdefault(entry if isinstance(entry, str) else "", []).append((entry, cell))


def route(run: Run, cell: AnyCell, failure: Failure) -> bool:
    """Hand a failure to the nearest `catch` that takes it, or else to the round. Tells if it is the first there."""
    for scope in cell.scope.outwards():
        if scope.takes(failure):
            break
        scope.breached = True
    # An unknown outcome needs a person, so no other failure may hide it, least of all from a parent's `catch`.
    if not scope.failure or (is_unknown(failure) and not is_unknown(scope.failure)):
        scope.failure = failure
    if not scope.closed and not run.graph.keep_going:
        run.close(scope)
    return scope.failure is failure
