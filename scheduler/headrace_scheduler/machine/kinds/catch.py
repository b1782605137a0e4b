"""`hr.catch`: a guard opens a scope, and the rescue after it gives the failure that the scope caught."""

from headrace_core.flow.graph import Guard, Rescue
from headrace_core.records import NodeRecord
from headrace_core.values import Codec
from headrace_scheduler.machine.cells import Cell, Scope, ended_by
from headrace_scheduler.machine.kind import Kind
from headrace_scheduler.machine.kinds.scope_end import ScopeEndKind
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.settling import NOTHING, settle, succeed
from headrace_scheduler.machine.step import Step

RescueCell = Cell[Rescue, NodeRecord]

_codec = Codec()


class GuardKind(Kind[Guard, NodeRecord]):
    def open(self, run: Run, cell: Cell[Guard, NodeRecord], scope: Scope) -> Scope:
        return Scope(scope, guard=cell.op)

    def start(self, run: Run, cell: Cell[Guard, NodeRecord], step: Step) -> None:
        succeed(run, cell, NOTHING, step)


class RescueKind(ScopeEndKind[Rescue]):
    def decide(self, run: Run, cell: RescueCell, step: Step) -> None:
        body = ended_by(cell)
        if body.breached or not body.failure:
            settle(run, cell, "skipped", step)
        else:
            self.move(run, cell, step)

    def after_undo(self, run: Run, cell: RescueCell, step: Step) -> None:
        succeed(run, cell, _codec.encode(ended_by(cell).failure), step)
