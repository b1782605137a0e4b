"""What the node that ends a `catch`'s body has in common with the one that ends an arm of a race."""

from headrace_core.errors import Failure
from headrace_core.records import NodeRecord
from headrace_scheduler.machine import undo
from headrace_scheduler.machine.cells import Cell, Scope, ended_by
from headrace_scheduler.machine.kind import Kind, OpT
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.settling import fail
from headrace_scheduler.machine.step import Step


class ScopeEndKind(Kind[OpT, NodeRecord]):
    """Its cell owns the scope before it, and waits until all of that has settled. Its `move` undoes the scope."""

    tolerant = True
    ends_scope = True

    def open(self, run: Run, cell: Cell[OpT, NodeRecord], scope: Scope) -> Scope:
        scope.owner, cell.inner, cell.open = cell, [scope], min(scope.left, 1)
        return cell.scope

    def start(self, run: Run, cell: Cell[OpT, NodeRecord], step: Step) -> None:
        if not cell.open:
            self.decide(run, cell, step)

    def move(self, run: Run, cell: Cell[OpT, NodeRecord], step: Step) -> None:
        """An undo that has begun goes on to its end, even if the scope around this cell closes."""
        progress = undo.pursue(run, ended_by(cell))
        if isinstance(progress, Failure):
            fail(run, cell, progress, step)
        elif progress == "busy":
            run.update(cell, "running")
        else:
            self.after_undo(run, cell, step)

    def decide(self, run: Run, cell: Cell[OpT, NodeRecord], step: Step) -> None:
        """The scope has settled. Settle the cell too, or call `move`."""
        raise NotImplementedError

    def after_undo(self, run: Run, cell: Cell[OpT, NodeRecord], step: Step) -> None:
        """The scope has been undone, and the cell must settle."""
        raise NotImplementedError
