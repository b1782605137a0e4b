"""`hr.catch`: a guard opens a scope, and the rescue after it gives the failure that the scope caught."""

from headrace_core.errors import Failure
from headrace_core.flow.graph import Guard, Rescue
from headrace_core.records import NodeRecord
from headrace_core.values import Codec
from headrace_scheduler.machine import undo
from headrace_scheduler.machine.cells import Cell, Scope
from headrace_scheduler.machine.kind import Kind
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.settling import NOTHING, fail, settle, succeed
from headrace_scheduler.machine.step import Step

RescueCell = Cell[Rescue, NodeRecord]

_codec = Codec()


class GuardKind(Kind[Guard, NodeRecord]):
    def open(self, run: Run, cell: Cell[Guard, NodeRecord], scope: Scope) -> Scope:
        return Scope(scope, guard=cell.op)

    def start(self, run: Run, cell: Cell[Guard, NodeRecord], step: Step) -> None:
        succeed(run, cell, NOTHING, step)


class RescueKind(Kind[Rescue, NodeRecord]):
    tolerant = True
    ends_scope = True

    def open(self, run: Run, cell: RescueCell, scope: Scope) -> Scope:
        scope.owner, cell.inner, cell.open = cell, [scope], min(scope.left, 1)
        return cell.scope

    def start(self, run: Run, cell: RescueCell, step: Step) -> None:
        if cell.open:
            return
        if _body(cell).breached or not _body(cell).failure:
            settle(run, cell, "skipped", step)
        else:
            self.move(run, cell, step)

    def move(self, run: Run, cell: RescueCell, step: Step) -> None:
        """An undo that has begun goes on to its end, even if the scope around the `catch` closes."""
        progress = undo.pursue(run, _body(cell))
        if isinstance(progress, Failure):
            fail(run, cell, progress, step)
        elif progress == "busy":
            run.update(cell, "running")
        else:
            succeed(run, cell, _codec.encode(_body(cell).failure), step)


def _body(cell: RescueCell) -> Scope:
    return next(iter(cell.inner))
