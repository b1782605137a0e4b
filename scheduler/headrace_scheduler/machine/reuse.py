"""The results of sealed calls that a replan has taken out of the graph, for when the body makes those calls again.

Equal arguments aren't enough, since a call may read what an earlier one wrote, or what a wait was for. So a result is
reused only if all the calls and waits that now come before it are ones that came before it then, and none has run anew.
"""

import math

from msgspec.structs import replace

from headrace_core.flow.graph import Call, Child, Poll, Receive, Sleep, Wait
from headrace_core.records import CallRecord
from headrace_core.records.turns import Spare
from headrace_scheduler.machine import spares, streams
from headrace_scheduler.machine.cells import AnyCell
from headrace_scheduler.machine.growth import Growth, History, awaits_around
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.settling import succeed
from headrace_scheduler.machine.staleness import owners
from headrace_scheduler.machine.step import Step

_NOTE = "its result is from before the replan"
_OUTSIDE = (Call, Child, Receive, Sleep, Wait)
"""The ops that may change the world, or give it time to change."""


def trace(run: Run, cell: AnyCell, cut: int, arguments: bytes) -> Spare | None:
    """Where a finished cell stood in its history. `arguments` is empty unless its result may be reused."""
    if not isinstance(cell.op, _OUTSIDE) or cell.record.state != "succeeded":
        return None
    awaited = awaits_around(cell)[0]
    heard = len(awaited.body.history.turns) if awaited.heard is None else awaited.heard
    call = _called(cell.op) if isinstance(cell.op, Call) else ""
    return Spare(run.node_id(cell), cell.record, turn=cut, arguments=arguments, call=call, span=(awaited.added, heard))


def may_be_reused(cell: AnyCell) -> bool:
    op = cell.op
    return isinstance(op, Call) and op.tier == "sealed" and not cell.node.files and cell.record.state == "succeeded"


def stand_in(run: Run, growth: Growth, cell: AnyCell, step: Step) -> bool:
    """A cell is about to start. Tells whether it has been given its result from before the replan instead."""
    old, op = growth.traces.get(run.node_id(cell)), cell.op
    if not (old and old.span and old.arguments and isinstance(op, Call) and cell.role == "call"):
        return False
    in_poll = any(isinstance(head.op, Poll) for head in owners(cell))  # its checks follow one another without edges
    if (
        in_poll
        or cell.record.attempts
        or cell.node.files
        or old.call != _called(op)
        or not (around := awaits_around(cell))
    ):
        return False
    added = old.span[0]
    if _heard_until(run, growth, around[0].body.history, old.turn, around[0].added) > added:
        return False
    if any(_span(run, growth, need)[0] > added for need in _unheard_needs(cell)):
        return False
    if spares.digest(run, cell, step) != old.arguments:
        return False
    for serial in growth.spares_by_name.get(old.id, [])[:]:
        spares.remove(run, growth, serial, step)
    assert isinstance(old.record, CallRecord)
    cell.record = replace(old.record, notes=(_NOTE,))
    succeed(run, cell, cell.record.value, step)
    streams.reinstate(run, cell, step)
    return True


def _called(op: Call) -> str:
    return f"{op.action} {op.tier} {op.version}"


def _span(run: Run, growth: Growth, cell: AnyCell) -> tuple[float, float]:
    """The turns in which it was first made and heard of, if it has only got the same outcome back."""
    old, record = growth.traces.get(run.node_id(cell)), cell.record
    if old and (record.attempts, record.ended) == (old.record.attempts, old.record.ended):
        is_repeat = True  # it has stayed in the graph
    elif isinstance(cell.op, Wait | Receive):
        is_repeat = record.started == record.ended and not (isinstance(cell.op, Wait) and cell.op.attempts)
    else:
        is_repeat = _NOTE in record.notes or spares.has_stood(cell)
    return old.span if old and old.span and is_repeat and record.value == old.record.value else (math.inf, math.inf)


def _heard_until(run: Run, growth: Growth, history: History, cut: int, last: int) -> float:
    """Of all that a history has heard from the cut to turn `last`: the latest turn in which it did so before."""
    latest = history.heard_before
    for number in range(len(latest), last + 1):
        turn, spans = history.turns[number], [latest[-1] if latest else 0]
        if number >= cut and turn.event not in ("begin", "cancel"):
            cells = (cell for each in (turn.subject, *turn.also) for cell in history.awaits[each].walk())
            spans += (_span(run, growth, cell)[1] for cell in cells if _is_outside(cell))
        latest.append(max(spans))
    return latest[last]


def _unheard_needs(cell: AnyCell) -> list[AnyCell]:
    """The nearest calls and waits that it follows by edges, and that its history hadn't been told of."""
    heads = [head for head in owners(cell) if not head.catches]
    found = list(dict.fromkeys(need for each in (cell, *heads) for need in each.needs()))
    met, needs, added = set(found), [], awaits_around(cell)[0].added
    for each in found:
        if not (around := awaits_around(each)) or (around[0].heard is not None and around[0].heard <= added):
            continue
        if _is_outside(each):
            needs.append(each)
            continue
        found += (more := {*each.needs(), *(inner for leg in each.inner for inner in leg.cells)} - met)
        met.update(more)
    return needs


def _is_outside(cell: AnyCell) -> bool:
    return isinstance(cell.op, _OUTSIDE) and cell.record.state != "skipped"
