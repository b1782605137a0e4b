"""Compensating for what a failed scope had done."""

from typing import Literal

from headrace_core.errors import Failure
from headrace_core.failures import failure
from headrace_core.flow.graph import Call, Item
from headrace_scheduler.machine.cells import Cell, Scope
from headrace_scheduler.machine.run import Run


def pursue(run: Run, scope: Scope) -> Failure | Literal["busy", "done"]:
    """Undo one node at a time, the last to finish first. A failure stops it, since the rest lie beneath that node."""
    if scope.undoing is None:
        scope.undoing = _to_undo(scope)
        scope.undoing += filter(failed, scope.undoing[:])  # a `catch` inside may have got no further than this
    while scope.undoing:
        cell = scope.undoing[-1]
        undo = cell.aide("undo") or run.assist(cell, "undo", scope.owner)
        undo.scope.owner = scope.owner
        if undo.record.state == "failed" and (cause := undo.record.failure):
            message = f"The undo of {run.node_id(cell)} failed ({cause.type}: {cause.message}). Retry the run to go on."
            return failure("undo_failed", message, undo=cause.node, cause=str(scope.failure or run.header.stop))
        if undo.record.state != "succeeded":
            return "busy"
        scope.undoing.pop()
    return "done"


def failed(cell: Cell) -> bool:
    undo = cell.aide("undo")
    return undo is not None and undo.record.state == "failed"


def _to_undo(scope: Scope) -> list[Cell]:
    cells = list(scope.walk())
    owed = [
        cell
        for cell in cells
        if isinstance(op := cell.node.op, Call)
        and op.tier == "compensable"
        and (cell.record.state == "succeeded" or cell.record.doubt or cell.record.value)
    ]
    if not owed:
        return []
    relied_on = _beneath([cell for cell in cells if cell.record.irreversible])
    ends: dict[Cell, float] = {}
    for cell in cells:  # a failover may set the clock back, and nothing may seem to have ended before what it needed
        ends[cell] = max([cell.record.ended or 0, *(ends.get(need, 0) for need in _below(cell))])
    return sorted((cell for cell in owed if cell not in relied_on), key=ends.__getitem__)


def _below(cell: Cell) -> list[Cell]:
    """A leg depends on what its head was given, but not on the other legs."""
    needs = cell.frame[cell.index - 1].needs() if isinstance(cell.node.op, Item) else cell.needs()
    return needs + [inner for scope in cell.inner for inner in scope.cells]


def _beneath(cells: list[Cell]) -> set[Cell]:
    """Everything that these cells depended on."""
    found: set[Cell] = set()
    while cells:
        below = _below(cells.pop())
        cells += [each for each in below if each not in found]
        found.update(below)
    return found
