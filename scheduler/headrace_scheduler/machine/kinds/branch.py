"""`hr.branch`: two arms, of which the condition lets one run, and the join that gives its result."""

from headrace_core.flow.graph import Arm, Join
from headrace_core.records import NodeRecord
from headrace_scheduler.machine import nodes
from headrace_scheduler.machine.cells import Cell
from headrace_scheduler.machine.inputs import input_of, is_true
from headrace_scheduler.machine.kind import Kind
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.settling import NOTHING, settle, succeed
from headrace_scheduler.machine.step import Step


class ArmKind(Kind[Arm, NodeRecord]):
    def start(self, run: Run, cell: Cell[Arm, NodeRecord], step: Step) -> None:
        if is_true(run, input_of(run, cell, step)) == cell.op.when:
            succeed(run, cell, NOTHING, step)
        else:
            settle(run, cell, "skipped", step)


class JoinKind(Kind[Join, NodeRecord]):
    """A `catch` ends in one too."""

    tolerant = True

    def start(self, run: Run, cell: Cell[Join, NodeRecord], step: Step) -> None:
        for result in cell.needs():
            if result.record.state == "succeeded":
                return succeed(run, cell, result.record.value, step)
        return nodes.skip(run, cell, step)
