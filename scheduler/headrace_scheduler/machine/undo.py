"""Compensating for what a failed scope had done."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Literal

from headrace_core.errors import Failure
from headrace_core.failures import failure
from headrace_scheduler.machine import spares
from headrace_scheduler.machine.cells import AnyCell, Scope
from headrace_scheduler.machine.growth import Floors, seen_before
from headrace_scheduler.machine.kind import kind_of
from headrace_scheduler.machine.opening import open_side_call
from headrace_scheduler.machine.run import Run


def pursue(run: Run, scope: Scope) -> Failure | Literal["busy", "done"]:
    """Undo one node at a time, the last to finish first. A failure stops it, since the rest lie beneath that node."""
    if scope.undoing is None:
        scope.undoing = _to_undo(run, scope)
        scope.undoing += filter(failed, scope.undoing[:])  # a `catch` inside may have got no further than this
    while scope.undoing:
        cell = scope.undoing[-1]
        undo = cell.side_call("undo") or open_side_call(run, cell, "undo", scope.owner)
        undo.scope.owner = scope.owner
        if undo.record.state == "failed" and (cause := undo.record.failure):
            message = f"The undo of {run.node_id(cell)} failed ({cause.type}: {cause.message}). Retry the run to go on."
            return failure("undo_failed", message, undo=cause.node, cause=str(scope.failure or run.header.stop))
        if undo.record.state != "succeeded":
            return "busy"
        scope.undoing.pop()
    if run.mailbox:
        _give_back(run, scope, False)
    return "done"


def failed(cell: AnyCell) -> bool:
    undo = cell.side_call("undo")
    return undo is not None and undo.record.state == "failed"


def owed(run: Run, cells: list[AnyCell]) -> list[AnyCell]:
    """Those of some cells that a failure of the round would undo."""
    return owed_in(run)(cells)


def owed_in(run: Run) -> Callable[[list[AnyCell]], list[AnyCell]]:
    """`owed`, to be asked many times while the run's records stay as they are. It walks the run once at most."""
    final = cache(lambda: _relied_on(run, list(run.root.walk())))
    return lambda cells: [
        cell for cell in cells if kind_of(cell).owes_undo(cell) and not cell.undone and cell not in final()
    ]


def _relied_on(run: Run, cells: list[AnyCell]) -> set[AnyCell]:
    """What is never undone, since something irreversible depended on it."""
    return depended_on([cell for cell in cells if cell.record.irreversible], spares.relied_on(run, cells))


def depended_on(cells: list[AnyCell], known: Sequence[AnyCell] = ()) -> set[AnyCell]:
    """All that some cells depended on, with or without an edge. `known` are more such, to go on from."""
    seen = [*seen_before(cells), *known]
    return _beneath(cells + seen).union(seen)


def _give_back(run: Run, scope: Scope, unwanted: bool) -> None:
    """What was taken for work that was called off goes back. What was taken for work that failed stays taken."""
    unwanted = unwanted or scope.came_to_nothing()
    for cell in scope.cells:
        for inner in cell.inner:
            _give_back(run, inner, unwanted)
        if unwanted:
            kind_of(cell).give_back(run, cell)


def _to_undo(run: Run, scope: Scope) -> list[AnyCell]:
    cells = list(scope.walk())
    owing = [cell for cell in cells if kind_of(cell).owes_undo(cell)]
    if not owing:
        return []
    final = _relied_on(run, cells)
    ends: dict[AnyCell, float] = {}
    floors = Floors(ends)
    for cell in cells:  # a failover may set the clock back, and nothing may seem to have ended before what it needed
        ends[cell] = max([cell.record.ended or 0, floors.under(cell), *(ends.get(need, 0) for need in _below(cell))])
    return sorted((cell for cell in owing if cell not in final), key=ends.__getitem__)


def _below(cell: AnyCell) -> list[AnyCell]:
    return kind_of(cell).rests_on(cell) + [inner for scope in cell.inner for inner in scope.cells]


def _beneath(cells: list[AnyCell]) -> set[AnyCell]:
    """Everything that these cells depended on."""
    found: set[AnyCell] = set()
    while cells:
        below = _below(cells.pop())
        cells += [each for each in below if each not in found]
        found.update(below)
    return found
